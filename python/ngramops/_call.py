"""The one path from a Python op to its kernel.

An op describes its outputs and ends in `call`. Eager mode, torch's tracers and JAX each implement
that call once, with no code for single ops.
"""

from typing import Any

from ngramops._arrays import DTYPE_NAMES, FRAMEWORKS, JAX, TORCH, Stream, framework_of, imported
from ngramops._op import Arguments, Op, run
from ngramops._settings import value_checks

# Python looks up a method of an imported name slowly.
_known_framework, _value_checks = FRAMEWORKS.get, value_checks.get


def call(op: Op, arguments: Arguments, out: Any, stream: Stream, writes: Arguments = ()) -> Any:
    """`writes` holds the arguments that the op may write."""
    like = arguments[op.like]
    torch = getattr(imported, "torch", None)
    # A tracer sees only torch's own ops. make_fx and export set a torch function mode.
    if (torch is not None and torch.compiler.is_dynamo_compiling()) or (
        (framework := _known_framework(type(like)) or framework_of(like)) is TORCH
        and (TORCH.count_modes() or TORCH.jit_is_tracing())
    ):
        from ngramops import _torch_trace

        if _torch_trace.is_traced(like):
            return _torch_trace.call(op, arguments, out, stream, writes)
        framework = framework_of(like)
    # The usual call, without the steps of `run` that it does not need: they cost a tenth of it.
    seeded = arguments[op.seed] is not None
    if framework is TORCH and stream is None and op.has_one_array and seeded:
        made = 0
        if out is None:
            ((shape, dtype),) = op.outputs(*arguments)
            dtype = getattr(torch, dtype if dtype in DTYPE_NAMES else "float32")
            out, made = like.new_empty(size=shape, dtype=dtype), 1
        op.kernel(arguments, (out,), made, None, None, _value_checks())
        return out
    if framework is JAX:
        from ngramops import _jax

        return _jax.call(op, arguments, out, stream, writes)
    if op.result is None:
        return run(op, framework, arguments, None if out is None else (out,), stream)[0]
    return op.pack(run(op, framework, arguments, None if out is None else op.unpack(out), stream))
