"""Settings of the process, and of a block of code."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ngramops import _native

value_checks: ContextVar[bool | None] = ContextVar("ngramops.value_checks", default=None)


@contextmanager
def check_values(enabled: bool = True) -> Iterator[None]:
    """Sets what a bad value inside an array does, for this thread or task.

    A bad value is an index outside its table (`IndexError`) or a parameter outside its range
    (`ValueError`). By default the CPU raises before it writes. A CUDA kernel gives that row NaN and
    token -1, and the next call on its GPU raises, as does `raise_pending_errors`.

    With `enabled=True`, CUDA too raises before it writes, which waits for the stream. With `False`
    nothing raises: a bad index makes its row padding, and a bad parameter is clamped.
    `NGRAMOPS_CHECK=1` or `0` sets the same for a whole process.
    """
    token = value_checks.set(bool(enabled))
    try:
        yield
    finally:
        value_checks.reset(token)


def raise_pending_errors() -> None:
    """Waits for each GPU that ngramops has used, and raises the first bad value found there.

    The `IndexError` or `ValueError` names the op at fault. Each is raised once: here, or by the
    next op on that GPU.
    """
    _native.raise_pending_errors()


def set_num_threads(count: int) -> None:
    """Sets how many threads, the caller's included, a CPU op may use: a `count` of 1 to 1,024."""
    _native.set_num_threads((count,))


def get_num_threads() -> int:
    """By default the usable cores, or `NGRAMOPS_NUM_THREADS`."""
    return _native.get_num_threads()


class Backends(NamedTuple):
    simd: str
    """The CPU's vector instructions in use: "baseline", "avx2" or "avx512"."""
    cuda: bool
    """Whether this build holds the CUDA kernels."""
    gpus: int
    """How many GPUs they can use."""


def backends() -> Backends:
    """What this build can run on this machine."""
    return Backends(_native.simd_level(), _native.built_with_cuda(), _native.cuda_device_count())
