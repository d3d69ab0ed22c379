"""TIFF files. tifffile reads them, and Pillow writes them, because only Pillow preserves EXIF."""

from __future__ import annotations

import io
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import TAGS

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import MAX_PIXELS, check_size
from didh_ros.io.codec import load_tiff_tags
from didh_ros.io.image_file import ImageFile, Page

_TAG = {name: number for number, name in TAGS.items()}
_SUB_DIRECTORIES = (_TAG["ExifOffset"], _TAG["GPSInfo"])
_PROFILE, _XMP = 34675, 700
# The first directory's tags that stay valid when the pixels are re-encoded.
_DESCRIPTIVE_TAGS = (
    *(_TAG[name] for name in ("ImageDescription", "Make", "Model", "Orientation", "Software")),
    *(_TAG[name] for name in ("DateTime", "Artist", "Copyright")),
    *(_TAG[name] for name in ("XResolution", "YResolution", "ResolutionUnit")),
    *(33550, 33922, 34264, 34735, 34736, 34737),  # GeoTIFF's georeferencing.
)
_UBIQUITOUS_TAGS = ("XResolution", "YResolution", "ResolutionUnit", "Software", "ImageDescription")
_INTEROPERABILITY, _DNG_VERSION = 40965, 50706
_MAX_SAMPLES = 16 * MAX_PIXELS
_DEFLATE, _LOSSY = 8, (6, 7)


def read_tiff(content: bytes) -> ImageFile:
    """Decode the full-resolution pages and the metadata of the TIFF file `content`.

    Raises:
        FrameError: The file is unsupported, damaged or too large.
    """
    try:
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            if _DNG_VERSION in file.pages[0].aspage().tags:  # The first page may be a thumbnail.
                raise NotImplementedError("it is a DNG camera raw file")
            stored = [page.aspage() for page in file.pages]
            stored = [page for page in stored if not (page.is_reduced or page.is_mask)] or stored
            for page in stored:
                check_size(page.imagewidth, page.imagelength)
            if sum(page.size for page in stored) > _MAX_SAMPLES:
                raise FrameError("its pages are over the limit of 1,024 million samples in total")
            pages, tags = [_read_page(page) for page in stored], stored[0].tags
            profile, xmp = (tags.valueof(number, b"") for number in (_PROFILE, _XMP))
            exif = _read_exif(content, file)
            is_lossy = stored[0].compression in _LOSSY
            profile = b"" if stored[0].photometric == tifffile.PHOTOMETRIC.SEPARATED else profile
    except FrameError:
        raise
    except NotImplementedError as error:
        raise FrameError(f"this TIFF variant is not supported: {error}") from error
    except Exception as error:  # Each codec raises its own exception types.
        raise FrameError(f"the TIFF data is truncated or damaged: {error}") from error
    return ImageFile(pages, exif, bytes(profile), bytes(xmp), is_lossy)


def write_tiff(path: Path, image_file: ImageFile) -> None:
    """Write every page of `image_file` to `path`, with Deflate compression."""
    # Pillow's writer accesses its file when garbage-collected, so the file must stay open.
    content = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(content) as writer:
        for page in image_file.pages:
            tags = TiffImagePlugin.ImageFileDirectory_v2()
            if page is image_file.pages[0]:
                exif = Image.Exif()
                exif.load(image_file.exif)
                tags.update(_select_descriptive_tags(exif))
                tags.update({_XMP: image_file.xmp} if image_file.xmp else {})
            tags.update({_PROFILE: image_file.colour_profile} if image_file.colour_profile else {})
            _write_page(writer, page, tags)
            writer.newFrame()
    path.write_bytes(content.getbuffer())


def _read_page(page: Any) -> Page:
    photometrics = tifffile.PHOTOMETRIC
    if (
        page.dtype is None
        or page.imagedepth > 1
        or page.compression not in tifffile.TIFF.DECOMPRESSORS
    ):
        raise NotImplementedError(f"{page.bitspersample} bits, compression {page.compression!r}")
    if 0 in page.databytecounts and not page.is_tiled:
        raise ValueError("a strip is missing")
    samples = page.asarray(squeeze=False)[:, 0]  # planes x H x W x channels
    samples = np.moveaxis(samples[..., 0], 0, 2) if len(samples) > 1 else samples[0]
    is_jpeg_colour = page.photometric == photometrics.YCBCR and page.compression in _LOSSY
    if page.photometric == photometrics.PALETTE:
        return Page((page.colormap.T[samples[..., 0], ::-1] >> 8).astype(np.uint8))
    if page.bitspersample < 8:
        samples = samples.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    samples = to_image_samples(samples)
    bits = page.bitspersample if 8 < page.bitspersample < 16 else None
    white = 1.0 if samples.dtype.kind == "f" else 2 ** (bits or 8 * samples.itemsize) - 1
    if page.photometric == photometrics.SEPARATED and samples.shape[2] == 4:
        transmittance = 1 - samples / white
        return Page(
            (transmittance[..., 2::-1] * transmittance[..., 3:] * white)
            .round()
            .astype(samples.dtype)
        )
    if (
        page.photometric not in (photometrics.MINISBLACK, photometrics.MINISWHITE, photometrics.RGB)
        and not is_jpeg_colour
    ):
        raise NotImplementedError(
            f"its photometric interpretation is {photometrics(page.photometric).name}"
        )
    channels = 3 if samples.shape[2] >= 3 else 1
    if samples.shape[2] > channels + 1:
        raise NotImplementedError(f"it has {samples.shape[2]} bands")
    pixels = samples[..., 2::-1] if channels == 3 else samples[..., :1]
    pixels = (
        (white - pixels).astype(pixels.dtype)
        if page.photometric == photometrics.MINISWHITE
        else pixels
    )
    alpha = samples[..., channels] if samples.shape[2] > channels else None
    if alpha is not None and tuple(page.extrasamples) == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        unpremultiplied = pixels * (white / np.maximum(alpha[..., None], white / 65535))
        pixels = np.minimum(unpremultiplied + 0.5 * (white > 1), white).astype(pixels.dtype)
    return Page(np.ascontiguousarray(pixels if channels == 3 else pixels[..., 0]), alpha, bits)


def to_image_samples(samples: Array) -> Array:
    """Convert `samples` to uint8, uint16 or float32. Raise FrameError if they do not fit."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32)
    if samples.dtype.kind not in "iu" or not 0 <= samples.min() <= samples.max() < 2**16:
        raise FrameError(f"{samples.dtype} samples are not supported unless they are 0 to 65535")
    is_bytes = samples.itemsize == 1 or (samples.itemsize > 2 and samples.max() < 256)
    return samples.astype(np.uint8 if is_bytes else np.uint16, copy=False)


def _read_exif(content: bytes, file: Any) -> bytes:
    kept = Image.Exif()
    kept.update(_select_descriptive_tags(load_tiff_tags(content, file)))
    return kept.tobytes() if kept.keys() - {_TAG[n] for n in _UBIQUITOUS_TAGS} else b""


def _select_descriptive_tags(exif: Image.Exif) -> dict[int, Any]:
    tags = {number: exif[number] for number in _DESCRIPTIVE_TAGS if number in exif}
    for number in _SUB_DIRECTORIES:
        # The offset of the interoperability directory would be invalid in the copy.
        if entries := {k: v for k, v in exif.get_ifd(number).items() if k != _INTEROPERABILITY}:
            tags[number] = entries
    return tags


def _write_page(file: Any, page: Page, tags: Any) -> None:
    pixels = page.pixels[..., ::-1] if page.pixels.ndim == 3 else page.pixels
    samples = np.dstack([pixels] if page.alpha is None else [pixels, page.alpha])
    data = zlib.compress(samples.astype(samples.dtype.newbyteorder("<")).tobytes(), 1)
    height, width, channels = samples.shape
    layout = {
        "ImageWidth": width,
        "ImageLength": height,
        "BitsPerSample": (8 * samples.itemsize,) * channels,
        "SampleFormat": (3 if samples.dtype.kind == "f" else 1,) * channels,
        "SamplesPerPixel": channels,
        "PhotometricInterpretation": 2 if pixels.ndim == 3 else 1,
        "Compression": _DEFLATE,
        "RowsPerStrip": height,
        "StripOffsets": 0,  # Pillow adds the offset of the directory's end.
        "StripByteCounts": len(data),
        **({} if page.alpha is None else {"ExtraSamples": 2}),
    }
    tags.update({_TAG[name]: value for name, value in layout.items()})
    tags.save(file)
    file.write(data)
