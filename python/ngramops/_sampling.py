"""Sampling from logits."""

from typing import Any, NamedTuple

from ngramops._arrays import Array, Stream
from ngramops._call import call
from ngramops._op import Draws, Floats, Ints, Op, Outputs, batch_of, like_first, one_id_a_row


class Sample(NamedTuple):
    tokens: Array
    log_probs: Array
    """Under `softmax(logits)`, as given."""
    kept_log_probs: Array
    """Under the distribution that the token was drawn from."""


def _sample_outputs(logits: Array, *_: Any) -> Outputs:
    batch = batch_of(logits)
    return (batch, "int32"), (batch, "float32"), (batch, "float32")


_DRAWS = Draws(seed=5, offset=6, uniform=8, greedy=((1, 0), (2, 1), (3, 0)))
_SAMPLE = Op("sample", one_id_a_row, draws=_DRAWS)
_WITH_LOG_PROBS = Op(
    "sample_with_log_probs",
    _sample_outputs,
    result=lambda arrays: Sample(*arrays),
    count=3,
    draws=_DRAWS,
)
_FILTER_LOGITS = Op("filter_logits", like_first)


def sample(
    logits: Array,
    *,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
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

    `temperature=0` keeps only the first token. A row with a NaN, or only -inf, gives -1.

    `u` is `uniform` if given. Otherwise it comes from Philox4x32-10 of `seed`, `offset` (pass the
    position) and `substream`; with a seed for each row, a request's tokens depend on nothing else
    in the batch. With neither, it comes from the default generator of NumPy, torch or CuPy.
    """
    arguments = (logits, temperature, top_k, top_p, min_p, seed, offset, substream, uniform)
    return call(_SAMPLE, arguments, out, stream)


def sample_with_log_probs(
    logits: Array,
    *,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    seed: Ints | None = None,
    offset: Ints | None = None,
    substream: int = 0,
    uniform: Floats | None = None,
    out: tuple[Array, Array, Array] | None = None,
    stream: Stream = None,
) -> Sample:
    """As `sample`, with each token's two float32 log-probabilities; NaN where the token is -1."""
    arguments = (logits, temperature, top_k, top_p, min_p, seed, offset, substream, uniform)
    drawn: Sample = call(_WITH_LOG_PROBS, arguments, out, stream)
    return drawn


def filter_logits(
    logits: Array,
    *,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """The logits that `sample` would draw among, unchanged, and -inf for the others."""
    return call(_FILTER_LOGITS, (logits, temperature, top_k, top_p, min_p), out, stream)
