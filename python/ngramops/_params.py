"""One request's settings, from the values that JSON or a framework gives."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NoReturn

from ngramops import _native
from ngramops._arrays import as_lists
from ngramops._prepared import PickledAsArguments
from ngramops._text import StringSet, as_bytes

_OP = "SamplingParams"
_FILTER_ORDERS = ("default", "min_p_first", "temperature_last")
"""As FilterOrder has them."""


class _FrozenDict(dict[int, float]):
    """Unlike a mapping proxy, it can be hashed, copied and written as JSON."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{_OP}: logit_bias cannot be changed; use dataclasses.replace")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _real(op: str, name: str, value: Any) -> Any:
    """The binding converts it, and refuses what does not fit."""
    value = as_lists(op, name, value, 0)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{op}: {name} must be a number, got {type(value).__name__}")
    return value


def _integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    value = as_lists(op, name, value, 0)
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r:.40}")
    return int(value)


def _flag(op: str, name: str, value: Any) -> bool:
    if as_lists(op, name, value, 0) not in (True, False):
        raise TypeError(f"{op}: {name} must be true or false, got {value!r:.40}")
    return bool(value)


def token_ids(op: str, name: str, value: Any) -> tuple[int, ...]:
    """From any iterable or array of them, or from one."""
    items = as_lists(op, name, value)
    entry = f"each token of {name}"
    return tuple(
        [_integer(op, entry, item) for item in (items if type(items) is list else [items])]
    )


def _phrases(op: str, name: str, value: Any) -> tuple[tuple[int, ...], ...]:
    words = as_lists(op, name, value, 2)
    if type(words) is not list or any(type(word) is not list for word in words):
        raise TypeError(f"{op}: {name} must be a list of lists of token ids, got {value!r:.40}")
    return tuple(
        tuple(itertools.takewhile(lambda token: token != -1, token_ids(op, name, word)))
        for word in words
    )


def _biases(op: str, name: str, value: Any) -> Mapping[int, float]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{op}: {name} must map token ids to numbers, got {type(value).__name__}")
    biases = {}
    for key, bias in value.items():
        try:
            token = int(key) if isinstance(key, str) else _integer(op, f"a key of {name}", key)
        except ValueError:
            raise ValueError(f"{op}: a key of {name} must be a token id, got {key!r:.40}") from None
        biases[token] = bias if type(bias) is float else _real(op, f"a value of {name}", bias)
    return _FrozenDict(biases)


def _strings(op: str, name: str, value: Any) -> Any:
    if isinstance(value, StringSet) and name == "banned_strings":
        return value
    if isinstance(value, str | bytes):
        return (value,)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{op}: {name} must be a string or a list of them, got {value!r:.40}")
    return tuple(bytes(item) if isinstance(item, bytearray) else item for item in value)


def _order(op: str, name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in _FILTER_ORDERS:
        raise ValueError(f"{op}: {name} must be one of {_FILTER_ORDERS}, got {value!r:.40}")
    return value


def _field(convert: Callable[[str, str, Any], Any], default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"convert": convert})


def _for_binding(field: "dataclasses.Field[Any]", value: Any) -> Any:
    if field.metadata["convert"] is _order:
        return _FILTER_ORDERS.index(value)
    if field.metadata["convert"] is not _strings:
        return value
    return value._handle if isinstance(value, StringSet) else as_bytes(_OP, field.name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplingParams(PickledAsArguments):
    """One request's settings, for `Sampler.add`. They are checked here, and cannot be changed.

    `None` stands for any default, so the fields of a JSON request can be passed as they are.

    Args:
        temperature: From 0, which is greedy, to 1e30.
        top_k: Keeps that many tokens; all, if it is 0 or less.
        top_p: From 0 to 1: the share of the weight to keep.
        min_p: From 0 to 1: the least weight to keep, relative to the best token's.
        seed: 64 bits. By default `add` draws one.
        repetition_penalty: Above 0. For each token of the prompt or the output, it divides a
            positive logit and multiplies a negative one.
        presence_penalty: Subtracted once from each token of the output.
        frequency_penalty: Subtracted for each time that a token is in the output.
        no_repeat_ngram_size: If above 0, no n-gram of that length may occur twice, the prompt
            included.
        logit_bias: What to add to a token's logit, by its id as an integer or a string. -inf bans.
        allowed_token_ids: Bans every other token.
        bad_words_ids: Lists of token ids that the output may not contain. Each ends at a -1.
        min_tokens: Until the output has that many, end tokens and stop tokens are banned, unless
            nothing else is left.
        max_tokens: The request finishes with `LENGTH` at that many.
        stop_token_ids: The request finishes with `STOP` at one of these.
        ignore_eos: Whether the request goes on after one of the sampler's `eos_token_ids`.
        logprobs: If given, each step scores the token, and lists that many of the best.
        stop: A string, or a list of them. The request finishes with `STOP` once its output's text
            holds one, but not before `min_tokens`.
        banned_strings: The output's text never holds one of these, however it is tokenised. It may
            be a `StringSet`. Requests with the same ones share their tables.
        thinking_token_budget: After that many tokens of reasoning, the sampler's end sequence is
            forced.
        top_n_sigma: If above 0, it first keeps the logits within that many standard deviations of
            the largest.
        xtc_probability: How often XTC acts, after the other filters.
        xtc_threshold: XTC drops the kept tokens that have this share, but for the last of them.
        dry_multiplier: If above 0, DRY lowers the tokens that extend a repeat, as in
            `penalize_repeats`.
        dry_base: 1 or more: how fast its penalty grows with the repeat.
        dry_allowed_length: The shortest repeat that it penalises.
        dry_window: If above 0, it sees only that many of the last tokens.
        dry_breakers: No repeat spans a token that holds one of these strings, or has no text.
        filter_order: "min_p_first" puts min-p before top-k and top-p, as vLLM does. With
            "temperature_last" the filters see a temperature of 1, as in llama.cpp.
        bad_words_span_prompt: Whether a bad word may begin in the prompt, as in transformers.
        held_token_ids: More tokens that `min_tokens` bans. They do not finish the request.
    """

    temperature: float = _field(_real, 1.0)
    top_k: int = _field(_integer, 0)
    top_p: float = _field(_real, 1.0)
    min_p: float = _field(_real, 0.0)
    seed: int | None = _field(_integer, None)
    repetition_penalty: float = _field(_real, 1.0)
    presence_penalty: float = _field(_real, 0.0)
    frequency_penalty: float = _field(_real, 0.0)
    no_repeat_ngram_size: int = _field(_integer, 0)
    logit_bias: Mapping[Any, float] | None = _field(_biases, None)
    allowed_token_ids: Iterable[int] | None = _field(token_ids, None)
    bad_words_ids: Iterable[Iterable[int]] = _field(_phrases, ())
    min_tokens: int = _field(_integer, 0)
    max_tokens: int | None = _field(_integer, None)
    stop_token_ids: Iterable[int] = _field(token_ids, ())
    ignore_eos: bool = _field(_flag, False)
    logprobs: int | None = _field(_integer, None)
    stop: str | Iterable[str | bytes] = _field(_strings, ())
    banned_strings: str | Iterable[str | bytes] | StringSet = _field(_strings, ())  # noqa: RUF009
    thinking_token_budget: int | None = _field(_integer, None)
    top_n_sigma: float = _field(_real, 0.0)
    xtc_probability: float = _field(_real, 0.0)
    xtc_threshold: float = _field(_real, 0.1)
    dry_multiplier: float = _field(_real, 0.0)
    dry_base: float = _field(_real, 1.75)
    dry_allowed_length: int = _field(_integer, 2)
    dry_window: int = _field(_integer, 0)
    dry_breakers: str | Iterable[str | bytes] = _field(_strings, ("\n", ":", '"', "*"))
    filter_order: str = _field(_order, "default")
    bad_words_span_prompt: bool = _field(_flag, False)
    held_token_ids: Iterable[int] = _field(token_ids, ())

    def __post_init__(self) -> None:
        values = self.__dict__
        for field in _FIELDS:
            given = values[field.name]
            if given is None:
                values[field.name] = field.default
            elif given is not field.default:
                values[field.name] = field.metadata["convert"](_OP, field.name, given)
        native = tuple([_for_binding(field, values[field.name]) for field in _FIELDS])
        values["_handle"] = _native.request_params(native)

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in _FIELDS}

    def _restore(self, arguments: dict[str, Any]) -> None:
        SamplingParams.__init__(self, **arguments)


_FIELDS = dataclasses.fields(SamplingParams)
"""In the binding's order."""
