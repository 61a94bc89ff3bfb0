"""Logits processors and a stopping criterion for transformers' `generate`.

Each is one op. None waits for the GPU or changes the scores that it is given. `phrases` is a
`TokenTrie`, such as `phrase_trie` makes from strings, or lists of token ids.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from transformers import LogitsProcessor, StoppingCriteria

import ngramops
from ngramops import TokenTrie
from ngramops._arrays import Array
from ngramops._call import Floats, Ints

__all__ = [
    "AllowedPhrases",
    "BadWords",
    "NoRepeatNgram",
    "Penalties",
    "SamplingFilter",
    "SequenceBias",
    "StopPhrases",
    "phrase_trie",
]

_Phrases: TypeAlias = TokenTrie | Iterable[Iterable[int]]
_Biases: TypeAlias = Mapping[tuple[int, ...], float] | Iterable[tuple[Sequence[int], float]]


def phrase_trie(
    tokenizer: Any, strings: Iterable[str], *, values: Iterable[float] | None = None
) -> TokenTrie:
    """Each string as the tokenizer spells it without a leading space, and with one.

    Phrases `2 * i` and `2 * i + 1` come from `strings[i]`, and both have `values[i]`.
    """
    if isinstance(strings, str):
        raise TypeError(f"phrase_trie: strings must be a list of strings, got {strings!r}")
    spellings = []
    for string in strings:
        if not isinstance(string, str):
            raise TypeError(f"phrase_trie: strings must hold str, got {type(string).__name__}")
        bare = string.lstrip(" ")
        spellings += [bare, " " + bare] if bare else [string, string]
    phrases = tokenizer(spellings, add_special_tokens=False)["input_ids"] if spellings else []
    if values is not None:
        values = [value for value in values for _ in range(2)]
        if len(values) != len(phrases):
            raise ValueError(
                f"phrase_trie: values must have one entry for each of the {len(phrases) // 2} "
                f"strings, got {len(values) // 2}"
            )
    return TokenTrie(phrases, values=values)


def _trie(phrases: _Phrases) -> TokenTrie:
    return phrases if isinstance(phrases, TokenTrie) else TokenTrie(phrases)


class _HistoryProcessor(LogitsProcessor):  # type: ignore[misc]
    supports_continuous_batching = False

    def __init__(self, op: Callable[..., Array], **options: Any) -> None:
        self._op, self._options = op, options

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        return self._op(scores, history=input_ids, **self._options)


class BadWords(_HistoryProcessor):
    """As `NoBadWordsLogitsProcessor`: no phrase is ever completed."""

    def __init__(self, phrases: _Phrases) -> None:
        super().__init__(ngramops.ban_phrases, trie=_trie(phrases))


class SequenceBias(_HistoryProcessor):
    """As `SequenceBiasLogitsProcessor`, from its dict or list of pairs, or a trie with values."""

    def __init__(self, biases: TokenTrie | _Biases) -> None:
        if not isinstance(biases, TokenTrie):
            pairs = list(biases.items() if isinstance(biases, Mapping) else biases)
            biases = TokenTrie([ids for ids, _ in pairs], values=[bias for _, bias in pairs])
        super().__init__(ngramops.bias_phrases, trie=biases)


class AllowedPhrases(_HistoryProcessor):
    """What follows the first `prompt_length` columns is one of the phrases, then `eos_token_id`."""

    def __init__(self, phrases: _Phrases, *, prompt_length: Ints, eos_token_id: int) -> None:
        options = {"starts": prompt_length, "end_token": eos_token_id}
        super().__init__(ngramops.allow_phrases, trie=_trie(phrases), **options)


class NoRepeatNgram(_HistoryProcessor):
    """As `NoRepeatNGramLogitsProcessor`, with the `window` and `exempt` of `ban_repeats`."""

    def __init__(self, n: Ints, *, window: Ints = 0, exempt: Array | None = None) -> None:
        super().__init__(ngramops.ban_repeats, n=n, window=window, exempt=exempt)


class Penalties(_HistoryProcessor):
    """As `RepetitionPenaltyLogitsProcessor`, with presence and frequency penalties too.

    Those two count only the tokens after the first `prompt_length` columns.
    """

    def __init__(
        self,
        repetition: Floats = 1.0,
        *,
        presence: Floats = 0.0,
        frequency: Floats = 0.0,
        prompt_length: Ints = 0,
    ) -> None:
        options = {"repetition": repetition, "presence": presence, "frequency": frequency}
        super().__init__(ngramops.apply_penalties, output_starts=prompt_length, **options)


class SamplingFilter(LogitsProcessor):  # type: ignore[misc]
    """The temperature, top-k, top-p and min-p warpers, in that order.

    Where `TopKLogitsWarper` keeps every tie for the last place, this keeps the lowest ids.
    """

    supports_continuous_batching = False

    def __init__(
        self,
        *,
        temperature: float = 1.0,
        top_k: Ints = 0,
        top_p: Floats = 1.0,
        min_p: Floats = 0.0,
    ) -> None:
        self._temperature = temperature
        self._options = {"top_k": top_k, "top_p": top_p, "min_p": min_p}

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        kept = ngramops.filter_logits(scores, temperature=self._temperature, **self._options)
        return kept if self._temperature in (0, 1) else kept.div_(self._temperature)


class StopPhrases(StoppingCriteria):  # type: ignore[misc]
    """Stops each row that ends with a phrase.

    With `prompt_length`, it stops each row that holds a phrase anywhere after the prompt. Pass it
    when a step can add several tokens, as in assisted decoding.
    """

    def __init__(self, phrases: _Phrases, *, prompt_length: Ints | None = None) -> None:
        self._trie, self._prompt_length = _trie(phrases), prompt_length

    def __call__(self, input_ids: Array, scores: Any = None, **kwargs: Any) -> Array:
        if self._prompt_length is None:
            found = ngramops.find_phrases(
                self._trie, input_ids, since=max(input_ids.shape[1] - 1, 0)
            )
        else:
            found = ngramops.find_phrases(self._trie, input_ids, starts=self._prompt_length)
        return found.ends >= 0
