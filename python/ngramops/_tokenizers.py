"""Each token's bytes, from the decoder that a Hugging Face tokenizer describes itself as having."""

import json
import re
from collections.abc import Callable
from typing import Any

_OP = "Vocabulary.from_tokenizer"
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")

# Byte-level BPE writes a byte that prints as itself, and the others as characters from 256 on.
_PRINTING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTING} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(_PRINTING)))
}


def _byte_level(token: str) -> bytes:
    """An added token may hold other characters, and the decoder then takes it as plain text."""
    return (
        bytes(map(_BYTE_OF.__getitem__, token)) if set(token) <= _BYTE_OF.keys() else token.encode()
    )


def _reader(decoder: dict[str, Any] | None) -> Callable[[str], bytes]:
    steps = decoder.get("decoders", [decoder]) if decoder else []
    kinds = [step["type"] for step in steps]
    if kinds == ["ByteLevel"]:
        return _byte_level
    # After Fuse there is one piece of text, so Strip touches only its ends.
    kinds_of_pieces = kinds[:-1] if kinds[-2:] == ["Fuse", "Strip"] else kinds
    replacements = [
        (step["replacement"], " ")
        if step["type"] == "Metaspace"
        else (step["pattern"].get("String"), step["content"])
        for step in steps
        if step["type"] in ("Metaspace", "Replace")
    ]
    known = {"Metaspace", "Replace", "ByteFallback", "Fuse"}
    if not kinds or set(kinds_of_pieces) - known or any(old is None for old, _ in replacements):
        raise ValueError(
            f"{_OP}: with the decoder {' + '.join(kinds) or None}, a token's text depends on its "
            "neighbours. Only byte-level BPE and SentencePiece give each token its own bytes"
        )

    def read(token: str) -> bytes:
        if "ByteFallback" in kinds and (byte := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(byte[1])
        for old, new in replacements:
            token = token.replace(old, new)
        return token.encode()

    return read


def pieces_of(tokenizer: Any) -> list[bytes]:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise TypeError(
            f"{_OP}: tokenizer must come from the tokenizers library, or have a backend_tokenizer, "
            f"got {type(tokenizer).__name__}; pass each token's bytes to Vocabulary"
        )
    read = _reader(json.loads(backend.to_str())["decoder"])
    special = {i for i, added in backend.get_added_tokens_decoder().items() if added.special}
    special |= set(getattr(tokenizer, "all_special_ids", ()))
    ids = range(max(backend.get_vocab().values(), default=-1) + 1)
    return [b"" if i in special else read(backend.id_to_token(i) or "") for i in ids]
