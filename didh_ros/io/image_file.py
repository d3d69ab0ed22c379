"""The decoded contents of an image file."""

from __future__ import annotations

from dataclasses import dataclass

from didh_ros.imaging.arrays import Array


@dataclass(frozen=True)
class Page:
    """One page of a TIFF, one frame of an animation, or the only image in a file."""

    pixels: Array
    """Grey or BGR; uint8, uint16 or float32."""
    alpha: Array | None = None
    """H x W, in the dtype of `pixels`, which are not premultiplied."""
    bits: int | None = None
    """The number of significant bits in uint16 samples, if the file declares it."""
    duration_ms: float = 0.0
    """The display duration in an animation."""


@dataclass(frozen=True)
class ImageFile:
    """An image file's pages and metadata."""

    pages: list[Page]
    exif: bytes = b""
    colour_profile: bytes = b""
    xmp: bytes = b""
    is_lossy: bool = False
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """The (type, payload) of each ancillary chunk that a PNG output copies verbatim."""
