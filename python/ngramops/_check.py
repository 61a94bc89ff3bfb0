"""`python -m ngramops check`: every op on the GPU against the CPU, bit for bit."""

import itertools
import os
import platform
from collections.abc import Iterator
from typing import Any

import numpy as np

import ngramops
from ngramops._check_calls import CALLS, Inputs
from ngramops._devices import CPU, Device

SHAPES = ((1, 151_936), (20, 50_257), (300, 4099))
"""The batch decides how many blocks share a row, and odd widths leave rows unaligned."""
DTYPES = ("float32", "float16", "bfloat16")


def _fetch(device: Device, result: Any) -> Iterator[Any]:
    if isinstance(result, list | tuple):
        for each in result:
            yield from _fetch(device, each)
    elif result is not None:
        is_bfloat16 = str(result.dtype).endswith("bfloat16")
        yield device.get(ngramops.cast(result, "float32") if is_bfloat16 else result)


def _difference(name: str, gpu: Device, on_gpu: Inputs, on_cpu: Inputs) -> str | None:
    wanted = list(_fetch(CPU, CALLS[name](on_cpu)))
    try:
        found = list(_fetch(gpu, CALLS[name](on_gpu)))
        ngramops.raise_pending_errors()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    for index, (got, right) in enumerate(zip(found, wanted, strict=True)):
        bits = f"u{right.itemsize}"
        if len(places := np.argwhere(got.view(bits) != right.view(bits))):
            at = tuple(places[0].tolist())
            return (
                f"result {index} differs in {len(places)} of {right.size} elements; "
                f"at {at} it is {got[at]}, and on the CPU {right[at]}"
            )
    return None


def check(gpu: Device) -> bool:
    """Prints a report, and returns whether every result was the same."""
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("NGRAMOPS_")]
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}"
    print(f"GPU: {gpu.name}.\n{platform.platform()}, {versions}.", *settings)
    failed: set[str] = set()
    for (batch, vocab), dtype in itertools.product(SHAPES, DTYPES):
        print(f"{batch} x {vocab}, {dtype}", flush=True)
        on_gpu, on_cpu = (Inputs(device, batch, vocab, dtype) for device in (gpu, CPU))
        for name in CALLS:
            if problem := _difference(name, gpu, on_gpu, on_cpu):
                failed.add(name)
                print(f"  FAILED {name}: {problem}", flush=True)
    print(f"{len(CALLS) - len(failed)} of {len(CALLS)} ops gave the results of the CPU.")
    return not failed
