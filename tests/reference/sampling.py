"""Sampling as the contract words it: logits in float64, probabilities in exact integers."""

import math
from fractions import Fraction

import numpy as np

WORD = 2**32 - 1
SHARE_TOLERANCE = 1e-4


def philox(counter, key):
    """The four words of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    words, keys = list(counter), list(key)
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * words[0], 2**32)
        high2, low2 = divmod(0xCD9E8D57 * words[2], 2**32)
        words = [high2 ^ words[1] ^ keys[0], low2, high0 ^ words[3] ^ keys[1], low0]
        keys = [(keys[0] + 0x9E3779B9) & WORD, (keys[1] + 0xBB67AE85) & WORD]
    return words


def seeded_uniform(seed, offset, place=0, substream=0):
    """`u`, exactly. `place` is the row or slot where one seed serves the whole batch."""
    seed, offset = int(seed), int(offset)
    counter = offset & WORD, offset >> 32 & WORD, int(place), substream
    return Fraction(philox(counter, (seed & WORD, seed >> 32 & WORD))[0] + 1, 2**32)


def ranked(x):
    """Indices by falling value, ties by rising index, NaN last."""
    return np.argsort(-x.astype(np.float32), axis=-1, kind="stable")


def _reaching(running, share):
    """The lowest and the highest rank that may be the first to reach a share of the total."""
    shares = np.array([share - SHARE_TOLERANCE, share + SHARE_TOLERANCE]).clip(0, 1)
    low, high = np.searchsorted(running, shares * running[-1])
    return low, high if shares[1] < 1 else len(running) - 1


class RankedLogits:
    """One row. Cuts are given as (least, most), since running shares have a tolerance."""

    def __init__(self, row):
        values = row.astype(np.float64)
        usable = 0 if np.isnan(values).any() else np.count_nonzero(values > -np.inf)
        self.ids = ranked(row)[:usable]
        values = values[self.ids]
        best = values[:1]
        self.gaps = np.subtract(values, best, out=np.zeros(usable), where=values != best)

    def kept_counts(self, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
        if temperature == 0 or top_p == 0:
            return 1, 1
        weights = np.exp(self.gaps[: top_k if top_k > 0 else None] / temperature)
        cut = _reaching(weights.cumsum(), top_p) if top_p < 1 else [len(weights) - 1] * 2
        floors = min_p * (1 + SHARE_TOLERANCE), min_p * (1 - SHARE_TOLERANCE)
        return tuple(
            max(min(rank + 1, np.count_nonzero(weights >= floor)), 1)
            for rank, floor in zip(cut, floors, strict=True)
        )

    def drawn_ranks(self, kept, temperature, u):
        return _reaching(np.exp(self.gaps[:kept] / (temperature or 1)).cumsum(), u)

    def log_prob(self, rank, kept=None, temperature=1.0):
        scaled = self.gaps[:kept] / (temperature or 1)
        return scaled[rank] - np.log(np.exp(scaled).sum())


def _first_reaching(running, target):
    return int(np.searchsorted(running, math.ceil(target)))


class Nucleus:
    """The kept `ids` of one row of probabilities."""

    def __init__(self, row, top_p, top_k=0):
        probs = row.astype(np.float64)
        usable = 0 if np.isnan(probs).any() or np.isnan(top_p) else np.count_nonzero(probs > 0)
        self.ids = ranked(row)[:usable][: top_k if top_k > 0 else None]
        if not usable:
            return
        self.running = (np.minimum(probs[self.ids], 1) * 2**40).astype(np.int64).cumsum()
        self.wanted = Fraction(float(np.float32(top_p))) * int(self.running[-1])
        if top_p < 1:
            self.ids = self.ids[: _first_reaching(self.running, self.wanted) + 1]

    def listed(self, vocab):
        return np.pad(self.ids, (0, vocab - len(self.ids)), constant_values=-1)

    def draw(self, u, boundary="keep"):
        if not len(self.ids):
            return -1
        whole = self.wanted if boundary == "clip" else int(self.running[len(self.ids) - 1])
        return int(self.ids[_first_reaching(self.running, Fraction(u) * whole)])
