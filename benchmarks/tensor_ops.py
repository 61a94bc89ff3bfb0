"""The tensor ops, each beside its spelling in torch and in NumPy."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import ngramops
import numpy as np
import torch

from benchmarks.bench import Bench
from benchmarks.case import Case, Function, Inputs, Peer, Tensor, Trial
from benchmarks.checks import mapped, parts, same_as

ROWS, WIDTH = 8192, 6144
SCALE = 1 / 32
QKV = (4096, 1024, 1024)
NOT_IN_NUMPY = ("cast bfloat16", "cast float8_e4m3fn")

COPY_BYTES_PER_US = 2.95e6
FASTEST_PEER_US = {"add": 99.5, "mul_add": 69.8, "quantize": 52.3}
"""torch and nunchaku on an H100."""


class Spellings(NamedTuple):
    ngramops: Function
    torch: Function
    numpy: Function
    tolerance: float = 0
    """torch rounds after each step."""


def torch_quantize(x: Tensor) -> Tensor:
    return (x * (1 / SCALE)).round_().clamp_(-128, 127).to(torch.int8)


def numpy_quantize(x: Any) -> Any:
    return np.rint(x * (1 / SCALE)).clip(-128, 127).astype(np.int8)


def numpy_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def numpy_topk(x: Any, k: int) -> Any:
    ids = np.argpartition(x, -k)[:, -k:]
    ids = np.take_along_axis(ids, np.argsort(-np.take_along_axis(x, ids, -1)), -1)
    return np.take_along_axis(x, ids, -1), ids


def cast(dtype: str) -> Spellings:
    target = getattr(torch, dtype)
    return Spellings(
        partial(ngramops.cast, dtype=dtype), lambda x: x.to(target), lambda x: x.astype(dtype)
    )


def topk(k: int) -> Spellings:
    return Spellings(
        partial(ngramops.topk, k=k), partial(torch.topk, k=k), partial(numpy_topk, k=k)
    )


OPS = {
    "add": Spellings(ngramops.add, torch.add, np.add),
    "mul_add": Spellings(
        ngramops.mul_add, lambda x, a, b: torch.addcmul(b, x, a), lambda x, a, b: x * a + b, 0.02
    ),
    "quantize": Spellings(partial(ngramops.quantize, scale=SCALE), torch_quantize, numpy_quantize),
    "quantize gelu": Spellings(
        partial(ngramops.quantize, scale=SCALE, gelu=True),
        lambda x: torch_quantize(torch.nn.functional.gelu(x, approximate="tanh")),
        lambda x: numpy_quantize(numpy_gelu(x)),
        1,
    ),
    **{f"cast {name}": cast(name) for name in ("float32", "float16", "bfloat16", "float8_e4m3fn")},
    "split_mod": Spellings(
        partial(ngramops.split_mod, n=3),
        lambda x: [x[:, i::3].contiguous() for i in range(3)],
        lambda x: [x[:, i::3].copy() for i in range(3)],
    ),
    "split_qkv": Spellings(
        partial(ngramops.split_qkv, q_size=QKV[0], kv_size=QKV[1]),
        lambda x: [part.contiguous() for part in x.split(QKV, -1)],
        lambda x: [part.copy() for part in np.split(x, np.cumsum(QKV[:2]), -1)],
    ),
    "embedding": Spellings(ngramops.embedding, torch.embedding, partial(np.take, axis=0)),
    "argmax": Spellings(
        ngramops.argmax, partial(torch.argmax, dim=-1), partial(np.argmax, axis=-1)
    ),
    "topk 8": topk(8),
    "topk 50": topk(50),
}


def trial(bench: Bench, name: str, dtype: Any, shape: str) -> Trial:
    rows, width = map(int, shape.split("x"))
    rows, op = bench.size(rows, 3), OPS[name]
    normal = partial(bench.normal, dtype=dtype)
    weight = normal(16 * rows, width) if name == "embedding" else None

    def make() -> Inputs:
        if weight is not None:
            return weight, bench.integers(rows, high=len(weight))
        if name == "mul_add":
            return normal(rows, width), normal(width), normal(width)
        return tuple(normal(rows, width) for _ in range(2 if name == "add" else 1))

    inputs = bench.each_call(make)
    written = sum(part.nbytes for part in parts(op.ngramops(*inputs[0])))
    read = sum(part.nbytes for part in inputs[0]) if weight is None else written
    check = same_as(op.torch, op.tolerance)
    if name.startswith("topk"):  # torch leaves the order of ties open.
        check = same_as(partial(stable_topk, k=int(name.split()[1])))
    others = {"torch": Peer(op.torch)}
    if not bench.on_gpu and name not in NOT_IN_NUMPY:
        others["numpy"] = Peer(op.numpy, lambda *each: mapped(torch.Tensor.numpy, each))
    return Trial(op.ngramops, inputs, check, read + written, others)


def stable_topk(x: Tensor, k: int) -> Inputs:
    return tuple(part[:, :k] for part in x.sort(descending=True, stable=True))


def cases(bench: Bench) -> Iterator[Case]:
    def streamed(name: str, shape: str) -> Trial:
        made = trial(bench, name, torch.float16, shape)
        if name in FASTEST_PEER_US:
            return dataclasses.replace(made, must=1.03 * FASTEST_PEER_US[name])
        return dataclasses.replace(made, must=made.bytes / (0.85 * COPY_BYTES_PER_US))

    for name in OPS:
        if name not in ("cast float16", "argmax", "topk 8", "topk 50"):
            yield Case(name, [f"{ROWS}x{WIDTH}"], partial(streamed, name))
    yield Case("topk 8", ["16384x256"], partial(trial, bench, "topk 8", torch.float16), 14)
