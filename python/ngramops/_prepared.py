"""What hashes, tries and string sets share: an immutable native object, and pickles."""

import itertools
import secrets
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from ngramops._arrays import gpu_index

_serials = itertools.count(secrets.randbits(61))
"""From a random start, so that a graph from another process finds no object, not the wrong one."""

by_serial: "weakref.WeakValueDictionary[int, Prepared]" = weakref.WeakValueDictionary()
"""The living objects, for compiled graphs, which can hold only a number."""


class PickledAsArguments:
    """A pickle holds the constructor's arguments and a format version, and nothing else."""

    _PICKLE_VERSION = 1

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


class Prepared(PickledAsArguments):
    _serial_type: ClassVar[Callable[[int], int]] = int
    _handle: Any
    _serial: int
    _key: str
    """The serial number as text, which a tracer takes for a constant."""

    def _set_handle(self, handle: Any) -> None:
        if hasattr(self, "_handle"):
            raise AttributeError(f"a {type(self).__name__} is immutable")
        serial = next(_serials)
        self.__dict__.update(
            _handle=handle, _serial=Prepared._serial_type(serial), _key=str(serial)
        )
        by_serial[serial] = self

    def prepare(self, device: Any) -> None:
        """Starts the upload to a GPU now, rather than at first use. It does not wait.

        `device` is an index, a name such as "cuda:0", or a framework's device object; the CPU needs
        nothing.
        """
        index = gpu_index(f"{type(self).__name__}.prepare", device)
        if index is not None:
            self._handle.prepare(index)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __copy__(self) -> "Prepared":
        return self

    def __deepcopy__(self, memo: object) -> "Prepared":
        return self
