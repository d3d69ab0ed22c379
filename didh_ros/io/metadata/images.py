"""Comparison of an image file's metadata with that of its re-encoded copy."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tifffile
from PIL import ExifTags, Image

from didh_ros.io import codec, png

_XMP_TAG, _PROFILE_TAG, _X_RESOLUTION_TAG, _DESCRIPTION_TAG = 700, 34675, 282, 270
_SHARED_NAME_BY_TAG = {_XMP_TAG: "XMP", _PROFILE_TAG: "colour profile"}
_EXIF_IFD, _GPS_IFD = 0x8769, 0x8825
# TIFF tags that describe the storage of the pixels, or that are offsets of other directories.
_STRUCTURAL_TAGS = frozenset(
    {*range(254, 260), 262, 266, 273, 274, *range(277, 282), 283, 284, 296, 297, 305, 317, 320}
    | {*range(322, 326), 332, 338, 339, 347, *range(529, 533), _EXIF_IFD, _GPS_IFD, 40965}
)
_PLACEHOLDER_RESOLUTIONS = (0, 1, 72)
# These are compared under format-independent names, or describe the encoding.
_DECODED_JPEG_SEGMENTS = ("JFIF", "Adobe", "Exif", "ICC_PROFILE", "http://ns.adobe.com/xap/1.0/")


def list_lost_metadata(source: Path, destination: Path) -> list[str]:
    """Describe each tag, segment, chunk and appended payload that only `source` has."""
    contents = set(_iter_contents(source))
    return sorted(contents - set(_iter_contents(destination))) if contents else []


def _iter_contents(path: Path) -> Iterator[str]:
    if path.suffix.lower() == ".npy":
        return
    content = path.read_bytes()
    if codec.is_tiff(content):
        yield from _iter_tiff_contents(content)
        return
    header = codec.read_header(content)
    if header.info.get("icc_profile"):
        yield _SHARED_NAME_BY_TAG[_PROFILE_TAG]
    if header.info.get("xmp"):
        yield _SHARED_NAME_BY_TAG[_XMP_TAG]
    exif_bytes = header.info.get("exif")
    if header.format == "PNG":
        chunks = png.read_ancillary_chunks(content)
        exif_bytes = dict(chunks).get(b"eXIf", exif_bytes)
        yield from (png.describe_chunk(*chunk) for chunk in chunks if not png.is_decoded(*chunk))
    elif header.format in codec.JPEG_FORMATS:
        yield from _iter_jpeg_contents(content, header)
    with suppress(SyntaxError, struct.error):  # Malformed EXIF has no tags to compare.
        exif = Image.Exif()
        exif.load(exif_bytes or b"")
        yield from _iter_exif_contents(exif)


def _iter_tiff_contents(content: bytes) -> Iterator[str]:
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        exif = codec.load_tiff_tags(content, file)
        if file.is_shaped:  # tifffile's description only repeats the array shape.
            exif.pop(_DESCRIPTION_TAG, None)
        yield from _iter_exif_contents(exif)


def _iter_exif_contents(exif: Image.Exif) -> Iterator[str]:
    for number in {*exif, *exif.get_ifd(_EXIF_IFD)} - _STRUCTURAL_TAGS:
        if number != _X_RESOLUTION_TAG or exif.get(number) not in _PLACEHOLDER_RESOLUTIONS:
            name = tifffile.TIFF.TAGS.get(number) or ExifTags.TAGS.get(number, "private")
            yield _SHARED_NAME_BY_TAG.get(number, f"tag {number} ({name})")
    if exif.get_ifd(_GPS_IFD):
        yield "GPS tags"


def _iter_jpeg_contents(content: bytes, header: Any) -> Iterator[str]:
    for marker, payload in header.applist:
        identifier = re.split(rb"[^ -~]", payload[:40])[0].decode()
        if marker == "COM":
            yield "JPEG comment"
        elif identifier not in _DECODED_JPEG_SEGMENTS:
            yield f"JPEG {marker} segment {identifier!r}"
    if trailer := content[codec.find_jpeg_end(content, header) :].strip(b"\0\xff"):
        yield f"{len(trailer)} appended bytes (such as a gain map, preview or motion photo)"
