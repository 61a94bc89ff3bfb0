"""Settings of the process, and of a block of code."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ngramops import _native

value_checks: ContextVar[bool | None] = ContextVar("ngramops.value_checks", default=None)


@contextmanager
def check_values(enabled: bool = True) -> Iterator[None]:
    """Turns the checks of indices inside arrays on or off, for this thread or task.

    With them on, a row, slot, position, count, start or end outside its table raises `IndexError`.
    With them off, that row is padding. By default they are on for CPU arrays and off for CUDA ones,
    where they synchronise; `NGRAMOPS_CHECK=1` or `0` changes that default.
    """
    token = value_checks.set(bool(enabled))
    try:
        yield
    finally:
        value_checks.reset(token)


def set_num_threads(count: int) -> None:
    """Sets how many threads, the caller's included, a CPU op may use: 1 to 1,024."""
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
