"""Hashed n-gram ids, their token table, and embedding lookups."""

from typing import Any

from ngramops._arrays import Array, DType, Outputs, Stream, dtype_name, dtype_of, shape_of
from ngramops._call import call
from ngramops._docstrings import PER_ROW, describes
from ngramops._hash import NgramHash
from ngramops._op import Ints, Op, update_op


def _columns(hash: NgramHash) -> int:
    return hash.columns if isinstance(hash, NgramHash) else 0


def _rows_of(
    ids: Array, columns: int, weight: Array, scales: Array | None, dtype: str | None
) -> Outputs:
    if dtype is None:
        dtype = dtype_of(weight if scales is None else scales)
        dtype = "float32" if dtype == "float8_e8m0fnu" else dtype
    table = shape_of(weight)
    return (((*shape_of(ids), columns * table[1] if len(table) == 2 else 0), dtype),)


def _ids_outputs(hash: NgramHash, store: bool, tokens: Array, *_: Any) -> Outputs:
    return (((*shape_of(tokens), _columns(hash)), "int32"),)


def _fused_outputs(hash: NgramHash, store: bool, tokens: Array, *rest: Any) -> Outputs:
    weight, scales, _, dtype = rest[-4:]
    return _rows_of(tokens, _columns(hash), weight, scales, dtype)


def _lookup_outputs(
    ids: Array, weight: Array, scales: Array | None, first_row: int | None, dtype: str | None
) -> Outputs:
    return _rows_of(ids, 1, weight, scales, dtype)


_NGRAM_IDS = Op("ngram_ids", _ids_outputs, like=2)
_NGRAM_EMBEDDING = Op("ngram_embedding", _fused_outputs, like=2)
_UPDATE_TOKEN_TABLE = update_op("update_token_table")
_EMBEDDING = Op("embedding", _lookup_outputs)


_described = describes(
    hash="Maps each n-gram to its table rows.",
    tokens="Each request's new tokens, as int32 or int64: `[batch, seq]`; flat `[total]` with "
    "`counts`; or `[batch]`, one a request, with `positions` as an array. A negative one "
    "is padding.",
    counts="`[batch]`: how many tokens each request has. Dense rows are padded on the right.",
    table="`[table_rows, length]` of past tokens: request `b`'s are `table[rows[b], "
    ":positions[b]]`. Without it, each request starts fresh.",
    rows="`[batch]`; by default `0..batch-1`. A negative entry marks a padding request.",
    positions=f"How many past tokens each request has. {PER_ROW}",
    store="Whether to write the new tokens to `table` too, after the past ones.",
    weight="`[rows, width]`. With CUDA ids, it and `scales` may be pinned host memory, which is "
    "read in place.",
    ids="int32 or int64, of any shape.",
    scales="`[1]`, `[rows]` or `[rows, blocks]`: multiplies a float8 or int8 `weight`.",
    first_row="Makes `weight` a shard that starts at that row. Other shards' ids give zeros.",
    dtype="Of the result: by default that of `scales` (float32 for e8m0), or else of `weight`.",
)


@_described
def ngram_ids(
    hash: NgramHash,
    tokens: Array,
    counts: Array | None = None,
    *,
    table: Array | None = None,
    rows: Array | None = None,
    positions: Ints | None = None,
    store: bool = False,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """Each token's table rows, as int32 of `tokens.shape + [hash.columns]`; -1 for padding."""
    arguments = (hash, store, tokens, counts, table, rows, positions)
    return call(_NGRAM_IDS, arguments, out, stream, (table,) if store else ())


@_described
def ngram_embedding(
    hash: NgramHash,
    weight: Array,
    tokens: Array,
    counts: Array | None = None,
    *,
    table: Array | None = None,
    rows: Array | None = None,
    positions: Ints | None = None,
    store: bool = False,
    scales: Array | None = None,
    first_row: int | None = None,
    dtype: DType = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """`embedding(weight, ngram_ids(...))` with the columns side by side, in one launch.

    The result has shape `tokens.shape + [hash.columns * width]`.
    """
    name = None if dtype is None else dtype_name(dtype)
    requests = (tokens, counts, table, rows, positions)
    arguments = (hash, store, *requests, weight, scales, first_row, name)
    return call(_NGRAM_EMBEDDING, arguments, out, stream, (table,) if store else ())


@_described
def update_token_table(
    table: Array,
    tokens: Array,
    counts: Array | None = None,
    *,
    rows: Array | None = None,
    positions: Ints,
    stream: Stream = None,
) -> None:
    """Writes each request's tokens to `table[rows[b], positions[b]:]`."""
    call(_UPDATE_TOKEN_TABLE, (tokens, counts, table, rows, positions), None, stream, (table,))


@_described
def embedding(
    weight: Array,
    ids: Array,
    *,
    scales: Array | None = None,
    first_row: int | None = None,
    dtype: DType = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """`weight[ids]`, of shape `ids.shape + [width]`, with zeros for a negative id."""
    name = None if dtype is None else dtype_name(dtype)
    return call(_EMBEDDING, (ids, weight, scales, first_row, name), out, stream)
