"""N-gram hashes and embedding look-ups, written from their definitions."""

import itertools
import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Hash:
    """`NgramHash(**vars(hash))` is the library's equal."""

    orders: list
    multipliers: list
    moduli: list
    combine: str = "add"
    offsets: list | None = None
    token_map: list | None = None
    pad: int = 0
    eos_tokens: tuple = ()
    ignore_tokens: tuple = ()

    def ids(self, windows):
        """`windows[i, j]` is the token `j` places before token `i`."""
        stops = (windows < 0) | np.isin(windows, self.ignore_tokens)
        stops[:, 1:] |= np.isin(windows[:, 1:], self.eos_tokens)
        values = windows
        if self.token_map is not None:
            stops |= windows >= len(self.token_map)
            values = np.take(self.token_map, windows, mode="clip")
        values = np.where(stops.cumsum(axis=1) > 0, self.pad, values).astype(np.uint64)
        offsets = self.offsets or [0, *itertools.accumulate(self.moduli)]
        ids = np.empty((len(windows), len(self.orders)), np.int32)
        for c, (order, modulus) in enumerate(zip(self.orders, self.moduli, strict=True)):
            products = values[:, :order] * np.array(self.multipliers[c][:order], np.uint64)
            if self.combine == "add":
                mixed = (products % modulus).sum(axis=1)
            else:
                mixed = np.bitwise_xor.reduce(products, axis=1)
            ids[:, c] = offsets[c] + mixed % modulus
        ids[windows[:, 0] < 0] = -1
        return ids


def _orders(n, repeats):
    return [order for order in range(2, n + 1) for _ in range(repeats)]


def _prime_hash(base_rows, n, heads, layer_index, draws, **rest):
    orders = _orders(n, heads)
    primes = (
        p for p in itertools.count(max(base_rows, 2)) if (p % np.arange(2, math.isqrt(p) + 1)).all()
    )
    moduli = list(itertools.islice(primes, (layer_index + 1) * len(orders)))[-len(orders) :]
    return Hash(orders, [[2 * int(r) + 1 for r in draws]] * len(orders), moduli, "xor", **rest)


def longcat(vocab_size, base_rows, n, k, *, eos_token, ignore_tokens=()):
    orders = _orders(n, k)
    moduli = [base_rows + 2 * c + 1 for c in range(len(orders))]
    powers = [[pow(vocab_size, j, modulus) for j in range(n)] for modulus in moduli]
    return Hash(orders, powers, moduli, eos_tokens=(eos_token,), ignore_tokens=ignore_tokens)


def qwen(vocab_size, base_rows, n, heads, *, eos_token, layer=0, seed=1234):
    draws = []
    for j in range(n):
        x = (seed + 10007 * layer + 0x9E3779B97F4A7C15 * (j + 2)) % 2**64
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            x = (x ^ (x >> shift)) * factor % 2**64
        draws.append(x % ((2**63 - 1) // vocab_size // 2))
    return _prime_hash(base_rows, n, heads, layer, draws, pad=eos_token, eos_tokens=(eos_token,))


def engram(vocab_size, base_rows, n, heads, *, layer_ids, layer, pad_token, seed=0, **rest):
    bound = (2**63 - 1) // vocab_size // 2
    draws = np.random.default_rng(seed + 10007 * layer).integers(0, bound, n)
    pad = rest["token_map"][pad_token] if "token_map" in rest else pad_token
    return _prime_hash(base_rows, n, heads, layer_ids.index(layer), draws, pad=pad, **rest)


def _valid(tokens):
    tokens = tokens.astype(np.int64)
    return np.where(tokens < 2**31, tokens, -1)


def _requests(tokens, counts):
    """Each request's first flat token and its count, which is 0 unless it fits."""
    if tokens.ndim == 1 and counts is not None:
        first = 0
        for count in counts.tolist():
            yield first, count if 0 <= count <= len(tokens) - first else 0
            first += max(count, 0)
        return
    seq = tokens.shape[1] if tokens.ndim == 2 else 1
    for b in range(len(tokens)):
        count = seq if counts is None else int(counts[b])
        yield b * seq, count if 0 <= count <= seq else 0


def ngram_ids(hash, tokens, counts=None, *, table=None, rows=None, positions=0, store=False):
    """A request with anything out of range is padding. `store` writes to `table`."""
    order, flat = max(hash.orders), _valid(tokens).ravel()
    windows = np.full((len(flat), order), -1)
    for b, (first, count) in enumerate(_requests(tokens, counts)):
        row = b if rows is None else int(rows[b])
        if row < 0 or count == 0:
            continue
        new, past = flat[first : first + count], flat[:0]
        if table is not None:
            at = int(positions[b]) if np.ndim(positions) else positions
            if row >= len(table) or not 0 <= at <= table.shape[1] - count * store:
                continue
            past = _valid(table[row, :at])
            if store:
                table[row, at : at + count] = new
        line = np.concatenate([[-1] * order, past, new])
        places = np.arange(len(line) - count, len(line))
        windows[first : first + count] = line[places[:, None] - np.arange(order)]
    return hash.ids(windows).reshape(*tokens.shape, len(hash.orders))


def embedding(weight, ids, *, scales=None, first_row=0, dtype=None):
    held = (ids >= first_row) & (ids < first_row + len(weight))
    local = ids[held] - first_row
    found = weight[local]
    if scales is not None:
        factors = scales.astype(np.float32).reshape(len(scales), -1)
        factors = np.broadcast_to(factors, (len(weight), factors.shape[1]))[local]
        found = found.astype(np.float32) * factors.repeat(weight.shape[1] // factors.shape[1], 1)
    result = np.zeros((*ids.shape, weight.shape[1]), dtype or weight.dtype)
    result[held] = found.astype(result.dtype)
    return result


def ngram_embedding(hash, weight, tokens, *, scales=None, first_row=0, dtype=None, **requests):
    ids = ngram_ids(hash, tokens, **requests)
    found = embedding(weight, ids, scales=scales, first_row=first_row, dtype=dtype)
    return found.reshape(*tokens.shape, len(hash.orders) * weight.shape[1])
