"""Speculative decoding: proposing a tree of drafts, and verifying one."""

from typing import Any, NamedTuple

from ngramops._arrays import Array, Outputs, Shape, Stream, shape_of
from ngramops._call import call
from ngramops._docstrings import describes
from ngramops._masking import HISTORY_ARGUMENTS
from ngramops._op import Floats, Ints, Op, RandomArguments, batch_of, size_within
from ngramops._sampling import FILTER_ARGUMENTS, SHARED_ARGUMENTS

MAX_DRAFTS = 255


class Verified(NamedTuple):
    tokens: Array
    """`[batch, n + 1]`, padded with -1."""
    counts: Array
    """How many tokens each request got."""
    nodes: Array
    """The row of each token, padded with -1."""


class Tree(NamedTuple):
    drafts: Array
    parents: Array
    """For each draft, 0 if it follows the history, or `i + 1` if it follows draft `i`."""


def path_shape(drafts: Array) -> Shape:
    """`[batch, n + 1]`, or any shape if the kernel will refuse the drafts."""
    shape = shape_of(drafts)
    return (shape[0], shape[1] + 1) if len(shape) == 2 and shape[1] <= MAX_DRAFTS else (0, 1)


def _verify_outputs(logits: Array, drafts: Array, *_: Any) -> Outputs:
    path = path_shape(drafts)
    return (path, "int32"), (path[:1], "int32"), (path, "int32")


def _tree_outputs(
    history: Array, rows: Array | None, starts: Ints, ends: Ints, count: int, *_: Any
) -> Outputs:
    shape = (*batch_of(history if rows is None else rows), size_within(count, MAX_DRAFTS))
    return (shape, "int32"), (shape, "int32")


_VERIFY_DRAFT = Op(
    "verify_draft",
    _verify_outputs,
    result=lambda arrays: Verified(*arrays),
    count=3,
    random=RandomArguments(seed=10, offset=11, uniform=13, greedy=((5, 0), (6, 1), (7, 0)), rows=1),
)
_PROPOSE_TREE = Op("propose_tree", _tree_outputs, result=lambda arrays: Tree(*arrays), count=2)

DRAFT_ARGUMENTS = dict(
    drafts="`[batch, n]`, padded with -1. `n` is up to 255.",
    parents="`[batch, n]`: the row that draft `i` would follow, at most `i`. By default a chain.",
    draft_probs="`[batch, n, vocab]`, for chains: each draft was drawn from its row, over that "
    "row's sum. It is then accepted with probability `min(1, p / q)`.",
    first_rows="`[batch]`: where each request's rows begin, in logits of `[rows, vocab]` that "
    "hold none for padding. A negative one marks a request as padding.",
)
_described = describes(
    **SHARED_ARGUMENTS | FILTER_ARGUMENTS | DRAFT_ARGUMENTS | HISTORY_ARGUMENTS,
    logits="`[batch, n + 1, vocab]`. Row 0 follows a request's last token, and row `i + 1` follows "
    "its draft `i`.",
)


@_described
def verify_draft(
    logits: Array,
    drafts: Array,
    *,
    parents: Array | None = None,
    draft_probs: Array | None = None,
    first_rows: Array | None = None,
    temperature: Floats = 1.0,
    top_k: Ints = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    top_n_sigma: Floats = 0.0,
    seed: Ints | None = None,
    offset: Ints | None = None,
    out: tuple[Array, Array, Array] | None = None,
    stream: Stream = None,
) -> Verified:
    """Follows each request's drafts for as long as `sample` draws them, in one launch::

        node, tokens = 0, []
        while node is not None:
            tokens.append(sample(logits[node], offset=offset + len(tokens)))
            node = the first child of node whose draft is that token

    So a seeded request gets the same tokens with any drafts, or none. With `draft_probs` they have
    the same distribution. A path ends before a row that holds a NaN, or only -inf.
    """
    filters = (temperature, top_k, top_p, min_p, top_n_sigma)
    arguments = (logits, drafts, parents, draft_probs, first_rows, *filters, seed, offset, 0, None)
    verified: Verified = call(_VERIFY_DRAFT, arguments, out, stream)
    return verified


@_described
def propose_tree(
    history: Array,
    *,
    count: int,
    max_n: int = 4,
    min_n: int = 1,
    end_token: int | None = None,
    fill: bool = True,
    rows: Array | None = None,
    starts: Ints = 0,
    ends: Ints | None = None,
    out: tuple[Array, Array] | None = None,
    stream: Stream = None,
) -> Tree:
    """Prompt lookup: a tree of `count` drafts, up to 255, likeliest first and padded with -1.

    They are what followed the history's suffixes of `min_n` to `max_n` tokens before, where `max_n`
    is up to 64. With `fill`, spare drafts go to recent tokens. A branch ends before `end_token` or
    a negative token.
    """
    arguments = (history, rows, starts, ends, count, max_n, min_n, end_token, fill)
    tree: Tree = call(_PROPOSE_TREE, arguments, out, stream)
    return tree
