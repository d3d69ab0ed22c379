"""Writing image files, with the metadata that their format supports."""

from __future__ import annotations

import io
import logging
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from didh_ros.imaging.arrays import Array
from didh_ros.io import codec, png
from didh_ros.io.image_file import ImageFile, Page
from didh_ros.io.images import IMAGE_SUFFIXES, get_float_white_level, is_image
from didh_ros.io.tiff import write_tiff
from didh_ros.system.files import write_atomically

_FEATURES_BY_SUFFIX: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((".jpg", ".jpeg", ".bmp"), ()),
    ".png": ("alpha", "16 bits", "multiple pages"),
    **dict.fromkeys((".tif", ".tiff"), ("alpha", "16 bits", "floats", "multiple pages")),
    ".webp": ("alpha", "multiple pages"),
    **dict.fromkeys((".pgm", ".ppm", ".pnm"), ("16 bits",)),
    ".npy": ("alpha", "16 bits", "floats"),
}
_EXIF_PREFIX = b"Exif\0\0"
_log = logging.getLogger("didh_ros")


def check_suffix(path: Path) -> None:
    """Raise ValueError unless `path` has the suffix of a supported image format."""
    if not is_image(path):
        raise ValueError(f"{path} must end in one of {', '.join(IMAGE_SUFFIXES)}")


def supports_16_bits(path: Path) -> bool:
    """Return whether the format of the image file `path` stores 16-bit samples."""
    return "16 bits" in _FEATURES_BY_SUFFIX[path.suffix.lower()]


def write_image(path: Path, pixels: Array) -> None:
    """Write H x W grey or H x W x 3 BGR `pixels` to `path` atomically."""
    write_image_file(path, ImageFile([Page(pixels)]))


def write_image_file(path: Path, image_file: ImageFile, jpeg_quality: int = 90) -> None:
    """Write `image_file` atomically, in the format of the suffix of `path`.

    Alpha, precision and pages that the format cannot store are dropped with a warning. Unsupported
    metadata is dropped silently: `io.metadata.images` detects that.

    Raises:
        ValueError: The suffix is unsupported.
    """
    check_suffix(path)
    suffix = path.suffix.lower()
    image_file = _adapt_to_format(image_file, path)
    with write_atomically(path) as temporary_path:
        if suffix in (".tif", ".tiff"):
            write_tiff(temporary_path, image_file)
        elif suffix == ".npy":
            with temporary_path.open("wb") as file:
                np.save(file, _to_rgb(image_file.pages[0]))
        elif suffix == ".png":
            temporary_path.write_bytes(_encode_png(image_file))
        elif suffix == ".webp":
            options = {"lossless": True, "exact": True, **_get_pillow_tags(image_file)}
            temporary_path.write_bytes(_encode_with_pillow(image_file.pages, "WEBP", options))
        elif suffix in (".jpg", ".jpeg"):
            options = {"quality": jpeg_quality, **_get_pillow_tags(image_file)}
            temporary_path.write_bytes(_encode_with_pillow(image_file.pages, "JPEG", options))
        else:
            format_suffix = suffix if suffix == ".bmp" else ".pnm"
            content = codec.encode_image(image_file.pages[0].pixels, format_suffix, 0)
            temporary_path.write_bytes(content.tobytes())


def _adapt_to_format(image_file: ImageFile, path: Path) -> ImageFile:
    supported, pages = set(_FEATURES_BY_SUFFIX[path.suffix.lower()]), image_file.pages
    is_uniform = len({(page.pixels.shape, page.pixels.dtype.name) for page in pages}) == 1
    if "floats" not in supported and not (is_uniform and pages[0].pixels.dtype == np.uint8):
        supported.discard("multiple pages")  # Animation frames are uint8, and of one size.
    features = {
        "alpha": any(page.alpha is not None for page in pages),
        "16 bits": any(page.pixels.dtype == np.uint16 for page in pages),
        "floats": any(page.pixels.dtype.kind == "f" for page in pages),
        "multiple pages": len(pages) > 1,
    }
    if lost := [name for name, present in features.items() if present and name not in supported]:
        _log.warning("%s cannot store the image's %s: TIFF can", path, ", ".join(lost))

    def convert_layer(layer: Array) -> Array:
        if layer.dtype.kind == "f" and "floats" not in supported:
            layer = np.rint(layer / get_float_white_level(layer) * 65535).astype(np.uint16)
        if layer.dtype == np.uint16 and "16 bits" not in supported:
            return cv2.convertScaleAbs(layer, alpha=1 / 257)
        return layer

    pages = [
        replace(
            page,
            pixels=convert_layer(page.pixels),
            alpha=convert_layer(page.alpha)
            if page.alpha is not None and "alpha" in supported
            else None,
        )
        for page in pages[: None if "multiple pages" in supported else 1]
    ]
    return replace(image_file, pages=pages)


def _to_rgb(page: Page) -> Array:
    pixels = page.pixels if page.pixels.ndim == 2 else cv2.cvtColor(page.pixels, cv2.COLOR_BGR2RGB)
    return pixels if page.alpha is None else np.dstack([pixels, page.alpha])


def _get_pillow_tags(image_file: ImageFile) -> dict[str, Any]:
    exif = image_file.exif and _EXIF_PREFIX + image_file.exif.removeprefix(_EXIF_PREFIX)
    tags = {"exif": exif, "icc_profile": image_file.colour_profile, "xmp": image_file.xmp}
    return {name: tag for name, tag in tags.items() if tag}


def _encode_with_pillow(pages: list[Page], format_name: str, options: dict[str, Any]) -> bytes:
    first_image, *other_images = (Image.fromarray(_to_rgb(page)) for page in pages)
    if other_images:
        durations = [page.duration_ms or 100 for page in pages]
        options = options | {"save_all": True, "append_images": other_images, "duration": durations}
    content = io.BytesIO()
    first_image.save(content, format_name, **options)
    return content.getvalue()


def _encode_png(image_file: ImageFile) -> bytes:
    """Encode a still with OpenCV, which is faster than Pillow and supports 16-bit colour."""
    pixels, alpha = image_file.pages[0].pixels, image_file.pages[0].alpha
    if len(image_file.pages) > 1:
        content = _encode_with_pillow(image_file.pages, "PNG", {})
    else:
        if alpha is not None:
            pixels = np.dstack([pixels] * (3 if pixels.ndim == 2 else 1) + [alpha])
        content = codec.encode_image(pixels, ".png", 0).tobytes()
    chunks = list(image_file.png_chunks)
    if image_file.colour_profile:
        chunks.append((b"iCCP", b"ICC\0\0" + zlib.compress(image_file.colour_profile)))
    if image_file.exif:
        chunks.append((b"eXIf", image_file.exif.removeprefix(_EXIF_PREFIX)))
    if image_file.xmp:
        chunks.append((b"iTXt", png.XMP_KEYWORD + bytes(4) + image_file.xmp))
    return png.insert_chunks(content, chunks)
