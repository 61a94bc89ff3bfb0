"""The inputs that several families share."""

import functools
import math
import random
from typing import Any

import ngramops
import torch

from benchmarks.bench import Bench
from benchmarks.case import Tensor

VOCAB = 151_936
LARGEST_BATCH = 1024


def vocab_size(bench: Bench, vocab: int = VOCAB) -> int:
    return vocab // 256 if bench.tiny else vocab


def make_rows(bench: Bench, kind: str, batch: int, vocab: int) -> Tensor:
    """float32 rows. The 0.9 nucleus has a median of 9 tokens for "llm", and 36,000 for "flat"."""
    match kind:
        case "llm":
            ranks = bench.uniform(batch, vocab).argsort().float().add_(1)
            slopes = bench.uniform(batch, 1, low=1.15, high=2.6)
            return ranks.log_().mul_(-slopes).add_(20).add_(bench.normal(batch, vocab), alpha=0.5)
        case "flat":
            return bench.normal(batch, vocab).mul_(2)
        case "equal":
            return torch.ones(batch, vocab, device=bench.device)
        case "99% -inf":
            banned = bench.uniform(batch, vocab) < 0.99
            banned[:, 0] = False
            return make_rows(bench, "flat", batch, vocab).masked_fill_(banned, -math.inf)
    raise ValueError(f"unknown kind of rows: {kind}")


def rows(
    bench: Bench,
    kind: str,
    batch: int,
    *,
    vocab: int = VOCAB,
    dtype: Any = torch.bfloat16,
    probs: bool = False,
) -> list[Tensor]:
    """Logits or probabilities for each call. They are shared, so they must not be written to."""
    batch = bench.size(batch, 3)
    largest = LARGEST_BATCH if bench.on_gpu else batch

    def make() -> Tensor:
        logits = make_rows(bench, kind, largest, vocab_size(bench, vocab))
        return (logits.softmax(-1) if probs else logits).to(dtype)

    key = (kind, largest, vocab, dtype, probs)
    return [each[:batch] for each in bench.shared(key, lambda: bench.each_call(make))]


def seeds(bench: Bench, like: Tensor) -> Tensor:
    """With a seed for each row, a row's token does not depend on its place in the batch."""
    return bench.integers(len(like), high=2**31 - 1)


def history(bench: Bench, kind: str, batch: int, length: int) -> Tensor:
    vocab = vocab_size(bench)
    match kind:
        case "uniform":
            return bench.integers(batch, length, high=vocab)
        case "zipf":  # The token of rank r has a share near 1 / r.
            ranks = bench.uniform(batch, length, high=math.log(vocab)).exp_().long() - 1
            return bench.uniform(vocab).argsort().int()[ranks]
        case "equal":
            return bench.integers(batch, 1, high=vocab).repeat(1, length)
    raise ValueError(f"unknown kind of history: {kind}")


def phrases(bench: Bench, count: int) -> Tensor:
    return bench.integers(bench.size(count, 20), 4, high=vocab_size(bench))


def end_with_a_prefix(bench: Bench, tokens: Tensor, among: Tensor) -> Tensor:
    """Makes each row end with all but the last token of a random phrase."""
    chosen = among[bench.integers(len(tokens), high=len(among)).long(), :-1]
    tokens[:, -chosen.shape[1] :] = chosen
    return tokens


def word(source: random.Random, size: int) -> str:
    """Its letters are about as frequent as in English."""
    letters = "etaoinshrdlcumwfgypbvkjxqz"
    return "".join(source.choices(letters, [0.87**rank for rank in range(len(letters))], k=size))


@functools.cache
def vocabulary(size: int) -> ngramops.Vocabulary:
    """Made-up pieces of 1 to 12 letters. Half of them start with a space."""
    source = random.Random(0)
    pieces = (" " * (i % 2) + word(source, source.randint(1, 12)) for i in range(size))
    return ngramops.Vocabulary(piece.encode() for piece in pieces)
