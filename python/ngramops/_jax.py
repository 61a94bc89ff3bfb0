"""`call` for JAX arrays: at once, or as a buffer callback when they are traced."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from ngramops import _native
from ngramops._arrays import DTYPE_NAMES, Array, Framework, Outputs, Shape, Stream, stream_handle
from ngramops._op import Arguments, Op, run
from ngramops._settings import value_checks

_DLPACK_CUDA, _DLPACK_ROCM = 2, 10
_LEGACY_STREAM = 1
_LARGEST_REHEARSAL = 2**28
"""In bytes. A larger call's mistakes are found when it runs, and JAX wraps the error."""


class _OwnArrays(Framework):
    """JAX has no array to write into, so results start as the library's own."""

    def empty(self, like: Array, shape: Shape, dtype: str, stream: int | None) -> Array:
        return _native.Array(shape, dtype, _gpu_of(like), stream or 0)


_OWN_ARRAYS = _OwnArrays()


def call(op: Op, arguments: Arguments, out: Any, stream: Stream, writes: Arguments) -> Any:
    if out is not None:
        raise ValueError(f"{op.title}: JAX arrays cannot be written; omit out, and use the result")
    if any(written is not None for written in writes):
        raise ValueError(
            f"{op.title}: this call writes to its arguments, and JAX arrays cannot be written. "
            "Use ngram_ids without store, or sample_top_p without workspace, and update your "
            "tables with array.at[...].set(...); or keep them in NumPy, CuPy or torch arrays"
        )
    # Under jit even constants give a tracer, so this also finds a draw from concrete arrays.
    if op.random and op.random.lack_seed(arguments) and isinstance(jnp.add(0, 0), jax.core.Tracer):
        raise ValueError(f"{op.title}: traced code needs uniform, or a seed and an offset")
    outputs = op.describe(arguments)
    for _, dtype in outputs:
        if dtype == "int64" and not jax.config.jax_enable_x64:
            raise TypeError(f"{op.title}: JAX would truncate an int64 result; set jax_enable_x64")
    if not any(isinstance(each, jax.core.Tracer) for each in arguments):
        return op.pack(_run_now(op, arguments, stream))
    if stream is not None:
        raise ValueError(f"{op.title}: traced code runs on JAX's own stream; omit stream")
    return op.pack(_stage(op, arguments, outputs))


def _gpu_of(array: Array) -> int:
    kind, index = array.__dlpack_device__()
    return int(index) if kind in (_DLPACK_CUDA, _DLPACK_ROCM) else -1


def _run_now(op: Op, arguments: Arguments, stream: Stream) -> Sequence[Array]:
    like = arguments[op.like]
    if like.is_deleted() or len(like.devices()) > 1:
        raise ValueError(
            f"{op.title}: arrays must be alive and on one device; for shards, use jax.shard_map"
        )
    own = run(op, _OWN_ARRAYS, arguments, None, stream)
    results: list[Array] = [jax.dlpack.from_dlpack(each, *like.devices()) for each in own]
    if _gpu_of(like) < 0:
        return results
    # JAX frees an array once its last reader is queued, trusting the order of its own stream. So a
    # copy on that stream holds the inputs until the kernel has run, and ours waits for the copy
    # before it frees `own`.
    with jax.ensure_compile_time_eval():
        results = _copy(results, [each for each in arguments if isinstance(each, jax.Array)])
    ours = 0 if stream is None else stream_handle(op.title, stream)
    max(results, key=lambda result: result.size).__dlpack__(stream=ours or _LEGACY_STREAM)
    return results


@functools.partial(jax.jit, keep_unused=True)
def _copy(results: list[Array], inputs: list[Array]) -> list[Array]:
    return [jnp.copy(result) for result in results]


def _stage(op: Op, arguments: Arguments, outputs: Outputs) -> Sequence[Array]:
    places = [i for i, each in enumerate(arguments) if hasattr(each, "__dlpack__")]
    arrays = [arguments[i] for i in places]
    constants = [None if i in places else each for i, each in enumerate(arguments)]
    for array in arrays:
        if not isinstance(array, jax.Array) or str(array.dtype) not in DTYPE_NAMES:
            raise TypeError(
                f"{op.title}: traced code must pass JAX arrays of a supported dtype, "
                f"got {type(array).__name__} of {getattr(array, 'dtype', 'unknown type')}"
            )

    def filled(buffers: Sequence[Array]) -> Arguments:
        given = dict(zip(places, buffers, strict=True))
        return tuple(given.get(i, each) for i, each in enumerate(constants))

    scratch = op.scratch(*arguments) if op.scratch else None
    written = [*outputs, *([] if scratch is None else [((scratch,), "uint8")])]
    types = [jax.ShapeDtypeStruct(shape, getattr(jnp, dtype)) for shape, dtype in written]
    checks = value_checks.get()

    def launch(context: Any, results: Sequence[Array], *buffers: Array) -> None:
        stream = context.stream if _gpu_of(buffers[0]) >= 0 else None
        op.kernel(filled(buffers), tuple(results), 0, stream, None, checks)

    if sum(map(_bytes, (*arrays, *types))) <= _LARGEST_REHEARSAL:
        # The kernel alone knows what it accepts. Without value checks, any bytes are safe to read.
        op.kernel(filled(_stand_ins(arrays)), _stand_ins(types), 0, None, None, False)
    staged: list[Array] = buffer_callback(launch, types, vmap_method="sequential")(*arrays)
    # Inside shard_map a result varies along the mesh axes that any input does. A callback drops
    # that from its type; this select, which XLA removes, puts it back.
    varying = functools.reduce(operator.and_, [jnp.ones_like(a, bool, shape=()) for a in arrays])
    return [jax.lax.select(varying, each, each) for each in staged[: len(outputs)]]


def _bytes(array: Array) -> int:
    return int(math.prod(array.shape) * array.dtype.itemsize)


def _stand_ins(arrays: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(_native.Array(array.shape, str(array.dtype), -1, 0) for array in arrays)
