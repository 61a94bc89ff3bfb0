"""N-gram ids and embeddings in the shape of LongCat-Flash-Lite."""

from collections.abc import Iterator
from functools import partial

import ngramops
import torch

from benchmarks.bench import Bench
from benchmarks.case import Case, Inputs, Peer, Tensor, Trial
from benchmarks.checks import mapped, same_as
from benchmarks.peers import TorchHash

SHAPES = ("1x1", "4096x1", "2048x4", "1x8192", "1x32768")
"""Requests x tokens."""
VOCAB = 131_072
EOS = 2
WIDTH = 256
PAST = 1024

REAL_ROWS = 78 * VOCAB
DEVICE_ROWS = 11 * VOCAB
"""For each of 12 columns: 8.9 GB in all."""
SERVER_ROWS = 19 * VOCAB
"""15 GB."""
SERVER_TABLE = 4096, 32_768
PINNED_ROWS = VOCAB
"""0.8 GB: far past any cache, and quick to pin."""


def longcat(bench: Bench, base_rows: int) -> ngramops.NgramHash:
    return ngramops.NgramHash.longcat(VOCAB, bench.size(base_rows, 101), 4, 4, eos_token=EOS)


def weight_for(bench: Bench, hash: ngramops.NgramHash, pinned: bool = False) -> Tensor:
    def make() -> Tensor:
        weight = bench.normal(hash.num_rows, WIDTH, dtype=torch.bfloat16)
        if pinned and bench.on_gpu:
            return torch.empty(weight.shape, dtype=weight.dtype, pin_memory=True).copy_(weight)
        return weight

    return bench.shared(("weight", hash.num_rows, pinned), make)


def requests(bench: Bench, shape: str, server: bool = False) -> Inputs:
    """Tokens, counts, table, rows and positions. Several requests of several tokens are ragged.

    A `server` has one token table of SERVER_TABLE's shape, which all calls share.
    """
    batch, length = (bench.size(int(size), 6) for size in shape.split("x"))
    tokens = bench.integers(batch, length, low=EOS + 1, high=VOCAB)
    size = [bench.size(n, 64) for n in SERVER_TABLE] if server else [batch, PAST + 2 * length]
    make = partial(bench.integers, *size, low=EOS + 1, high=VOCAB)
    table = bench.shared("token table", make) if server else make()
    rows = bench.uniform(len(table)).argsort()[:batch].int()
    room = size[1] - 2 * length
    positions = bench.integers(batch, low=3, high=room) if room > 3 else torch.zeros_like(rows)
    if batch == 1 or length == 1:
        return tokens, None, table, rows, positions
    spread = bench.integers(batch // 2, high=length)
    return tokens.flatten(), length + torch.cat([spread, -spread]), table, rows, positions


def ids_of(hash: ngramops.NgramHash, *request: Tensor) -> Tensor:
    tokens, counts, table, rows, positions = request
    return ngramops.ngram_ids(
        hash, tokens, counts, table=table, rows=rows, positions=positions, store=True
    )


def torch_ids(hash: TorchHash, *request: Tensor) -> Tensor:
    """Stores the new tokens, and hashes windows read back from the table."""
    tokens, counts, table, rows, positions = request
    if counts is None:
        rows = rows[:, None]
        columns = positions[:, None] + torch.arange(tokens.shape[1], device=tokens.device)
    else:
        places, ends = torch.arange(len(tokens), device=tokens.device), counts.cumsum(0)
        owners = torch.searchsorted(ends, places, right=True)
        rows, columns = rows[owners], (positions - ends + counts)[owners] + places
    cells = rows.long() * table.shape[1] + columns
    table.view(-1).scatter_(0, cells.flatten(), tokens.flatten())
    return hash(table.take(cells[..., None] + torch.arange(1 - hash.order, 1, device=cells.device)))


def ngram_ids(bench: Bench, shape: str, server: bool = False) -> Trial:
    hash = longcat(bench, REAL_ROWS)
    inputs = bench.each_call(partial(requests, bench, shape, server))
    by_torch = partial(torch_ids, TorchHash(hash, bench.device))
    size = inputs[0][0].nbytes * (2 + hash.columns)
    if server:  # Its tokens may start at column 0, which the peer does not handle.
        check = same_as(lambda *each: ids_of(hash, *mapped(torch.Tensor.cpu, each)))
        return Trial(partial(ids_of, hash), inputs, check, size)
    return Trial(partial(ids_of, hash), inputs, same_as(by_torch), size, {"torch": Peer(by_torch)})


def ngram_embedding(bench: Bench, shape: str, pinned: bool = False, server: bool = False) -> Trial:
    hash = longcat(bench, PINNED_ROWS if pinned else SERVER_ROWS if server else DEVICE_ROWS)
    weight, torch_hash = weight_for(bench, hash, pinned), TorchHash(hash, bench.device)

    def run(tokens: Tensor, counts: Tensor, table: Tensor, rows: Tensor, at: Tensor) -> Tensor:
        return ngramops.ngram_embedding(
            hash, weight, tokens, counts, table=table, rows=rows, positions=at, store=True
        )

    def by_torch(*request: Tensor) -> Tensor:
        ids = torch_ids(torch_hash, *request).to(weight.device)
        return torch.nn.functional.embedding(ids, weight).flatten(-2)

    inputs = bench.each_call(partial(requests, bench, shape, server))
    gathered = inputs[0][0].numel() * hash.columns * weight[0].nbytes
    if pinned:  # Only the reads cross the bus.
        return Trial(run, inputs, same_as(by_torch), gathered)
    return Trial(run, inputs, same_as(by_torch), 2 * gathered, {"torch": Peer(by_torch)})


def cases(bench: Bench) -> Iterator[Case]:
    embed = partial(ngram_embedding, bench)
    yield Case(
        "ngram_ids", SHAPES, partial(ngram_ids, bench), (3, 3.5, 7, 4.5, 6), (2, 2.5, 4, 2.5, 3)
    )
    yield Case("ngram_embedding", SHAPES, embed, (4, 23, 44, 42, 158), (2, 17, 34, 34, 134))
    yield Case("ngram_ids large tables", SHAPES[4:], partial(ngram_ids, bench, server=True), 5, 3)
    build = partial(embed, server=True)
    yield Case("ngram_embedding large tables", SHAPES[2:4], build, (42, 41), (36, 36))
    yield Case("ngram_embedding pinned", SHAPES[1:], partial(embed, pinned=True), 28, 38, "GB/s")
