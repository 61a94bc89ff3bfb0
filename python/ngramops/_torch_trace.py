"""`call` under torch.compile, torch.export and make_fx: one custom op, which serves every op.

The graph allocates the outputs, and the custom op writes them, so that an in-place call is an
ordinary mutation that the compiler can leave in place. Dynamo runs imports for real, so the first
traced call registers the op.
"""

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import has_static_value

from ngramops import _op, _torch_prepared
from ngramops._arrays import (
    SEED_LIMIT,
    TORCH,
    Array,
    Stream,
    dtype_name,
    dtype_of,
    framework_of,
    shape_of,
)
from ngramops._op import Arguments, Op, batch_of
from ngramops._prepared import Prepared

_WORD = 2**32

_library = torch.library.Library("ngramops", "DEF")
_library.define(
    "run(Tensor(a!)[] writes, Tensor[] reads, str op, str kinds, int outputs,"
    " SymInt[] integers, float[] reals, str[] words) -> ()",
    tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
)


def _run(
    writes: list[Array],
    reads: list[Array],
    op: str,
    kinds: str,
    outputs: int,
    integers: list[int],
    reals: list[float],
    words: list[str],
) -> None:
    """Undoes `_Packed`, and runs the kernel. The last `outputs` values are its outputs."""
    read, integer = iter(reads).__next__, iter(integers).__next__
    real, word = iter(reals).__next__, iter(words).__next__
    values: list[Any] = []
    for kind in kinds:
        match kind:
            case "w":
                values.append(writes[integer()])
            case "r":
                values.append(read())
            case "i":
                values.append(integer() * _WORD + integer())
            case "f":
                values.append(real())
            case "F":
                values.append(read().item())
            case "s":
                values.append(word())
            case "p":
                values.append(_torch_prepared.by_serial_number(op, integer()))
            case "P":
                values.append(_torch_prepared.unpack(word(), read()))
            case _:
                values.append(None)
    split = len(values) - outputs
    _op.run(_op.OPS[op], TORCH, tuple(values[:split]), tuple(values[split:]), None)


_library.impl("run", _run, "CompositeExplicitAutograd")
torch.library.register_fake("ngramops::run", lambda *_, **__: None, lib=_library)


def _shape_of(array: Array) -> Any:
    return array.shape if isinstance(array, torch.Tensor) else framework_of(array).shape(array)


def _dtype_of(array: Array) -> str:
    is_tensor = isinstance(array, torch.Tensor)
    return dtype_name(array.dtype) if is_tensor else framework_of(array).dtype(array)


# The real ones read caches. Dynamo would guard on those, and recompile at each new entry.
torch.compiler.substitute_in_graph(shape_of)(_shape_of)
torch.compiler.substitute_in_graph(dtype_of)(_dtype_of)


class _Packed:
    """A call's values, sorted into the lists that a schema can hold, with a letter for each."""

    def __init__(self, op: Op, written: Arguments) -> None:
        self.title = op.title
        self.writes = [each for each in written if isinstance(each, torch.Tensor)]
        self.reads: list[Array] = []
        self.integers: list[int] = []
        self.reals: list[float] = []
        self.words: list[str] = []

    def add(self, value: Any) -> str:
        if value is None:
            return "-"
        if isinstance(value, torch.Tensor):
            return self._add_tensor(value)
        if isinstance(value, int | torch.SymInt):
            high = value // _WORD  # A seed may not fit the schema's signed 64 bits.
            self.integers += [high, value - high * _WORD]
            return "i"
        if isinstance(value, float | torch.SymFloat):
            if has_static_value(value):
                self.reals.append(value)
                return "f"
            # A float that varies is compiled in unless it only takes part in tensor arithmetic.
            self.reads.append(torch.ones((), dtype=torch.float64, device="cpu") * value)
            return "F"
        if isinstance(value, str):
            self.words.append(value)
            return "s"
        if isinstance(value, Prepared):
            return self._add_prepared(value)
        raise TypeError(
            f"{self.title}: compiled code must pass tensors and Python numbers, "
            f"got {type(value).__name__}"
        )

    def _add_prepared(self, prepared: Prepared) -> str:
        if torch.compiler.is_dynamo_compiling() and not _torch_prepared.is_exporting():
            self.integers.append(prepared._serial)
            return "p"
        self.words.append(_torch_prepared.digest_of(prepared._key))
        self.reads.append(_torch_prepared.bytes_of(prepared._key))
        return "P"

    def _add_tensor(self, tensor: Array) -> str:
        # By the time the kernel runs, the compiler has turned grad mode off.
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{self.title}: an argument requires grad, and the result would have none; "
                "detach it, or use torch.no_grad()"
            )
        for index, written in enumerate(self.writes):
            if tensor is written:
                self.integers.append(index)
                return "w"
        self.reads.append(tensor)
        return "r"


def is_traced(array: Array) -> bool:
    """A torch function mode need not be a tracer, and no tracer sees other frameworks' arrays."""
    return isinstance(array, torch.Tensor) and (
        torch.compiler.is_dynamo_compiling()
        or torch.jit.is_tracing()
        or get_proxy_mode() is not None
        or is_fake(array)
    )


def _with_seeds(op: Op, arguments: Arguments) -> Arguments:
    # Asking whether a number that varies is greedy would compile its value in.
    numbers = (int, float, torch.SymInt, torch.SymFloat)
    fixed = [() if isinstance(a, numbers) and not has_static_value(a) else a for a in arguments]
    if op.random is None or not op.random.lack_seed(tuple(fixed)):
        return arguments
    like = arguments[op.like]
    seeds = torch.randint(SEED_LIMIT, batch_of(arguments[op.random.rows]), device=like.device)
    return op.random.with_seeds(arguments, seeds)


def call(op: Op, arguments: Arguments, out: Any, stream: Stream, writes: Arguments) -> Any:
    if torch.jit.is_tracing():
        raise RuntimeError(f"{op.title}: torch.jit.trace cannot record this op; use torch.export")
    if stream is not None:
        raise ValueError(f"{op.title}: compiled code runs on torch's current stream; omit stream")
    arguments = _with_seeds(op, arguments)
    if out is None:
        like, described = arguments[op.like], op.describe(arguments)
        outputs = tuple([like.new_empty(shape, dtype=getattr(torch, t)) for shape, t in described])
    else:
        outputs = op.unpack(out)
    packed = _Packed(op, (*outputs, *writes))
    kinds = "".join([packed.add(value) for value in (*arguments, *outputs)])
    numbers = (packed.integers, packed.reals, packed.words)
    torch.ops.ngramops.run(packed.writes, packed.reads, op.name, kinds, len(outputs), *numbers)
    return op.pack(outputs)
