"""Encoding and decoding of images in memory. Colour is BGR, as in OpenCV."""

from __future__ import annotations

import io
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import MAX_PIXELS, check_size

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "PPM")
JPEG_FORMATS = ("JPEG", "MPO")
_END_OF_IMAGE = b"\xff\xd9"

# Pillow's warning threshold is above `MAX_PIXELS`, which `read_header` enforces.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_header(content: bytes) -> Any:
    """Return a Pillow image with the size and tags of `content`, without decoding its pixels.

    Raises:
        FrameError: The format is unsupported, or the image exceeds `MAX_PIXELS`.
    """
    try:
        header = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise FrameError(
            f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels: downsample it first"
        ) from error
    except (OSError, ValueError) as error:
        raise FrameError(
            "the data is not a complete JPEG, PNG, TIFF, BMP, WebP or PNM image: check its source"
        ) from error
    check_size(*header.size)
    return header


def is_tiff(content: bytes) -> bool:
    """Return whether `content` starts with a TIFF or BigTIFF signature."""
    return content.startswith(_TIFF_MAGIC)


def find_jpeg_end(content: bytes, header: Any) -> int:
    """Return the offset after the primary image's end marker, or 0 if there is none.

    `header` is from `read_header`, which stops at the start of the scan.
    """
    position = content.find(_END_OF_IMAGE, header.fp.tell())
    return 0 if position < 0 else position + len(_END_OF_IMAGE)


def load_tiff_tags(content: bytes, file: Any) -> Image.Exif:
    """Return the first directory's tags. `file` is the `tifffile.TiffFile` of `content`."""
    tags = Image.Exif()
    tags.bigtiff, tags.endian = file.is_bigtiff, file.byteorder
    tags.load_from_fp(io.BytesIO(content), file.pages[0].offset)
    return tags


def decode_image(content: bytes) -> Array:
    """Return H x W or H x W x 3 pixels, without alpha. EXIF orientation is not applied.

    Raises:
        FrameError: `content` is unsupported, truncated or damaged.
    """
    if is_tiff(content):
        # OpenCV decodes some TIFF layouts incorrectly, and returns uninitialized memory.
        from didh_ros.io.tiff import read_tiff

        return read_tiff(content).pages[0].pixels
    header = read_header(content)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    if header.mode != "LA":
        flags |= cv2.IMREAD_ANYCOLOR
    # libjpeg fills the rest of a truncated image with grey, and reports success.
    is_truncated = header.format in JPEG_FORMATS and not find_jpeg_end(content, header)
    pixels = None if is_truncated else cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise FrameError(f"the {header.format} data is truncated or damaged: check its source")
    return pixels


def encode_image(pixels: Array, suffix: str, jpeg_quality: int) -> Array:
    """Return `pixels` encoded in the format of `suffix`, as uint8. Raise FrameError on failure."""
    is_jpeg = suffix.lower() in (".jpg", ".jpeg")
    succeeded, content = cv2.imencode(
        suffix, pixels, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality] if is_jpeg else []
    )
    if not succeeded:
        raise FrameError(f"an image of shape {pixels.shape} cannot be written as {suffix}")
    return content.reshape(-1)
