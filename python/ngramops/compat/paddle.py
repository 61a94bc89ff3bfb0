"""Paddle's `ngram_mask`."""

import functools

import numpy as np

from ngramops import TokenTrie, mask_continuations
from ngramops._arrays import Array, Shape, Stream, host_array
from ngramops._docstrings import describes

__all__ = ["ngram_mask"]


@functools.lru_cache(maxsize=16)
def _trie_of(content: bytes, dtype: str, shape: Shape) -> TokenTrie:
    return TokenTrie(np.frombuffer(content, dtype).reshape(shape))


_described = describes(
    input_sequences="`[batch, length]`: each row's past tokens.",
    logits="`[batch, vocab]`.",
    reverse="Whether to fill the tokens that continue no phrase instead.",
)


@_described
def ngram_mask(
    stop_list: Array,
    input_sequences: Array,
    logits: Array,
    reverse: bool,
    *,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """`mask_continuations` on a copy of `logits`, with fill -10000.

    `stop_list` is a 2-D array on the CPU, padded with -1. Each call compares it with the last 16
    lists, so a changed one takes effect.
    """
    if not hasattr(stop_list, "__dlpack__"):
        raise TypeError(f"ngram_mask: stop_list must be an array, got {type(stop_list).__name__}")
    phrases = host_array("ngram_mask", "stop_list", stop_list)
    if phrases.ndim != 2:
        raise ValueError(f"ngram_mask: stop_list must be 2-D, got shape {list(phrases.shape)}")
    trie = _trie_of(phrases.tobytes(), phrases.dtype.str, phrases.shape)
    return mask_continuations(
        logits, trie, input_sequences, reverse=reverse, fill=-10000.0, out=out, stream=stream
    )
