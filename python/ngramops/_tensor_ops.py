"""The small tensor ops around a decode step. All take any number of leading dimensions."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple

from ngramops._arrays import Array, DType, Outputs, Stream, dtype_name, dtype_of, shape_of
from ngramops._call import call
from ngramops._docstrings import describes
from ngramops._op import Op, like_first, size_within


class TopK(NamedTuple):
    values: Array
    indices: Array


def _width(x: Array) -> int:
    shape = shape_of(x)
    return shape[-1] if shape else 0


def _with_widths(x: Array, *widths: int) -> Outputs:
    leading, dtype = shape_of(x)[:-1], dtype_of(x)
    return [((*leading, width), dtype) for width in widths]


def _mod_outputs(x: Array, n: int) -> Outputs:
    width = _width(x)
    n = size_within(n, width or 2**16)  # Any n divides 0.
    return _with_widths(x, *[width // n] * n) if n > 0 and width % n == 0 else ()


def _qkv_outputs(qkv: Array, q_size: int, kv_size: int) -> Outputs:
    return _with_widths(
        qkv, *[size_within(size, _width(qkv)) for size in (q_size, kv_size, kv_size)]
    )


def _topk_outputs(x: Array, k: int, *_: Any) -> Outputs:
    shape = (*shape_of(x)[:-1], size_within(k, _width(x)))
    return (shape, dtype_of(x)), (shape, "int32")


_ADD = Op("add", like_first)
_MUL_ADD = Op("mul_add", like_first)
_CAST = Op("cast", lambda x, dtype: ((shape_of(x), dtype),))
_QUANTIZE = Op("quantize", lambda x, *_: ((shape_of(x), "int8"),))
_SPLIT_MOD = Op("split_mod", _mod_outputs, result=tuple, count=None)
_SPLIT_QKV = Op("split_qkv", _qkv_outputs, result=tuple, count=3)
_ARGMAX = Op("argmax", lambda x: ((shape_of(x)[:-1], "int32"),))
_TOPK = Op("topk", _topk_outputs, result=lambda arrays: TopK(*arrays), count=2)


_described = describes(
    x="An array with any leading dimensions, and a contiguous last one.",
    dtype="A name, or a framework's dtype object.",
    qkv="The three side by side in the last dimension.",
)


@_described
def add(a: Array, b: Array, *, out: Array | None = None, stream: Stream = None) -> Array:
    """`a + b`, of one shape and type: a float type, int8, int32 or int64. Integers wrap."""
    return call(_ADD, (a, b), out, stream)


@_described
def mul_add(
    x: Array, scale: Array, bias: Array, *, out: Array | None = None, stream: Stream = None
) -> Array:
    """`x * scale + bias` as one float32 operation, then as `cast`. Integers wrap.

    `scale` and `bias` have the type of `x`, and each repeats over its flat index. Each has the
    last dimensions of `x`, or is 1-D with a size that divides a row or holds whole rows.
    """
    return call(_MUL_ADD, (x, scale, bias), out, stream)


@_described
def cast(x: Array, dtype: DType, *, out: Array | None = None, stream: Stream = None) -> Array:
    """Converts among float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int8, int32 and int64.

    Floats and int8 round to nearest even; wider integers toward zero. Finite values saturate in
    integers, float16 and float8. NaN gives 0 in integers.
    """
    return call(_CAST, (x, dtype_name(dtype)), out, stream)


@_described
def quantize(
    x: Array, scale: float, *, gelu: bool = False, out: Array | None = None, stream: Stream = None
) -> Array:
    """`cast(x * (1 / scale), "int8")` of floats, in float32. `scale` is positive and finite.

    `gelu=True` first applies the tanh form of GELU; the CPU and CUDA may then differ by 1.
    """
    return call(_QUANTIZE, (x, scale, gelu), out, stream)


@_described
def split_mod(
    x: Array, n: int, *, out: Sequence[Array] | None = None, stream: Stream = None
) -> tuple[Array, ...]:
    """`x[..., i::n] for i in range(n)`, made contiguous. `n` must divide the last dimension."""
    if isinstance(out, tuple | list) and isinstance(n, Integral) and len(out) != n:
        raise ValueError(f"split_mod: out must hold n={n} arrays, got {len(out)}")
    parts: tuple[Array, ...] = call(_SPLIT_MOD, (x, n), out, stream)
    return parts


@_described
def split_qkv(
    qkv: Array,
    q_size: int,
    kv_size: int,
    *,
    out: Sequence[Array] | None = None,
    stream: Stream = None,
) -> tuple[Array, Array, Array]:
    """`q, k, v` from a last dimension of `q_size + 2 * kv_size`, made contiguous."""
    parts: tuple[Array, Array, Array] = call(_SPLIT_QKV, (qkv, q_size, kv_size), out, stream)
    return parts


@_described
def argmax(x: Array, *, out: Array | None = None, stream: Stream = None) -> Array:
    """The lowest index of each float row's maximum, as int32.

    A row with a NaN, or only -inf, gives -1.
    """
    return call(_ARGMAX, (x,), out, stream)


@_described
def topk(
    x: Array,
    k: int,
    *,
    order: Literal["value", "position"] = "value",
    out: tuple[Array, Array] | None = None,
    stream: Stream = None,
) -> TopK:
    """Each row's `k` largest floats, and their int32 indices. NaN ranks last.

    In the `order` "value", the largest comes first, and ties go to the lower index. In "position",
    ties keep the higher index, and the results go by descending index.
    """
    top: TopK = call(_TOPK, (x, k, order), out, stream)
    return top
