"""How a torch graph holds a prepared object, such as a `TokenTrie`.

Compiled code reads the serial number of a living object at each call. Any other graph may outlive
the object, or the process, so it carries the object's pickle as a constant tensor.
"""

import hashlib
import io
import pickle
import weakref
from typing import Any

import torch
from torch.fx.experimental.sym_node import DynamicInt

from ngramops._arrays import Array
from ngramops._hash import NgramHash
from ngramops._prepared import Prepared, by_serial
from ngramops._text import StringSet, Vocabulary
from ngramops._trie import TokenTrie

# Dynamo would otherwise compile in the number of an object that a module holds, and so compile each
# instance of the module anew.
Prepared._serial_type = DynamicInt
for _prepared in list(by_serial.values()):
    _prepared.__dict__["_serial"] = DynamicInt(_prepared._serial)

_pickles: "weakref.WeakKeyDictionary[Prepared, tuple[str, Array]]" = weakref.WeakKeyDictionary()
_unpacked: "weakref.WeakValueDictionary[str, Prepared]" = weakref.WeakValueDictionary()


def by_serial_number(op: str, serial: int) -> Prepared:
    if (prepared := by_serial.get(serial)) is None:
        raise RuntimeError(
            f"{op}: this graph names a trie, hash or string set that no longer exists; make it "
            "again, with torch.export if it must outlive that object"
        )
    return prepared


def _pickle_of(key: str) -> tuple[str, Array]:
    prepared = by_serial[int(key)]
    if prepared not in _pickles:
        data = bytearray(pickle.dumps(prepared, protocol=4))
        tensor = torch.frombuffer(data, dtype=torch.uint8)
        _pickles[prepared] = hashlib.sha256(data).hexdigest(), tensor
    return _pickles[prepared]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """Asked outside the trace, because inside it torch 2.11 always says yes."""
    return bool(torch.compiler.is_exporting())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def digest_of(key: str) -> str:
    return _pickle_of(key)[0]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def bytes_of(key: str) -> Array:
    return _pickle_of(key)[1]


class _Unpickler(pickle.Unpickler):
    """A saved program is data, so its constants may name no other class."""

    def find_class(self, module: str, name: str) -> Any:
        return {each.__name__: each for each in (NgramHash, StringSet, TokenTrie, Vocabulary)}[name]


def unpack(digest: str, data: Array) -> Prepared:
    """Builds the object once. It lives as long as the graph's constant does."""
    if (prepared := _unpacked.get(digest)) is None:
        prepared = _unpacked[digest] = _Unpickler(io.BytesIO(data.cpu().numpy())).load()
    data._ngramops_prepared = prepared
    return prepared
