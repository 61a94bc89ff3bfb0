"""A set of token phrases, prepared for the phrase ops."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ngramops import _native
from ngramops._arrays import Array, as_lists, host_array
from ngramops._prepared import Prepared

_STORED_TYPES = {"tokens": "<i4", "offsets": "<i8", "values": "<f4", "groups": "<i4"}


class TokenTrie(Prepared):
    """Phrases of token ids: lists, or the rows of a 2-D array on the CPU.

    A phrase ends at its first -1. Empty phrases are skipped. Duplicates count once, with the first
    one's index and the last one's value. `values[i]` is what `bias_phrases` adds for phrase `i`,
    and `groups[i]` is its group (default 0), so that each request can bring its own list.

    The only limit is 2^31 nodes. The object is immutable, picklable and safe to share between
    threads.
    """

    def __init__(
        self,
        phrases: Iterable[Iterable[int]] | Array,
        *,
        values: Iterable[float] | Array | None = None,
        groups: Iterable[int] | Array | None = None,
    ) -> None:
        tokens, offsets = _flatten(phrases)
        if values is not None:
            if hasattr(values, "tolist") and not isinstance(values, np.ndarray):
                values = values.tolist()  # NumPy cannot take bfloat16, or a tensor with a gradient.
            values = _numbers("values", values, "iuf").astype(np.float32)
        if groups is not None:
            groups = _int32("groups", _numbers("groups", groups, "iu"))
        self._set_handle(_native.TokenTrie.build(tokens, offsets, values, groups))

    @property
    def num_phrases(self) -> int:
        """Distinct and not empty."""
        return int(self._handle.num_phrases)

    @property
    def num_nodes(self) -> int:
        return int(self._handle.num_nodes)

    @property
    def nbytes(self) -> int:
        """The memory that it takes on the host, and again on each GPU that uses it."""
        return int(self._handle.nbytes)

    def __repr__(self) -> str:
        return f"<TokenTrie of {self.num_phrases} phrases>"

    def _arguments(self) -> dict[str, Any]:
        """As little-endian bytes. Phrase `i` is `tokens[offsets[i] : offsets[i + 1]]`."""
        return dict(zip(_STORED_TYPES, self._handle.arguments(), strict=True))

    def _restore(self, arguments: dict[str, Any]) -> None:
        self._set_handle(_native.TokenTrie.build(*_arrays(arguments).values()))


def _arrays(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: None if stored[name] is None else np.frombuffer(stored[name], dtype)
        for name, dtype in _STORED_TYPES.items()
    }


def phrase_arrays(trie: TokenTrie) -> dict[str, Any]:
    """What a pickle stores, as NumPy arrays."""
    return _arrays(trie._arguments())


def _flatten(phrases: Any) -> tuple[Any, Any]:
    """All the tokens, and where each phrase starts."""
    if hasattr(phrases, "__dlpack__"):
        table = _numbers("phrases", phrases, "iu", ndim=2)
        count, length = table.shape
        return _int32("phrases", table).ravel(), np.arange(count + 1, dtype=np.int64) * length
    if isinstance(phrases, str) or not hasattr(phrases, "__iter__"):
        raise TypeError(f"TokenTrie: phrases must be lists of ids, got {type(phrases).__name__}")
    rows = [row if type(row) is list else as_lists("TokenTrie", "phrases", row) for row in phrases]
    for i, row in enumerate(rows):
        if not isinstance(row, list):
            raise TypeError(
                f"TokenTrie: phrases[{i}] must be a list of ids, got {type(row).__name__}"
            )
    tokens = _numbers("each phrase", itertools.chain.from_iterable(rows), "iu")
    return _int32("phrases", tokens), np.cumsum([0, *map(len, rows)], dtype=np.int64)


def _numbers(name: str, given: Any, kinds: str, ndim: int = 1) -> Any:
    """A NumPy array of one of the dtype kinds."""
    if hasattr(given, "__dlpack__"):
        array = host_array("TokenTrie", name, given)
    else:
        items = as_lists("TokenTrie", name, given)
        if not isinstance(items, list):
            raise TypeError(
                f"TokenTrie: {name} must be a list or an array, got {type(given).__name__}"
            )
        try:
            array = np.array(items)
        except ValueError:
            raise ValueError(f"TokenTrie: {name} must hold numbers, got nested lists") from None
        if array.dtype.kind not in kinds and array.ndim == 1 and all(type(i) is int for i in items):
            array = np.array(items, dtype=object)  # Past 64 bits, for `_int32` to refuse.
            kinds += "O"
    if array.size > 0 and array.dtype.kind not in kinds:
        wanted = "numbers" if "f" in kinds else "integers"
        raise TypeError(f"TokenTrie: {name} must hold {wanted}, got {array.dtype}")
    if array.ndim != ndim:
        raise ValueError(f"TokenTrie: {name} must be {ndim}-D, got shape {list(array.shape)}")
    return array


def _int32(name: str, array: Any) -> Any:
    for extreme in (array.min(), array.max()) if array.size > 0 else ():
        if not -(2**31) <= int(extreme) < 2**31:
            raise ValueError(f"TokenTrie: {name} must hold ids from 0 to 2^31 - 1, got {extreme}")
    return np.ascontiguousarray(array, np.int32)
