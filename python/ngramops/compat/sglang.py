"""SGLang's four n-gram ops. Results go into the arrays passed.

The hash is an "add" one with pad 0, as int32 arrays on the device.
"""

from ngramops._arrays import Array, Stream
from ngramops._call import call
from ngramops._docstrings import describes
from ngramops._op import update_op

__all__ = [
    "compute_n_gram_ids",
    "compute_n_gram_ids_decode",
    "update_token_table",
    "update_token_table_decode",
]

_IDS = update_op("sglang_ids", like=2, title="compute_n_gram_ids")
_IDS_DECODE = update_op("sglang_ids_decode", like=2, title="compute_n_gram_ids_decode")
_UPDATE = update_op("sglang_update", title="update_token_table")
_UPDATE_DECODE = update_op("sglang_update_decode", title="update_token_table_decode")


_described = describes(
    ne_n="The longest n-gram.",
    ne_k="The columns for each order.",
    ne_weights="`[n - 1, k, n]`: the multipliers.",
    ne_mods="`[n - 1, k]`: the moduli. An entry of 0 or less gives id -1.",
    exclusive_ne_embedder_size_sums="`[(n - 1) * k + 1]`: each column's first row.",
    tokens="The requests' new tokens, one request after another.",
    exclusive_req_len_sums="`[batch + 1]`: where each request starts in `tokens`.",
    req_lens="`[batch]`: how many tokens each request has.",
    ne_token_table="`[rows, length]` of tokens. The ids are made from it, and a negative one is "
    "ignored.",
    row_indices="`[batch]`: each request's row of the table.",
    column_starts="`[batch]`: the column of each request's first new token.",
    n_gram_ids="`[tokens, (n - 1) * k]`, which receives the ids.",
    eos_token_id="No n-gram reaches back across it.",
)


@_described
def compute_n_gram_ids(
    ne_n: int,
    ne_k: int,
    ne_weights: Array,
    ne_mods: Array,
    exclusive_ne_embedder_size_sums: Array,
    tokens: Array,
    exclusive_req_len_sums: Array,
    ne_token_table: Array,
    row_indices: Array,
    column_starts: Array,
    n_gram_ids: Array,
    eos_token_id: int,
    *,
    stream: Stream = None,
) -> None:
    """Writes `[tokens, (n - 1) * k]` ids for ragged requests, with `[batch + 1]` running sums."""
    arguments = (
        *(ne_n, ne_k, ne_weights, ne_mods, exclusive_ne_embedder_size_sums),
        *(tokens, exclusive_req_len_sums),
        *(ne_token_table, row_indices, column_starts, n_gram_ids, eos_token_id),
    )
    call(_IDS, arguments, None, stream, (n_gram_ids,))


@_described
def compute_n_gram_ids_decode(
    ne_n: int,
    ne_k: int,
    ne_weights: Array,
    ne_mods: Array,
    exclusive_ne_embedder_size_sums: Array,
    ne_token_table: Array,
    row_indices: Array,
    column_starts: Array,
    n_gram_ids: Array,
    eos_token_id: int,
    *,
    stream: Stream = None,
) -> None:
    """Writes the ids of one token a request."""
    arguments = (
        *(ne_n, ne_k, ne_weights, ne_mods, exclusive_ne_embedder_size_sums),
        *(ne_token_table, row_indices, column_starts, n_gram_ids, eos_token_id),
    )
    call(_IDS_DECODE, arguments, None, stream, (n_gram_ids,))


@_described
def update_token_table(
    tokens: Array,
    ne_token_table: Array,
    row_indices: Array,
    column_starts: Array,
    req_lens: Array,
    ignore_tokens: Array | None = None,
    *,
    stream: Stream = None,
) -> None:
    """Stores ragged requests' tokens. Those in `ignore_tokens` are stored negated."""
    arguments = (tokens, ne_token_table, row_indices, column_starts, req_lens, ignore_tokens)
    call(_UPDATE, arguments, None, stream, (ne_token_table,))


@_described
def update_token_table_decode(
    tokens: Array,
    ne_token_table: Array,
    row_indices: Array,
    column_starts: Array,
    *,
    stream: Stream = None,
) -> None:
    """Stores one token a request."""
    arguments = (tokens, ne_token_table, row_indices, column_starts)
    call(_UPDATE_DECODE, arguments, None, stream, (ne_token_table,))
