"""Seeded arguments for any op: ordinary ones, or wild ones that only the contract makes legal."""

import functools
import random

import ml_dtypes
import numpy as np
from ngramops import NgramHash, StringSet, TokenTrie, Vocabulary

FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16)
ALPHABET = 5
"""Most tokens come from so few ids that phrases match and n-grams repeat."""

EDGES = (-1, -2, 0, 1, 33, 2**16, 2**30, 2**31 - 1, -(2**31))
WILD_INTS = {
    np.int32: np.array(EDGES, np.int32),
    np.int64: np.array([*EDGES, 2**31, 2**32, 2**32 + 1, -(2**32), 2**62, 2**63 - 1, -(2**63)]),
}
WILD_FLOATS = np.array([np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-40, 6e-8, 65504, 3e38, -3e38, 1, -1])


@functools.cache
def trie(seed):
    rng = np.random.default_rng(seed)
    count = (30, 300, 1, 0)[seed]
    phrases = [rng.integers(0, ALPHABET, rng.integers(1, 6)).tolist() for _ in range(count)]
    for phrase in phrases[::3]:
        phrase[-1] = int(rng.choice([7, 32, 1024, 5002, 2**31 - 1]))
    return TokenTrie(phrases, values=rng.normal(size=count), groups=rng.integers(0, 2, count))


VOCABULARY = Vocabulary(
    [b"a", b"b", b"", b"ab", b"bca", *(b"c" * (i % 4) + b"a" for i in range(30))]
)
STRING_SETS = (
    StringSet(VOCABULARY, ["ba", "aab", "cca", "abab"], groups=[0, 0, 1, 1]),
    StringSet(VOCABULARY, ["ab" * 40, "c"]),
    StringSet(VOCABULARY, []),
)

HASHES = (
    NgramHash.longcat(100, 10, 3, 2, eos_token=2, ignore_tokens=[4]),
    NgramHash.qwen(100, 10, 4, 1, eos_token=3),
    NgramHash.engram(3, 5, 16, 1, layer_ids=[1], layer=1, pad_token=0, token_map=[0, 1, 2, 1]),
)


class Draw:
    """`seed` fixes the shapes, types and numbers, and `values` what the arrays hold."""

    def __init__(self, seed=0, *, values=0, wild=False, batch=None, vocab=None, floats=None):
        self.form = random.Random(seed)
        self.rng = np.random.default_rng([seed, values])
        self.wild = wild
        self.batch = self.size(3, 0, 1, 2, 5, 9, 33) if batch is None else batch
        self.vocab = vocab or self.size(40, 0, 1, 2, 7, 31, 33, 64, 257, 1025)
        if wild and not vocab and self.batch < 9 and self.form.random() < 0.04:
            self.vocab = self.pick(4099, 5003, 8192, 20011, 50257)
        self.float = self.pick(*(floats or (FLOATS if wild else FLOATS[:1])))
        self.loose = False
        """Whether the contract allows several results."""

    def pick(self, *choices):
        return self.form.choice(choices)

    def size(self, usual, *others):
        return self.pick(usual, *others) if self.wild else usual

    def maybe(self, value):
        return self.size(value, None)

    def _spoil(self, array, pool):
        share = self.size(0, 0, 0.02, 0.2, 1)
        if share and array.size:
            count = self.rng.binomial(array.size, share)
            places = self.rng.integers(0, array.size, count)
            array.reshape(-1)[places] = pool[self.rng.integers(0, len(pool), count)]
        return array

    def ints(self, shape, low, high, dtype=None):
        """From `low` to `high`, inclusive, unless wild."""
        dtype = dtype or self.size(np.int32, np.int64)
        return self._spoil(self.rng.integers(low, high + 1, shape, dtype), WILD_INTS[dtype])

    def reals(self, shape, low=-4, high=4, dtype=None):
        values = self.rng.uniform(low, high, shape)
        if self.size(False, False, True):
            values = values.round()  # Ties.
        pool = self.pick(WILD_FLOATS, WILD_FLOATS[1:8], np.append(WILD_FLOATS, [np.nan, -np.nan]))
        with np.errstate(all="ignore"):
            return self._spoil(values, pool).astype(np.float32).astype(dtype or self.float)

    def numbers(self, shape, dtype):
        """Of any type. Wild ones may be any bit pattern."""
        if not self.size(False, True):
            return self.reals(shape, -100, 100, dtype)
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return self.rng.integers(0, 256, size, np.uint8).view(dtype).reshape(shape)

    def tokens(self, *shape):
        return self.ints(shape, 0, ALPHABET - 1)

    def int_per_row(self, low, high):
        if self.pick(True, False):
            return self.form.randint(low, high)
        return self.ints(self.batch, low, high)

    def real_per_row(self, low, high):
        if self.pick(True, False):
            return self.size(self.form.uniform(low, high), low, high)
        return self.reals(self.batch, low, high, np.float32)

    def targets(self, count):
        """Rows or slots that are stored to: distinct, unless wild."""
        dtype = self.size(np.int32, np.int64)
        targets = self._spoil(self.rng.permutation(count)[: self.batch], WILD_INTS[dtype])
        if self.wild and self.form.random() < 0.1:
            targets //= 2
        inside = [target for target in targets.tolist() if 0 <= target < count]
        self.loose |= len(set(inside)) < len(inside)
        return targets.astype(dtype)

    def trie(self):
        return trie(self.size(0, 1, 1, 2, 3))

    def strings(self):
        return self.size(*STRING_SETS)

    def hash(self):
        return self.size(*HASHES)
