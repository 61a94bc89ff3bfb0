"""The text of tokens, and sets of strings to find in it."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from ngramops import _native
from ngramops._arrays import Array, as_lists
from ngramops._prepared import Prepared
from ngramops._tokenizers import pieces_of


def as_bytes(op: str, name: str, items: Any) -> tuple[bytes, ...]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{op}: {name} must be a list of str or bytes, got {type(items).__name__}")
    encoded = []
    for i, item in enumerate(items):
        if not isinstance(item, str | bytes | bytearray):
            raise TypeError(f"{op}: {name}[{i}] must be str or bytes, got {type(item).__name__}")
        try:
            encoded.append(item.encode() if isinstance(item, str) else bytes(item))
        except UnicodeEncodeError as error:
            raise ValueError(f"{op}: {name}[{i}] cannot be UTF-8: {error.reason}") from None
    return tuple(encoded)


class Vocabulary(Prepared):
    """The bytes of each token id, read back as `vocabulary[token]`.

    `pieces` has one `bytes` for each id, and `b""` for a token that has no text. There may be 2**22
    of them, of 2**28 bytes together. The object is immutable, picklable and safe to share between
    threads.
    """

    _pieces: tuple[bytes, ...]

    def __init__(self, pieces: Iterable[bytes]) -> None:
        if isinstance(pieces, Mapping | Set):
            raise TypeError(
                f"Vocabulary: pieces must be in order of id, got a {type(pieces).__name__}; for a "
                "tokenizer, use Vocabulary.from_tokenizer"
            )
        pieces = as_bytes("Vocabulary", "pieces", pieces)
        self._set_handle(_native.Vocabulary.build(pieces))
        self.__dict__["_pieces"] = pieces

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> "Vocabulary":
        """From a `tokenizer` of transformers or tokenizers: byte-level BPE, or SentencePiece.

        Special tokens have no text. A SentencePiece decoder drops the first space of a whole text,
        which a piece keeps. Any other kind of decoder is refused.
        """
        return cls(pieces_of(tokenizer))

    def __len__(self) -> int:
        return len(self._pieces)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._pieces)

    def __getitem__(self, token: int) -> bytes:
        """As in the ops, an id outside the vocabulary has no text. So -1 has none."""
        token = operator.index(token)
        return self._pieces[token] if 0 <= token < len(self._pieces) else b""

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens>"

    def _arguments(self) -> dict[str, Any]:
        return {"pieces": self._pieces}

    def _restore(self, arguments: dict[str, Any]) -> None:
        Vocabulary.__init__(self, **arguments)


def handle_of(op: str, vocabulary: Any) -> Any:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"{op}: vocabulary must be a Vocabulary, got {type(vocabulary).__name__}; use "
            "Vocabulary.from_tokenizer"
        )
    return vocabulary._handle


class StringSet(Prepared):
    """`strings`, each a `str` or `bytes`, prepared for the text of a `vocabulary`.

    They are plain text, never patterns, and match as UTF-8 bytes. `groups[i]` is the group of
    string `i` (default 0), so that each request can bring its own list. Duplicates in a group count
    once, with the first one's index.

    A string has 1 to 16,384 bytes, and all of them 2**24 together. The object is immutable,
    picklable and safe to share between threads.
    """

    _given: dict[str, Any]

    def __init__(
        self,
        vocabulary: Vocabulary,
        strings: Iterable[str | bytes],
        *,
        groups: Iterable[int] | Array | None = None,
    ) -> None:
        tables = handle_of("StringSet", vocabulary)
        strings = as_bytes("StringSet", "strings", strings)
        if groups is not None:
            groups = as_lists("StringSet", "groups", groups)
            if type(groups) is not list or any(type(group) is not int for group in groups):
                raise TypeError("StringSet: groups must be a list or an array of integers")
            if any(not 0 <= group < 2**31 for group in groups):
                raise ValueError("StringSet: groups must be from 0 to 2^31 - 1")
        self._set_handle(_native.StringSet.build(tables, strings, groups))
        self.__dict__["_given"] = {"vocabulary": vocabulary, "strings": strings, "groups": groups}

    @property
    def nbytes(self) -> int:
        """The memory that it takes on the host and on each GPU, besides its vocabulary's."""
        return int(self._handle.nbytes)

    def __repr__(self) -> str:
        return f"<StringSet of {len(self._given['strings'])} strings>"

    def _arguments(self) -> dict[str, Any]:
        return self._given

    def _restore(self, arguments: dict[str, Any]) -> None:
        StringSet.__init__(self, **arguments)
