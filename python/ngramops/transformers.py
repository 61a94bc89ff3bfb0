"""A faster `generate` for transformers, and logits processors and stopping criteria for its own.

No processor changes the scores that it is given. `phrases` is a `TokenTrie`, such as `phrase_trie`
makes from strings, or lists of token ids. An array parameter has one entry for each prompt.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from transformers import LogitsProcessor, StoppingCriteria

import ngramops
from ngramops import StringSet, TokenTrie, Vocabulary
from ngramops._arrays import Array
from ngramops._decoding import generate
from ngramops._generate import generation_of, remove_stock_warpers, token_ids
from ngramops._op import Floats, Ints
from ngramops._trie import phrase_arrays

__all__ = [
    "AllowedPhrases",
    "BadWords",
    "BannedStrings",
    "NoRepeatNgram",
    "Penalties",
    "SamplingFilter",
    "SequenceBias",
    "StopPhrases",
    "StopStrings",
    "generate",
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


def _per_row(values: Any, like: Array) -> Any:
    """Repeats each prompt's entry for its beams or return sequences, on the device of `like`."""
    if not isinstance(like, torch.Tensor) or not hasattr(values, "__len__"):
        return values
    values = torch.as_tensor(values, device=like.device)
    values = values.float() if values.is_floating_point() else values
    if values.ndim == 0:
        return values.expand(len(like))
    copies = len(like) // max(len(values), 1)
    return values.repeat_interleave(copies, 0) if copies > 1 else values


class _Processor(LogitsProcessor):  # type: ignore[misc]
    supports_continuous_batching = False

    def _output_starts(self, given: Ints | None, like: Array) -> Any:
        length = generation_of(self).prompt_length if given is None else given
        if length is None:
            raise ValueError(
                f"{type(self).__name__}: pass prompt_length, or list this processor in the "
                "logits_processor of generate"
            )
        return _per_row(length, like)


class _PhraseProcessor(_Processor):
    def __init__(self, trie: TokenTrie) -> None:
        self._trie = trie
        self._largest_id = phrase_arrays(trie)["tokens"].max(initial=-1)

    def _check_vocabulary(self, scores: Array) -> None:
        if self._largest_id >= scores.shape[-1]:
            raise ValueError(
                f"{type(self).__name__}: a phrase holds token {self._largest_id}, and the model's "
                f"vocabulary has {scores.shape[-1]} tokens"
            )


class BadWords(_PhraseProcessor):
    """As `bad_words_ids`: none of the `phrases` is completed, except a lone end token.

    They are lists of token ids, or a `TokenTrie`.
    """

    def __init__(self, phrases: _Phrases) -> None:
        super().__init__(_trie(phrases))
        self._without: dict[tuple[int, ...], TokenTrie] = {(): self._trie}

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        self._check_vocabulary(scores)
        ends = generation_of(self).end_tokens
        if ends not in self._without:
            self._without[ends] = self._drop_lone(ends)
        return ngramops.ban_phrases(scores, self._without[ends], input_ids)

    def _drop_lone(self, ends: tuple[int, ...]) -> TokenTrie:
        if (ngramops.find_phrases(self._trie, np.array(ends)[:, None]).ends < 0).all():
            return self._trie
        tokens, offsets, _, groups = phrase_arrays(self._trie).values()
        phrases = [tokens[a:b].tolist() for a, b in itertools.pairwise(offsets)]
        lone = [[end] for end in ends]
        return TokenTrie([[] if phrase in lone else phrase for phrase in phrases], groups=groups)


class SequenceBias(_PhraseProcessor):
    """As `sequence_bias`. `biases` is its dict or list of pairs, or a trie with values."""

    def __init__(self, biases: TokenTrie | _Biases) -> None:
        if not isinstance(biases, TokenTrie):
            pairs = list(biases.items() if isinstance(biases, Mapping) else biases)
            biases = TokenTrie([ids for ids, _ in pairs], values=[bias for _, bias in pairs])
        super().__init__(biases)

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        self._check_vocabulary(scores)
        return ngramops.bias_phrases(scores, self._trie, input_ids)


class AllowedPhrases(_PhraseProcessor):
    """As a `prefix_allowed_tokens_fn` that allows one of the phrases and then an end token.

    The answer starts at column `prompt_length`. It and `eos_token_id`, one id or several, are by
    default those of the `generate` call. If earlier processors have banned every allowed token of
    a prompt, the allowed ones get the score 0.
    """

    def __init__(
        self,
        phrases: _Phrases,
        *,
        prompt_length: Ints | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(_trie(phrases))
        self._prompt_length, self._ends = prompt_length, token_ids(eos_token_id)

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        self._check_vocabulary(scores)
        generation = generation_of(self)
        ends = self._ends or generation.end_tokens
        if not ends:
            raise ValueError("AllowedPhrases: pass eos_token_id")
        starts = self._output_starts(self._prompt_length, scores)
        is_first_step = input_ids.shape[1] == generation.prompt_length
        if is_first_step:
            self._check_starts(input_ids, starts, ends[0], scores)
        mask = self._mask(input_ids, starts, ends[0], scores)
        for end in ends[1:]:
            mask[:, end] = torch.maximum(mask[:, end], mask[:, ends[0]])
        allowed = scores + mask
        rows = generation.rows_a_prompt
        stuck = allowed.reshape(len(scores) // rows, -1).amax(1).isneginf()
        return torch.where(stuck.repeat_interleave(rows)[:, None], mask, allowed)

    def _mask(self, input_ids: Array, starts: Ints, end: int, like: Array) -> Array:
        mask = torch.zeros_like(like)
        return ngramops.allow_phrases(
            mask, self._trie, input_ids, end_token=end, starts=starts, out=mask
        )

    def _check_starts(self, prompts: Array, starts: Ints, end: int, like: Array) -> None:
        """A prompt may end with the start of an answer, but must leave something to say."""
        length = prompts.shape[1]
        if isinstance(starts, int) and starts == length:
            return
        if not torch.as_tensor(starts > length).any():
            mask = self._mask(prompts, starts, end, like)
            mask[:, end] = -torch.inf
            if not mask.amax(1).isneginf().any():
                return
        raise ValueError(
            f"AllowedPhrases: prompt_length is {self._prompt_length}, but the prompts have "
            f"{length} columns, and no phrase goes on from what follows it; omit prompt_length"
        )


def _string_set(tokenizer: Any, strings: str | Iterable[str]) -> StringSet:
    known = isinstance(tokenizer, Vocabulary)
    vocabulary = tokenizer if known else Vocabulary.from_tokenizer(tokenizer)
    return StringSet(vocabulary, [strings] if isinstance(strings, str) else strings)


class BannedStrings(_Processor):
    """None of the `strings` can appear in the output, however it would be tokenised.

    `tokenizer` may also be its `Vocabulary`. The output starts at column `prompt_length`: by
    default, where `generate` starts to add tokens.
    """

    def __init__(
        self, tokenizer: Any, strings: str | Iterable[str], *, prompt_length: Ints | None = None
    ) -> None:
        self._strings, self._prompt_length = _string_set(tokenizer, strings), prompt_length

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        starts = self._output_starts(self._prompt_length, scores)
        return ngramops.ban_strings(scores, self._strings, input_ids, starts=starts)


class NoRepeatNgram(_Processor):
    """As a `no_repeat_ngram_size` of `n`, with the `window` and `exempt` of `ban_repeats`."""

    def __init__(self, n: Ints, *, window: Ints = 0, exempt: Array | None = None) -> None:
        self._n, self._window, self._exempt = n, window, exempt

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        n, window = _per_row(self._n, scores), _per_row(self._window, scores)
        return ngramops.ban_repeats(scores, input_ids, n=n, window=window, exempt=self._exempt)


class Penalties(_Processor):
    """As a `repetition_penalty` of `repetition`, with the other penalties of `apply_penalties`.

    No penalty counts a prompt's padding. `presence` and `frequency` count only the tokens from
    column `prompt_length` on: by default, those that `generate` has added.
    """

    def __init__(
        self,
        repetition: Floats = 1.0,
        *,
        presence: Floats = 0.0,
        frequency: Floats = 0.0,
        prompt_length: Ints | None = None,
    ) -> None:
        self._options = {"repetition": repetition, "presence": presence, "frequency": frequency}
        counts = any(hasattr(each, "__len__") or each != 0 for each in (presence, frequency))
        self._prompt_length = prompt_length if counts else 0

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        return ngramops.apply_penalties(
            scores,
            input_ids,
            starts=_per_row(generation_of(self).padding, scores),
            output_starts=self._output_starts(self._prompt_length, scores),
            **{name: _per_row(value, scores) for name, value in self._options.items()},
        )


class SamplingFilter(_Processor):
    """As `temperature`, `top_k`, `top_p` and `min_p`, which `generate` then no longer applies.

    Of tokens that tie for the last place, it keeps the lowest ids. Beam search keeps at least one
    token more than there are end tokens, as it does with the stock warpers.
    """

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
        remove_stock_warpers(self)
        generation = generation_of(self)
        fewest = 1 if generation.beams == 1 else 1 + max(len(generation.end_tokens), 1)
        options = {name: _per_row(value, scores) for name, value in self._options.items()}
        if fewest > 1:
            k = options["top_k"]
            options["top_k"] = k + (k > 0) * (k < fewest) * (fewest - k)
        kept = ngramops.filter_logits(scores, temperature=self._temperature, **options)
        if fewest > 1:
            kept = torch.maximum(kept, ngramops.filter_logits(scores, top_k=fewest))
        return kept if self._temperature in (0, 1) else kept.div_(self._temperature)


def _new_matches(criterion: object, input_ids: Array, prompt_length: Ints | None) -> dict[str, Any]:
    """Where a stopping criterion looks."""
    if prompt_length is not None:
        return {"starts": _per_row(prompt_length, input_ids)}
    # Assisted decoding adds several tokens in a step.
    last, length = max(input_ids.shape[1] - 1, 0), generation_of(criterion).prompt_length
    return {"since": last if length is None else min(length, last)}


class StopPhrases(StoppingCriteria):  # type: ignore[misc]
    """Stops each row whose new tokens complete one of the `phrases`.

    They match as tokens, not as text. With `prompt_length`, the whole phrase must lie after that
    many columns.
    """

    def __init__(self, phrases: _Phrases, *, prompt_length: Ints | None = None) -> None:
        self._trie, self._prompt_length = _trie(phrases), prompt_length

    def __call__(self, input_ids: Array, scores: Any = None, **kwargs: Any) -> Array:
        where = _new_matches(self, input_ids, self._prompt_length)
        return ngramops.find_phrases(self._trie, input_ids, **where).ends >= 0


class StopStrings(StoppingCriteria):  # type: ignore[misc]
    """As `stop_strings`: stops each row whose new tokens complete one of the `strings`, as text.

    `tokenizer` may also be its `Vocabulary`. A string may start in the prompt, unless
    `prompt_length` is given.
    """

    def __init__(
        self, tokenizer: Any, strings: str | Iterable[str], *, prompt_length: Ints | None = None
    ) -> None:
        self._strings, self._prompt_length = _string_set(tokenizer, strings), prompt_length

    def __call__(self, input_ids: Array, scores: Any = None, **kwargs: Any) -> Array:
        where = _new_matches(self, input_ids, self._prompt_length)
        return ngramops.find_strings(self._strings, input_ids, **where).ends >= 0
