"""The devices that `python -m ngramops` runs on."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ngramops._arrays import Array


class Device(NamedTuple):
    name: str
    put: Callable[[Any], Array]
    """Copies a NumPy array to the device."""
    get: Callable[[Array], Any]
    """Copies any DLPack array from it."""
    wait: Callable[[], None]


CPU = Device("the CPU, with NumPy", np.array, lambda x: np.from_dlpack(x).copy(), lambda: None)


def find_gpu() -> Device | None:
    """The GPU, through torch or else CuPy, if one of them is installed with CUDA."""
    try:
        torch = importlib.import_module("torch")
        if torch.cuda.is_available():
            return Device(
                f"{torch.cuda.get_device_name()}, with torch {torch.__version__}",
                lambda x: torch.tensor(x, device="cuda"),
                lambda x: torch.from_dlpack(x).cpu().numpy(),
                torch.cuda.synchronize,
            )
    except ImportError:
        pass
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        return None
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return Device(
        f"{card}, with CuPy {cupy.__version__}",
        cupy.array,
        lambda x: cupy.from_dlpack(x).get(),
        cupy.cuda.runtime.deviceSynchronize,
    )
