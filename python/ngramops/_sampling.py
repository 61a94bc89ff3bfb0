"""Sampling from logits."""

from typing import Any, NamedTuple

from ngramops._arrays import Array, Outputs, Stream, shape_of
from ngramops._call import call
from ngramops._docstrings import PER_ROW, describes
from ngramops._op import (
    Floats,
    Ints,
    Op,
    RandomArguments,
    batch_of,
    like_first,
    one_id_a_row,
    size_within,
)


class Sample(NamedTuple):
    tokens: Array
    log_probs: Array
    """Under `softmax(logits)`, as given."""
    kept_log_probs: Array
    """Under the distribution that the token was drawn from."""


class Scores(NamedTuple):
    log_probs: Array
    ranks: Array
    """1 for the best token."""
    entropy: Array
    """Of each row, in nats."""
    top_tokens: Array
    top_log_probs: Array


MAX_TOP_TOKENS = 256


def _score_outputs(logits: Array, tokens: Array, top: int, *_: Any) -> Outputs:
    batch, scored = batch_of(logits), shape_of(tokens)
    best = (*batch, size_within(top, MAX_TOP_TOKENS))
    return (
        (scored, "float32"),
        (scored, "int32"),
        (batch, "float32"),
        (best, "int32"),
        (best, "float32"),
    )


def _sample_outputs(logits: Array, *_: Any) -> Outputs:
    batch = batch_of(logits)
    return (batch, "int32"), (batch, "float32"), (batch, "float32")


_RANDOM = RandomArguments(seed=6, offset=7, uniform=9, greedy=((1, 0), (2, 1), (3, 0)))
_SAMPLE = Op("sample", one_id_a_row, random=_RANDOM)
_WITH_LOG_PROBS = Op(
    "sample_with_log_probs",
    _sample_outputs,
    result=lambda arrays: Sample(*arrays),
    count=3,
    random=_RANDOM,
)
_FILTER_LOGITS = Op("filter_logits", like_first)
_SCORE_TOKENS = Op("score_tokens", _score_outputs, result=lambda arrays: Scores(*arrays), count=5)


SHARED_ARGUMENTS = dict(
    seed="64 bits. With an array, a request's tokens depend on nothing else in the batch. Without "
    f"`seed` or `uniform`, the default generator of NumPy, torch or CuPy is used. {PER_ROW}",
    offset=f"Needed with `seed`: pass the position. {PER_ROW}",
    substream="Picks another draw for the same seed and offset.",
    uniform=f"The random number itself, from 0 to 1. It wins over `seed`. {PER_ROW}",
    top_k=f"Keeps that many tokens; all, if it is 0 or less. {PER_ROW}",
    top_p=f"From 0 to 1: the share of the weight to keep. {PER_ROW}",
)
FILTER_ARGUMENTS = dict(
    temperature=f"From 0, which is greedy, to 1e30. {PER_ROW}",
    min_p=f"From 0 to 1: the least weight to keep, relative to the best token's. {PER_ROW}",
    top_n_sigma="If above 0, it first keeps the logits within that many standard deviations, of "
    f"the finite ones, of the largest. {PER_ROW}",
)
_described = describes(
    **SHARED_ARGUMENTS,
    **FILTER_ARGUMENTS,
    logits="`[batch, vocab]` of float32, float16 or bfloat16, with at most 2**22 tokens.",
)


@_described
def sample(
    logits: Array,
    *,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    top_n_sigma: Floats = 0.0,
    seed: Ints | None = None,
    offset: Ints | None = None,
    substream: int = 0,
    uniform: Floats | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Draws one token from each row of `[batch, vocab]` logits, in one launch::

        ids = argsort(-row, stable=True)[: top_k if top_k > 0 else None]
        weights = exp((row[ids] - row.max()) / temperature)
        weights = weights[: searchsorted(cumsum(weights), top_p * sum(weights)) + 1]
        weights = weights[weights >= min_p]
        token = ids[searchsorted(cumsum(weights), u * sum(weights))]

    `u` is `uniform`, or else comes from Philox4x32-10. The result is `[batch]` of int32, with -1
    for a row that holds a NaN, or only -inf.
    """
    given = logits, temperature, top_k, top_p, min_p, top_n_sigma, seed, offset, substream, uniform
    return call(_SAMPLE, given, out, stream)


@_described
def sample_with_log_probs(
    logits: Array,
    *,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    top_n_sigma: Floats = 0.0,
    seed: Ints | None = None,
    offset: Ints | None = None,
    substream: int = 0,
    uniform: Floats | None = None,
    out: tuple[Array, Array, Array] | None = None,
    stream: Stream = None,
) -> Sample:
    """As `sample`, with each token's two float32 log-probabilities; NaN where the token is -1."""
    filters = (temperature, top_k, top_p, min_p, top_n_sigma)
    arguments = (logits, *filters, seed, offset, substream, uniform)
    drawn: Sample = call(_WITH_LOG_PROBS, arguments, out, stream)
    return drawn


@_described
def filter_logits(
    logits: Array,
    *,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    top_n_sigma: Floats = 0.0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """The logits that `sample` would draw among, unchanged, and -inf for the others."""
    return call(
        _FILTER_LOGITS, (logits, temperature, top_k, top_p, min_p, top_n_sigma), out, stream
    )


@_described
def score_tokens(
    logits: Array,
    tokens: Array,
    *,
    top: int = 0,
    temperature: Floats = 1.0,
    out: tuple[Array, Array, Array, Array, Array] | None = None,
    stream: Stream = None,
) -> Scores:
    """Scores `tokens`, `[batch]` or `[batch, m]`, under `softmax(logits / temperature)`.

    It returns their log-probabilities and their ranks from 1, each row's entropy, and the row's
    first `top` tokens, up to 256, with their log-probabilities; -1 and -inf where fewer are finite.
    A negative token gives NaN and rank 0. Here a temperature of 0 counts as 1.
    """
    scores: Scores = call(_SCORE_TOKENS, (logits, tokens, top, temperature), out, stream)
    return scores
