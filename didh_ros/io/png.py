"""PNG's ancillary chunks, most of which neither OpenCV nor Pillow preserves."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable

from PIL import PngImagePlugin

Chunk = tuple[bytes, bytes]
"""A chunk's type and payload."""

XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33
_DECODED_TYPES = (b"tRNS", b"iCCP", b"eXIf", b"acTL", b"fcTL", b"fdAT")
_COLOUR_TYPES = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_TEXT_TYPES = (b"tEXt", b"zTXt", b"iTXt")


def read_ancillary_chunks(content: bytes) -> list[Chunk]:
    """Return the ancillary chunks of the PNG file `content`, except animation frame data."""
    chunks, position = [], _SIGNATURE_BYTES
    while position + 8 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, position)
        if chunk_type == b"IEND":
            break
        if chunk_type[:1].islower() and chunk_type != b"fdAT":
            chunks.append((chunk_type, content[position + 8 : position + 8 + length]))
        position += length + 12
    return chunks


def is_decoded(chunk_type: bytes, payload: bytes) -> bool:
    """Return whether the chunk maps to a format-independent field of `ImageFile`."""
    return chunk_type in _DECODED_TYPES or payload.startswith(XMP_KEYWORD)


def is_copyable(chunk_type: bytes, payload: bytes) -> bool:
    """Return whether the chunk must be copied verbatim, and stays valid when pixels change."""
    is_safe_to_copy = chunk_type[3:].islower()  # The PNG specification's property bit.
    return (is_safe_to_copy or chunk_type in _COLOUR_TYPES) and not is_decoded(chunk_type, payload)


def describe_chunk(chunk_type: bytes, payload: bytes) -> str:
    """Return the chunk's name for a warning, with the keyword of a text chunk."""
    keyword = b" " + payload[:80].partition(b"\0")[0] if chunk_type in _TEXT_TYPES else b""
    return f"PNG chunk {(chunk_type + keyword).decode('latin-1')!r}"


def insert_chunks(content: bytes, chunks: Iterable[Chunk]) -> bytes:
    """Return the PNG file `content` with `chunks` inserted after its header."""
    encoded = io.BytesIO()
    for chunk in chunks:
        PngImagePlugin.putchunk(encoded, *chunk)
    return content[:_HEADER_BYTES] + encoded.getvalue() + content[_HEADER_BYTES:]
