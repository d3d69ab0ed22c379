"""Decoding of image messages. A message is any object with the fields of the ROS type."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from didh_ros.errors import FrameError
from didh_ros.imaging import mosaic
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import Frame, check_size
from didh_ros.imaging.sensors import Sensor, get_default_mosaic_sensor
from didh_ros.io import codec
from didh_ros.system.log import warn_once


@dataclass(frozen=True)
class _Layout:
    channels: int
    sample_bytes: int
    to_bgr: int | None = None
    period: tuple[int, int] = (1, 1)
    """The width and height must be multiples of these."""


# OpenCV names a Bayer pattern by its second row and column, and ROS by its first.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
_UYVY = _Layout(2, 1, cv2.COLOR_YUV2BGR_UYVY, (2, 1))
_YUYV = _Layout(2, 1, cv2.COLOR_YUV2BGR_YUY2, (2, 1))
LAYOUTS = {
    **{
        f"{name}{8 * size}": _Layout(channels, size, to_bgr)
        for size in (1, 2)
        for name, channels, to_bgr in (
            ("mono", 1, None),
            ("bgr", 3, None),
            ("rgb", 3, cv2.COLOR_RGB2BGR if size == 2 else None),
            ("bgra", 4, cv2.COLOR_BGRA2BGR),
            ("rgba", 4, cv2.COLOR_RGBA2BGR),
            *((f"bayer_{order}", 1, code) for order, code in _BAYER.items()),
        )
    },
    # These declare no channel order. cv_bridge uses them for OpenCV's BGR.
    "8uc1": _Layout(1, 1),
    "16uc1": _Layout(1, 2),
    "8uc3": _Layout(3, 1),
    "8uc4": _Layout(4, 1, cv2.COLOR_BGRA2BGR),
    "16uc3": _Layout(3, 2),
    **{
        f"bayer{order[:2]}{8 * size}": _Layout(1, size, code)  # GenICam's names
        for size in (1, 2)
        for order, code in _BAYER.items()
    },
    "nv24": _Layout(1, 1),
    **dict.fromkeys(("yuv422", "uyvy", "yuv422_uyvy"), _UYVY),
    **dict.fromkeys(("yuv422_yuy2", "yuyv", "yuy2", "yuv422_yuyv"), _YUYV),
    "nv12": _Layout(1, 1, cv2.COLOR_YUV2BGR_NV12, (2, 2)),
    "nv21": _Layout(1, 1, cv2.COLOR_YUV2BGR_NV21, (2, 2)),
}
_MOSAIC = re.compile(
    r"(?P<sensor>mono|polarized?mono|polarized|bayer_rggb|(polarized)?bayerrg|bayerrgpolarized)"
    r"(?P<bits>8|12|16)(?P<packing>(?<=12)p|(?<=12)packed)?"
)
_MAX_PADDING_ROWS = 96
_BT601 = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_BGR_FROM_YUV = np.c_[_BT601, -_BT601 @ (16, 128, 128)]


def convert_stamp_to_seconds(stamp: Any) -> float:
    """Return a `builtin_interfaces/Time` in seconds."""
    return stamp.sec + stamp.nanosec * 1e-9


def is_mosaic_encoding(encoding: str) -> bool:
    """Return whether `encoding` declares a polarization sensor, as GenICam's names do."""
    return "polarize" in encoding.lower()


def detect_video_codec(encoding: str) -> str | None:
    """Return `H.264`, `H.265` or None, from a format or an encoder name such as `libx264`."""
    return (
        "H.264"
        if "264" in encoding
        else "H.265"
        if re.search("265|hevc", encoding.lower())
        else None
    )


def is_depth(message: Any) -> bool:
    """Return whether the encoding of `message` is a depth encoding."""
    encoding = get_encoding(message).lower()
    return encoding.startswith("32fc1") or "compresseddepth" in encoding


def is_zstd_transport(message: Any) -> bool:
    """Return whether `message` is from image_transport's zstd plugin."""
    return get_encoding(message).strip().lower() == "zstd"


def get_encoding(message: Any) -> str:
    """Return the `format` of a `CompressedImage`, or the `encoding` of an `Image`."""
    return message.format if hasattr(message, "format") else message.encoding


def decode_message(message: Any, is_mosaic: bool, sensor: Sensor | None) -> Frame:
    """Decode with `decode_mosaic` if `is_mosaic`, else with `decode_image`.

    Raises:
        FrameError: `message` is malformed or unsupported, or is not a valid mosaic.
    """
    if not is_mosaic:
        return decode_image(message)
    frame = decode_mosaic(message, sensor)
    mosaic.check_mosaic(frame.pixels)
    return frame


def decode_image(message: Any) -> Frame:
    """Decode a non-mosaic `Image` or `CompressedImage` to H x W or H x W x 3 pixels.

    Raises:
        FrameError: `message` is malformed, or its encoding is unsupported.
    """
    _reject_depth(message)
    if hasattr(message, "format"):
        pixels, original = _decompress_message(message)
        if original.startswith("bayer_") and original in LAYOUTS and pixels.ndim == 2:
            return Frame(_convert_to_bgr(pixels, original))
        return Frame(pixels)
    encoding = message.encoding.strip().lower()
    if encoding not in LAYOUTS:
        raise FrameError(_describe_unsupported_image(message.encoding))
    layout = LAYOUTS[encoding]
    check_size(message.width, message.height)
    if message.width % layout.period[0] or message.height % layout.period[1]:
        raise FrameError(
            f"{encoding} cannot be {message.width}x{message.height}: set an even size on the camera"
        )
    row_bytes = message.width * layout.channels * layout.sample_bytes
    height, step = message.height, message.step
    if re.fullmatch(r"\d+uc[34]", encoding):
        warn_once(f"{message.encoding} declares no channel order, so it is taken as BGR")
    if encoding == "nv24":
        return Frame(_decode_nv24(message))
    if encoding.startswith("nv"):
        # Some drivers include the chroma plane in the step, so that step x height is the length.
        step = row_bytes if len(message.data) == row_bytes * height * 3 // 2 else step
        return Frame(_convert_to_bgr(_read_semi_planar(message, step, row_bytes), encoding))
    samples = _to_samples(
        _read_rows(message, height, step, row_bytes), layout.sample_bytes, message
    )
    if layout.channels > 1:
        samples = samples.reshape(height, message.width, layout.channels)
    return Frame(_convert_to_bgr(samples, encoding), bgr=encoding != "rgb8")


def decode_mosaic(message: Any, sensor: Sensor | None) -> Frame:
    """Decode a polarization mosaic to H x W pixels. With no `sensor`, the encoding selects it.

    Raises:
        FrameError: `message` is malformed, debayered or lossy.
    """
    _reject_depth(message)
    if hasattr(message, "format"):
        pixels, original = _decompress_message(message)
        if "jp" in message.format.lower():
            raise FrameError("JPEG destroys a polarization mosaic: send it raw, or as PNG")
        return Frame(pixels, sensor or get_default_mosaic_sensor("bayer" in original))
    encoding = message.encoding.strip().lower()
    check_size(message.width, message.height)
    if not encoding and sensor and message.step in (message.width, 2 * message.width):
        # LUCID's driver leaves the encoding empty for formats that it has no name for.
        encoding = f"mono{8 * message.step // message.width}"
    match = _MOSAIC.fullmatch({"8uc1": "mono8", "16uc1": "mono16"}.get(encoding, encoding))
    if match is None:
        raise FrameError(_describe_unsupported_mosaic(message.encoding))
    bits, packing = int(match["bits"]), match["packing"]
    if packing and message.width % 2:
        raise FrameError(f"a mosaic's width must be even, not {message.width}: check the ROI")
    sample_bytes = -(-bits // 8)
    row_bytes = message.width * 3 // 2 if packing else message.width * sample_bytes
    rows = _read_rows(message, message.height, message.step, row_bytes)
    return Frame(
        mosaic.unpack_12_bit(rows, f"12{packing}")
        if packing
        else _to_samples(rows, sample_bytes, message),
        sensor or get_default_mosaic_sensor("bayer" in encoding),
        bits=12 if bits == 12 else None,
    )


def _read_rows(message: Any, row_count: int, step: int, row_bytes: int) -> Array:
    data = np.frombuffer(message.data, np.uint8)
    description = f"{message.width}x{message.height} {message.encoding}"
    if step < row_bytes:
        raise FrameError(
            f"step is {step}, but a row of {description} takes {row_bytes} bytes: "
            "fix the publisher's step, width or encoding"
        )
    # Hardware pads an image by a few rows. A larger excess means that the header is wrong.
    padding_rows = min(_MAX_PADDING_ROWS, row_count // 4 + 1)
    if not step * (row_count - 1) + row_bytes <= data.size < step * (row_count + padding_rows + 1):
        raise FrameError(
            f"data has {data.size} bytes, but {description} with step {step} "
            f"takes {step * row_count}: fix the publisher's size, step or encoding"
        )
    return np.lib.stride_tricks.as_strided(data, (row_count, row_bytes), (step, 1))


def _read_semi_planar(message: Any, step: int, row_bytes: int) -> Array:
    """Return the luma rows, then the chroma rows. Each plane may be padded, as 1080 is to 1088."""
    height = message.height
    rows = _read_rows(message, height * 3 // 2, step, row_bytes)
    stored, odd_rows = divmod(len(message.data) // step, 3)
    if odd_rows or 2 * stored <= height:
        return rows
    rows = _read_rows(message, 3 * stored, step, row_bytes)
    return np.vstack([rows[:height], rows[2 * stored :][: height // 2]])


def _decode_nv24(message: Any) -> Array:
    """Convert a Y plane and an interleaved, full-resolution UV plane to BGR."""
    height, width = message.height, message.width
    # Some drivers include all three planes in the step, so that step x height is the length.
    step = message.step // 3 if len(message.data) == message.step * height else message.step
    rows = _read_rows(message, 3 * height, step, max(step, width))
    chroma = rows[height:].reshape(height, step, 2)
    yuv = cv2.merge([rows[:height, :width], chroma[:, :width]])
    return cv2.transform(yuv, _BGR_FROM_YUV)


def _to_samples(rows: Array, sample_bytes: int, message: Any) -> Array:
    if sample_bytes == 1:
        return rows
    words = np.ascontiguousarray(rows).view(">u2" if message.is_bigendian else "<u2")
    return np.require(words, np.uint16, "A")


def _convert_to_bgr(samples: Array, encoding: str) -> Array:
    code = LAYOUTS[encoding].to_bgr
    if encoding.startswith("bayer") and min(samples.shape) < 3:
        raise FrameError("a Bayer frame must be at least 3x3: check the camera's ROI")
    return samples if code is None else cv2.cvtColor(samples, code)


def _decompress_message(message: Any) -> tuple[Array, str]:
    """Return (grey or BGR pixels, original encoding). A format is like `rgb8; jpeg ... bgr8`."""
    original, _, method = message.format.lower().partition(";")
    if video := detect_video_codec(message.format):
        raise FrameError(f"{video} video is supported only in bags: send raw or JPEG")
    if is_zstd_transport(message):
        raise FrameError("the zstd transport is not supported: use the raw or compressed topic")
    pixels = codec.decode_image(bytes(message.data))
    # Without a target encoding, image_transport's TIFF method keeps the original channel order.
    is_unconverted_rgb = method.strip() == "tiff compressed" and original.strip().startswith("rgb")
    if pixels.ndim == 3 and ("compressed rgb" in method or is_unconverted_rgb):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    # image_transport converts a Bayer frame to grey before compressing it as mono.
    return pixels, "mono8" if "compressed mono" in method else original.strip()


def _reject_depth(message: Any) -> None:
    if is_depth(message):
        raise FrameError(
            f"{get_encoding(message)!r} is a depth image: use the camera's colour or mono topic"
        )


def _describe_unsupported_image(encoding: str) -> str:
    if is_mosaic_encoding(encoding):
        return f"{encoding!r} is a polarization mosaic: use polar_node (polar_topic:=...)"
    return (
        f"the encoding {encoding!r} is not supported: have the camera publish rgb, bgr, rgba, "
        "bgra, mono or bayer in 8 or 16 bits, yuv422, yuv422_yuy2, nv12 or nv24"
    )


def _describe_unsupported_mosaic(encoding: str) -> str:
    layout = LAYOUTS.get(encoding.lower())
    if layout and (layout.channels > 1 or layout.period != (1, 1)):
        return (
            f"{encoding!r} was already debayered, which destroys the polarization mosaic: "
            "have the driver publish the raw frame, as mono8/16 or bayer_rggb8/16. For an ordinary "
            "camera, use dehaze_node (rgb_topic:=...)"
        )
    remedy = "have the driver publish mono8/16, bayer_rggb8/16 or a GenICam name"
    if not encoding:
        return f"the encoding is empty: set the camera parameter, or {remedy}"
    return f"the encoding {encoding!r} is not a polarization mosaic: {remedy}"
