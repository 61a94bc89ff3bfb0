"""What a benchmark is made of. A case is one line of the table, with one trial for each size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Inputs: TypeAlias = tuple[Any, ...]
Function: TypeAlias = Callable[..., Any]

Limit: TypeAlias = float | Callable[[Mapping[str, float]], float | None] | None
"""A figure in the case's unit, or a function that makes one from the peers' times."""


@dataclass(frozen=True)
class Peer:
    """Another library's way to do a trial's work."""

    run: Function
    convert: Callable[..., Inputs] = lambda *inputs: inputs
    """Puts a call's inputs into the form that the peer wants, before the clock starts."""
    capturable: bool = True


@dataclass(frozen=True)
class Trial:
    run: Function
    inputs: Sequence[Inputs]
    """The arguments of each call."""
    check: Callable[[Function, Inputs], None]
    """Given `run` and one call's inputs, raises if the result is wrong."""
    bytes: int = 0
    """What one call must read and write."""
    peers: Mapping[str, Peer] = field(default_factory=dict)
    must: Limit = None
    """For a limit that only the trial knows. It overrides the case's."""


@dataclass(frozen=True)
class Case:
    name: str
    sizes: Sequence[Any]
    build: Callable[[Any], Trial | float]
    """Sets one size up. A number is a finished figure, which is not timed."""
    must: Sequence[Limit] | Limit = None
    """One for each size, or one for all."""
    goal: Sequence[Limit] | Limit = None
    unit: str = "us"
    host_time: bool = False
    """Time the Python call, not the kernel."""


def times(factor: float, *peers: str) -> Limit:
    """`factor` times the fastest of those peers, if they all ran."""

    def limit(measured: Mapping[str, float]) -> float | None:
        if any(peer not in measured for peer in peers):
            return None
        return factor * min(measured[peer] for peer in peers)

    return limit
