"""Top-p over probabilities, and the workspace of its sort route."""

from typing import Any, Literal, NamedTuple, TypeAlias

from ngramops import _native
from ngramops._arrays import Array, DType, Stream, dtype_name, shape_of
from ngramops._call import call
from ngramops._docstrings import PER_ROW, describes
from ngramops._op import Floats, Ints, Op, RandomArguments, one_id_a_row
from ngramops._sampling import SHARED_ARGUMENTS
from ngramops._state import DecodeState, arrays_of

Boundary: TypeAlias = Literal["keep", "clip"]
Method: TypeAlias = Literal["select", "sort"]


class Segment(NamedTuple):
    name: str
    offset: int
    """From the workspace's first 256-byte boundary; a multiple of 256."""
    bytes: int


class TopPPlan(NamedTuple):
    total_bytes: int
    """With slack for a workspace of any alignment."""
    segments: tuple[Segment, ...]


def plan_top_p(
    batch: int, vocab: int, dtype: DType = "float32", *, method: Method = "sort"
) -> TopPPlan:
    """The workspace that `method` needs for `[batch, vocab]` probabilities of `dtype`.

    It is the same on either device, and planning needs no GPU.
    """
    total, segments = _native.plan_top_p((batch, vocab, dtype_name(dtype), method))
    return TopPPlan(total, tuple(Segment(*segment) for segment in segments))


def _scratch(
    probs: Array, boundary: str, method: str, workspace: Array | None, *_: Any
) -> int | None:
    if workspace is not None or not isinstance(method, str) or method != "sort":
        return None
    try:
        batch, vocab = shape_of(probs)
        return _native.plan_top_p((batch, vocab, "float32", method))[0]
    except ValueError:
        return None  # The kernel says what is wrong with `probs`.


_SAMPLE_TOP_P = Op(
    "sample_top_p",
    one_id_a_row,
    scratch=_scratch,
    random=RandomArguments(seed=6, offset=7, uniform=9, greedy=((4, 0), (5, 1))),
)
_TOP_P_TOKENS = Op(
    "top_p_tokens", lambda probs, *_: ((shape_of(probs), "int32"),), scratch=_scratch
)
_TOP_P_STEP = Op(
    "top_p_step", one_id_a_row, scratch=_scratch, random=RandomArguments(seed=-2, uniform=-1)
)


_described = describes(
    **SHARED_ARGUMENTS,
    probs="`[batch, vocab]` of float32, float16 or bfloat16, with at most 2**22 tokens.",
    boundary='With "clip", the token that crosses `top_p` keeps only the part below it.',
    method='"select" is one launch, and "sort" a segmented radix sort. Both give the same token.',
    workspace="For the sort: uint8 of `plan_top_p(...).total_bytes`. It is allocated if omitted.",
    state="The slots' parameters and tokens, which the op updates.",
    slots="`[batch]`: each row's slot, by default the row's index. A negative one marks padding.",
    kept='With `method="sort"`, `[batch, vocab]` of int32 or int64 that receives `top_p_tokens`.',
    record=f"A row for which it is false only returns its draw. {PER_ROW}",
)


@_described
def sample_top_p(
    probs: Array,
    top_p: Floats,
    *,
    top_k: Ints = 0,
    boundary: Boundary = "keep",
    method: Method = "select",
    workspace: Array | None = None,
    seed: Ints | None = None,
    offset: Ints | None = None,
    substream: int = 0,
    uniform: Floats | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """RandomArguments `[batch]` int32 tokens, as `sample` does, with weights `floor(prob * 2**40)`.

    Rows need not sum to 1, but the largest entry of each must be from 2**-26 to 1.
    A zero or negative entry is never returned; a row with a NaN or with nothing positive gives -1.
    """
    arguments = (probs, boundary, method, workspace, top_p, top_k, seed, offset, substream, uniform)
    return call(_SAMPLE_TOP_P, arguments, out, stream, (workspace,))


@_described
def top_p_tokens(
    probs: Array,
    top_p: Floats,
    *,
    top_k: Ints = 0,
    workspace: Array | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """`[batch, vocab]`: the ids that `sample_top_p` keeps, most probable first, then -1."""
    arguments = (probs, "keep", "sort", workspace, top_p, top_k)
    return call(_TOP_P_TOKENS, arguments, out, stream, (workspace,))


@_described
def top_p_step(
    probs: Array,
    state: DecodeState,
    slots: Array | None = None,
    *,
    boundary: Boundary = "keep",
    method: Method = "select",
    workspace: Array | None = None,
    kept: Array | None = None,
    record: Ints = True,
    seed: Ints | None = None,
    uniform: Floats | None = None,
    out: Array | None = None,
    stream: Stream = None,
) -> Array:
    """For each live slot: `sample_top_p`, then `record_tokens`, then `decay_top_p`.

    The slot gives `top_p` and `top_k`, and its length is the random offset. The result is
    `[batch]` of int32. Other rows are not read, and give -1.
    """
    arrays = arrays_of("top_p_step", state)
    arguments = (probs, boundary, method, workspace, *arrays, slots, kept, record, seed, uniform)
    writes = (workspace, kept, *arrays)
    return call(_TOP_P_STEP, arguments, out, stream, writes)
