"""What `NgramHash` and `TokenTrie` share: host data in, an immutable native object, pickles."""

import itertools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from ngramops._arrays import Array, gpu_index

_serials = itertools.count()

by_serial: "weakref.WeakValueDictionary[int, Prepared]" = weakref.WeakValueDictionary()
"""The living objects, for compiled graphs, which can hold only a number."""


class Prepared:
    _PICKLE_VERSION = 1
    _handle: Any
    _serial: int

    def _adopt(self, handle: Any) -> None:
        if hasattr(self, "_handle"):
            raise AttributeError(f"a {type(self).__name__} is immutable")
        self.__dict__.update(_handle=handle, _serial=next(_serials))
        by_serial[self._serial] = self

    def prepare(self, device: Any) -> None:
        """Uploads the object to a GPU now, rather than at first use.

        Call it before a CUDA graph captures the first use. `device` is an index, a name such as
        "cuda:0", or a framework's device object; the CPU needs nothing.
        """
        index = gpu_index(f"{type(self).__name__}.prepare", device)
        if index is not None:
            self._handle.prepare(index)

    def _arguments(self) -> dict[str, Any]:
        """What a pickle stores: the constructor's arguments."""
        raise NotImplementedError

    def _restore(self, arguments: dict[str, Any]) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {"version": self._PICKLE_VERSION, "arguments": self._arguments()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != self._PICKLE_VERSION:
            raise ValueError(
                f"{type(self).__name__}: this pickle has format version {state['version']}, and "
                f"this ngramops reads version {self._PICKLE_VERSION}; upgrade ngramops"
            )
        self._restore(state["arguments"])

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __copy__(self) -> "Prepared":
        return self

    def __deepcopy__(self, memo: object) -> "Prepared":
        return self


def host_array(op: str, name: str, array: Array) -> Any:
    """A NumPy view of any framework's array on the CPU."""
    if isinstance(array, np.ndarray):
        return array
    if array.__dlpack_device__()[0] not in (1, 3):  # DLPack's plain and pinned host memory.
        raise ValueError(f"{op}: {name} must be on the CPU, got an array on a GPU")
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{op}: {name} cannot be read as a NumPy array: {error}") from None


def as_lists(op: str, name: str, items: Any, depth: int = 1) -> Any:
    """Arrays and other iterables as lists, `depth` deep. Anything else is left to be refused."""
    if hasattr(items, "__dlpack__"):
        return host_array(op, name, items).tolist()
    if isinstance(items, Mapping):
        raise TypeError(f"{op}: {name} must be a sequence or an array, got {type(items).__name__}")
    if isinstance(items, np.generic):
        return items.item()
    if depth == 0 or isinstance(items, str | bytes) or not hasattr(items, "__iter__"):
        return items
    return [item if type(item) is int else as_lists(op, name, item, depth - 1) for item in items]
