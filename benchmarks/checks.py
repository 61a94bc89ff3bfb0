"""Ways to check a trial's result. Each works on copies, since many ops write to their inputs."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from benchmarks.case import Function, Inputs, Tensor

Check: TypeAlias = Callable[[Function, Inputs], None]


class WrongResult(Exception):
    pass


def mapped(function: Function, values: Inputs) -> Inputs:
    return tuple(function(value) if torch.is_tensor(value) else value for value in values)


def parts(result: Any) -> Inputs:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def compare(got: Any, wanted: Any, tolerance: float = 0) -> None:
    for ours, theirs in zip(parts(got), parts(wanted), strict=True):
        if ours.shape != theirs.shape:
            raise WrongResult(f"shape {list(ours.shape)}, not {list(theirs.shape)}")
        theirs = theirs.to(ours.device)
        if ours.element_size() == 1:
            ours, theirs = ours.float(), theirs.float()
        wrong = ours != theirs
        if tolerance:
            wrong &= ~((ours - theirs).abs() <= tolerance)
        if count := int(wrong.sum()):
            raise WrongResult(f"{count} of {ours.numel()} values differ")


def same_as(oracle: Function, tolerance: float = 0) -> Check:
    """The whole result must be the oracle's."""

    def check(run: Function, inputs: Inputs) -> None:
        compare(run(*mapped(torch.clone, inputs)), oracle(*mapped(torch.clone, inputs)), tolerance)

    return check


def same_on_cpu(oracle: Function | None = None, tolerance: float = 0) -> Check:
    """The first, middle and last rows must be what the op, or the oracle, gives on the CPU."""

    def check(run: Function, inputs: Inputs) -> None:
        batch = len(inputs[0])
        rows = sorted({0, batch // 2, batch - 1})

        def pick(tensor: Tensor) -> Tensor:
            return torch.stack([tensor[row] for row in rows]).cpu()

        wanted = (oracle or run)(*mapped(pick, inputs))
        compare(mapped(pick, parts(run(*mapped(torch.clone, inputs)))), wanted, tolerance)

    return check
