"""Reading image files."""

from __future__ import annotations

import re
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageSequence

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import MAX_PIXELS, Frame, check_size, get_white_level
from didh_ros.imaging.mosaic import DEBAYERED_MESSAGE
from didh_ros.imaging.sensors import RGB, Sensor
from didh_ros.io import codec, png
from didh_ros.io.image_file import ImageFile, Page
from didh_ros.io.metadata.xmp import remove_external_references
from didh_ros.io.tiff import read_tiff, to_image_samples
from didh_ros.io.video.pixels import HDR_TRANSFER_NAMES
from didh_ros.system.files import list_files

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"),
    *(".pgm", ".ppm", ".pnm", ".npy"),
)
_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
UNSUPPORTED_FORMAT_BY_SUFFIX = {
    **{
        suffix: (f"{suffix[1:].upper()} camera raw", "dcraw_emu -w -6 -T IN")
        for suffix in _RAW_SUFFIXES
    },
    **dict.fromkeys((".heic", ".heif"), ("HEIF", "heif-convert IN OUT.png")),
    ".avif": ("AVIF", "avifdec IN OUT.png"),
    ".jxl": ("JPEG XL", "djxl IN OUT.png"),
}
"""Each format's name, and a command that converts it."""
_ORIENTATION = 0x0112
_EXIF_DIRECTORY, _EXIF_WIDTH, _EXIF_HEIGHT = 0x8769, 0xA002, 0xA003
_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*)+(\d+)){3}")
_MIN_ARRAY_SIDE = 8


def is_image(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported image format."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_image_file(path: Path) -> bool:
    """Like `is_image`, but exclude a `.npy` file whose shape is not an image's, such as poses."""
    return is_image(path) and not _is_non_image_array(path)


def check_format_supported(path: Path) -> None:
    """Raise FrameError, with a conversion command, for a known unsupported image suffix."""
    if unsupported := UNSUPPORTED_FORMAT_BY_SUFFIX.get(path.suffix.lower()):
        name, command = unsupported
        raise FrameError(f"{path}: the {name} format is not supported: convert it with `{command}`")


def list_images(directory: Path) -> list[Path]:
    """List the image files under `directory` recursively, in natural order."""
    return list(filter(is_image_file, list_files(directory)))


def get_images_directory(directory: Path) -> Path:
    """Return the `images` subdirectory of a data set, or `directory` if it has none."""
    return directory / "images" if (directory / "images").is_dir() else directory


def read_image_file(path: Path) -> ImageFile:
    """Read `path`, apply its EXIF orientation, and reset that tag.

    Raises:
        FrameError: The file is unsupported, damaged or too large.
    """
    check_format_supported(path)
    try:
        if path.suffix.lower() == ".npy":
            return ImageFile([_read_array(path)])
        content = path.read_bytes()
        image_file = read_tiff(content) if codec.is_tiff(content) else _read_non_tiff(content)
        xmp = remove_external_references(image_file.xmp)
        return _apply_exif_orientation(replace(image_file, xmp=xmp))
    except FrameError as error:
        raise FrameError(f"{path}: {error}") from error


def read_image(path: Path) -> tuple[Array, Array | None]:
    """Return the first page's (grey or BGR pixels, alpha or None), in the file's dtype."""
    page = read_image_file(path).pages[0]
    return page.pixels, page.alpha


def extract_frames(image_file: ImageFile, sensor: Sensor) -> list[Frame]:
    """Return one `Frame` per page. Floats become uint16, scaled by `get_float_white_level`.

    Raises:
        FrameError: `sensor` is a mosaic sensor, and the file is lossy or debayered.
    """
    if sensor.is_mosaic and image_file.is_lossy:
        raise FrameError("JPEG destroys a polarization mosaic: save it as PNG, TIFF or PGM")
    frames = []
    for page in image_file.pages:
        pixels, bits = page.pixels, page.bits
        if pixels.dtype.kind == "f":
            normalized = np.maximum(pixels, 0) / get_float_white_level(pixels)
            pixels, bits = np.rint(normalized * 65535).astype(np.uint16), 16
        frames.append(create_frame(pixels, sensor, bits))
    return frames


def get_float_white_level(pixels: Array) -> float:
    """Return the maximum of `pixels` and 1. Raise FrameError if a value is not finite."""
    if not np.isfinite(pixels).all():
        raise FrameError("the image contains NaN or infinity: replace those values first")
    return max(float(pixels.max()), 1.0)


def create_frame(pixels: Array, sensor: Sensor, bits: int | None = None) -> Frame:
    """Return a `Frame` of `pixels`, with the declared depth `bits`.

    A mosaic may have three equal channels, as video decoders produce. Unequal channels raise
    FrameError.
    """
    if sensor.is_mosaic and pixels.ndim == 3:
        if not (pixels == pixels[..., :1]).all():
            raise FrameError(DEBAYERED_MESSAGE)
        pixels = pixels[..., 0]
    return Frame(pixels, sensor, bits=bits)


def read_rgb8(path: Path) -> Array:
    """Return the first page of `path` as H x W x 3 uint8 RGB."""
    frame = extract_frames(read_image_file(path), RGB)[0]
    return to_rgb8(frame.pixels, bits=frame.bits)


def to_rgb8(pixels: Array, bgr: bool = True, bits: int | None = None) -> Array:
    """Convert uint8 or uint16 grey, BGR or RGB `pixels` to uint8 RGB. See `to_uint8`."""
    pixels = to_uint8(pixels, bits)
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if bgr else pixels


def to_uint8(pixels: Array, bits: int | None = None) -> Array:
    """Scale `pixels` from a depth of `bits` to uint8. If `bits` is None, estimate it."""
    if pixels.dtype == np.uint8:
        return pixels
    return cv2.convertScaleAbs(pixels, alpha=255 / get_white_level(pixels, bits))


def read_pair(hazy_path: Path, clear_path: Path) -> tuple[Array, Array]:
    """Return (hazy, clear) in RGB, cropping the 10-pixel border of RESIDE's indoor references.

    Raises:
        FrameError: The sizes differ.
    """
    hazy, clear = read_rgb8(hazy_path), read_rgb8(clear_path)
    if np.subtract(clear.shape, hazy.shape).tolist() == [20, 20, 0]:
        clear = np.ascontiguousarray(clear[10:-10, 10:-10])
    if clear.shape != hazy.shape:
        raise FrameError(f"{hazy_path} and {clear_path} are a pair, but their sizes differ")
    return hazy, clear


def _read_non_tiff(content: bytes) -> ImageFile:
    """Decode with OpenCV, which supports 16-bit colour, and read the metadata with Pillow."""
    header = codec.read_header(content)
    chunks = png.read_ancillary_chunks(content) if header.format == "PNG" else []
    payload_by_type = dict(chunks)
    if transfer := HDR_TRANSFER_NAMES.get(payload_by_type.get(b"cICP", b"").ljust(2, b"\0")[1]):
        raise FrameError(f"HDR PNG ({transfer}) is not supported: export it as SDR")
    pages = [Page(codec.decode_image(content))]
    has_alpha = header.mode in ("RGBA", "LA", "PA") or b"tRNS" in payload_by_type
    if header.format == "PPM":
        pages = [_apply_pnm_white_level(pages[0].pixels, content)]
    elif header.format in ("PNG", "WEBP") and getattr(header, "n_frames", 1) > 1:
        _check_animation(header, pages[0].pixels)
        pages = [
            _convert_animation_frame(frame, has_alpha) for frame in ImageSequence.Iterator(header)
        ]
    elif has_alpha and pages[0].pixels.dtype == np.uint16 and b"tRNS" not in payload_by_type:
        with_alpha = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        pages = [replace(pages[0], alpha=with_alpha[..., -1])]
    elif has_alpha:
        alpha = np.asarray(header.convert("RGBA").getchannel("A"))
        scale = 257 if pages[0].pixels.dtype == np.uint16 else 1
        pages = [replace(pages[0], alpha=alpha.astype(pages[0].pixels.dtype) * scale)]
    info = header.info
    # A CMYK profile does not describe the converted RGB pixels.
    profile = b"" if header.mode == "CMYK" else info.get("icc_profile") or b""
    is_lossy = header.format in codec.JPEG_FORMATS or content[12:16] == b"VP8 "
    exif = payload_by_type.get(b"eXIf") or info.get("exif") or b""  # It may follow the pixels.
    copied_chunks = tuple(chunk for chunk in chunks if png.is_copyable(*chunk))
    return ImageFile(pages, exif, profile, info.get("xmp") or b"", is_lossy, copied_chunks)


def _check_animation(header: Any, first_pixels: Array) -> None:
    """Raise FrameError if Pillow, which buffers every frame at 8 bits, cannot process it."""
    remedy = "extract its frames with `ffmpeg -i IN frames/%05d.png`"
    if header.n_frames * header.width * header.height > MAX_PIXELS:
        raise FrameError(
            f"the animation has {header.n_frames} frames of {header.width}x{header.height}, over "
            f"the limit of {MAX_PIXELS // 10**6} megapixels in total: {remedy}"
        )
    if first_pixels.dtype != np.uint8:
        raise FrameError(f"16-bit animations are not supported: {remedy}")


def _apply_pnm_white_level(pixels: Array, content: bytes) -> Page:
    header_match = _PNM_HEADER.match(content)
    white = int(header_match[1]) if header_match else 255
    if white < 255:
        # OpenCV scales ASCII samples to 255, but not binary ones.
        is_text = content[1:2] in b"23"
        return Page(pixels if is_text else cv2.convertScaleAbs(pixels, alpha=255 / white))
    if white in (255, 65535):
        return Page(pixels)  # Cameras often declare 65535 for fewer significant bits.
    if white & (white + 1) == 0:
        return Page(pixels, bits=white.bit_length())
    return Page(np.rint(np.minimum(pixels / white, 1) * 65535).astype(np.uint16), bits=16)


def _convert_animation_frame(frame: Any, has_alpha: bool) -> Page:
    rgba = np.asarray(frame.convert("RGBA"))
    pixels, alpha = np.ascontiguousarray(rgba[..., 2::-1]), rgba[..., 3] if has_alpha else None
    return Page(pixels, alpha, duration_ms=frame.info.get("duration", 0))


def _open_array(path: Path) -> Array:
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise FrameError(f"it is not a complete numeric array: {error}") from error
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise FrameError(f"an array must be HxW, HxWx3 or HxWx4, not {array.shape}")
    return array


def _read_array(path: Path) -> Page:
    """Read a grey, RGB or RGBA `.npy` file."""
    array = _open_array(path)
    check_size(*array.shape[1::-1])
    samples = np.atleast_3d(to_image_samples(np.array(array)))
    pixels = samples[..., 0] if samples.shape[2] == 1 else samples[..., 2::-1]
    return Page(np.ascontiguousarray(pixels), samples[..., 3] if samples.shape[2] == 4 else None)


def _is_non_image_array(path: Path) -> bool:
    try:
        return path.suffix.lower() == ".npy" and min(_open_array(path).shape[:2]) < _MIN_ARRAY_SIDE
    except FrameError:
        return True


def _apply_exif_orientation(image_file: ImageFile) -> ImageFile:
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # Malformed EXIF does not affect the pixels.
        exif.load(image_file.exif)
    orientation = exif.get(_ORIENTATION, 1)
    if orientation not in range(2, 9):
        return image_file

    def rotate_layer(layer: Any) -> Any:
        if layer is not None and orientation >= 5:
            layer = cv2.transpose(layer)
        flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
        return layer if layer is None or flip is None else cv2.flip(layer, flip)

    pages = [
        replace(page, pixels=rotate_layer(page.pixels), alpha=rotate_layer(page.alpha))
        for page in image_file.pages
    ]
    exif[_ORIENTATION] = 1
    if _EXIF_WIDTH in (exif_tags := exif.get_ifd(_EXIF_DIRECTORY)):
        exif_tags[_EXIF_HEIGHT], exif_tags[_EXIF_WIDTH] = pages[0].pixels.shape[:2]
    xmp = re.sub(rb'(tiff:Orientation(?:="|>))\d', rb"\g<1>1", image_file.xmp)
    return replace(image_file, pages=pages, exif=exif.tobytes(), xmp=xmp)
