"""Rows of every awkward kind, and parameters to go with them."""

from functools import cache

import numpy as np


def _llm(rng, n):
    ranks = rng.permutation(n) + 1
    return 20 - rng.uniform(1.15, 2.6) * np.log(ranks) + 0.5 * rng.normal(size=n)


def _flat(rng, n):
    return 2 * rng.normal(size=n)


def _sprinkled(value, share, base=_flat):
    def make(rng, n):
        row = base(rng, n)
        row[rng.permutation(n)[: max(int(share * n), 1)]] = value
        return row

    return make


def _one_of(*values):
    return lambda rng, n: rng.choice(values, n)


def _runs(rng, n):
    return np.repeat(rng.integers(-3, 3, 7), n // 7 + 1)[:n]


KINDS = {
    "llm": _llm,
    "flat": _flat,
    "equal": _one_of(1.5),
    "two values": _one_of(0.0, 1.0),
    "three values": _one_of(-2.0, 3.0, 3.015625),
    "runs": _runs,
    "rising": lambda rng, n: np.linspace(-40, 40, n),
    "falling": lambda rng, n: np.linspace(5, -5, n),
    "crowded": lambda rng, n: 1 + 1e-3 * rng.normal(size=n),
    "late spike": lambda rng, n: _flat(rng, n) + 200 * (np.arange(n) == n - 1),
    "99% -inf": _sprinkled(-np.inf, 0.99),
    "masked by -10000": _sprinkled(-10000, 0.99, _llm),
    "plus 1000": lambda rng, n: _llm(rng, n) + 1000,
    "minus 1000": lambda rng, n: _flat(rng, n) - 1000,
    "plus 1e30": lambda rng, n: _flat(rng, n) * 1e29 + 1e30,
    "minus 1e30": lambda rng, n: _flat(rng, n) * 1e23 - 1e30,
    "any size": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-38, 38, n),
    "some +inf": _sprinkled(np.inf, 0.003),
    "one NaN": _sprinkled(np.nan, 0),
    "mostly NaN": _sprinkled(-np.nan, 0.9, _sprinkled(-np.inf, 0.5)),
    "only -inf": _one_of(-np.inf),
    "signed zeros": _one_of(0.0, -0.0, -1.0),
    "denormals": _one_of(0.0, 1e-45, -1e-45, 1e-40, -1e-40, 3e-39, 6e-8, -6e-8),
}
NAMES = list(KINDS)

CHOICES = {
    "temperature": np.float32([1, 1, 1, 1, 0.7, 0.7, 0.05, 2, 100, 0, 1e-30, 1e-6, 1e6, 1e30]),
    "top_k": np.int32([0, 0, 0, 0, 0, 1, 2, 50, 50, 1000, 20000]),
    "top_p": np.float32([1, 1, 1, 0.9, 0.9, 0.9, 0.5, 0.5, 0.1, 0.999, 1 - 2**-24, 1e-6, 0]),
    "min_p": np.float32([0, 0, 0, 0, 0, 0, 0.05, 0.5, 1e-4, 1e-20, 1]),
}


@cache
def _logit_rows(vocab, names):
    rng = np.random.default_rng(vocab)
    return np.stack([KINDS[name](rng, vocab) for name in names], dtype=np.float32)


@np.errstate(over="ignore")
def logit_rows(vocab, dtype, names=NAMES):
    """One row of each kind."""
    return _logit_rows(vocab, tuple(names)).astype(dtype)


@np.errstate(all="ignore")
def probability_rows(vocab, dtype):
    """The names and the rows: the softmax of each kind of logits, and rows that do not sum to 1."""
    logits = logit_rows(vocab, np.float32, NAMES[:13])
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    rows = dict(zip(NAMES, weights / weights.sum(-1, keepdims=True), strict=False))
    rng = np.random.default_rng(vocab)
    makers = {
        "eighths": _one_of(0, 0.125, 0.25, 0.5),
        "above 1": _one_of(0.5, 1, 1.5, 7, np.inf),
        "signed": _flat,
        "around 2^-40": lambda rng, n: 2 ** rng.uniform(-44, -36, n),
        "below 2^-40": lambda rng, n: 2 ** rng.uniform(-149, -41, n),
        "any size": lambda rng, n: 2 ** rng.uniform(-60, 0, n),
        "nothing positive": _one_of(0.0, -0.0, -1, -np.inf),
        "one NaN": KINDS["one NaN"],
    }
    rows |= {name: make(rng, vocab) for name, make in makers.items()}
    return list(rows), np.stack(list(rows.values()), dtype=np.float32).astype(dtype)


def rows_that_share_tags(vocab):
    """The names and the rows. A few bins hold most of the weight, among values like them.

    A tag is bits 18 to 25 of a float32. Zero has that of 2^-15, and padding that of 2^-8.
    """
    rng = np.random.default_rng(vocab)
    others = {
        "zeros": lambda top: np.zeros(vocab),
        "negatives": lambda top: -top * rng.choice([1, 0.5], vocab),
        "16 octaves down": lambda top: top * 2.0 ** rng.uniform(-16.5, -15.5, vocab),
    }
    rows = {}
    for exponent in (-8, -15, -13.3):
        for name, make in others.items():
            top = 2.0**exponent
            row = make(top)
            inside = rng.choice(vocab, 900, replace=False)
            places = np.concatenate([inside, np.arange(9), np.arange(vocab - 9, vocab)])
            within_bin = rng.uniform(1, 1.03, len(places))
            row[places] = top * rng.choice([1, 0.5], len(places)) * within_bin
            rows[f"2^{exponent} among {name}"] = row
    return list(rows), np.stack(list(rows.values()), dtype=np.float32)


def rows_with_awkward_bins():
    """The names and the logits. A bin is 0.0217 wide, one starts at 0, and a list holds 2,048."""
    rng, vocab = np.random.default_rng(0), 6000

    def groups(*parts):
        """Each is a count, and the range of its values. The other tokens weigh almost nothing."""
        values = [rng.uniform(low, high, count) for count, low, high in parts]
        return rng.permutation(np.concatenate([*values, np.full(vocab, -30)])[:vocab])

    rows = {
        "a few to a bin": groups((150, 1, 2)),
        "far apart, a few to a bin": groups(*((3, x, x + 0.01) for x in np.arange(1, 2, 0.1))),
        "hundreds of ties, three to a bin": 1 + rng.integers(0, 20, vocab) / 128,
        "bins around zero": 0.1 * rng.normal(size=vocab),
        "small bins above a crowded one": groups((40, 4, 5), (3000, 0.001, 0.02)),
        "a crowded bin above small ones": groups((3000, 0.001, 0.02), (3000, -1, -0.1)),
        "two lists of ties just below a bin": groups((600, 0.001, 0.02), (4500, -2e-5, -2e-5)),
    }
    return list(rows), np.stack(list(rows.values()), dtype=np.float32)


class Cases:
    """Rows that take the kinds in turn, each with its own `filters` and `uniform`."""

    def __init__(self, rng, count, names=NAMES, filters=tuple(CHOICES)):
        self.names = names
        self.kinds = np.arange(count) % len(names)
        self.filters = {name: rng.choice(CHOICES[name], count) for name in filters}
        self.uniform = rng.uniform(-0.05, 1.05, count).clip(0, 1).astype(np.float32)

    def filters_of(self, b):
        return {name: values[b].item() for name, values in self.filters.items()}

    def describe(self, b):
        kind = self.names[self.kinds[b]]
        return f"row {b} ({kind}), {self.filters_of(b)}, uniform={self.uniform[b].item()}"
