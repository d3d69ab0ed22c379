"""Conversion between FFmpeg frames and arrays: colour matrix, transfer function and bit depth."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import check_size

BT709, UNSPECIFIED, BT601, BT2020 = 1, 2, 5, 9
"""Matrix coefficient codes from ITU-T H.273."""
HDR_TRANSFER_NAMES = {16: "PQ", 18: "HLG"}
"""By H.273 transfer characteristics code."""
# Bilinear, full chroma, accurate rounding. FFmpeg's fast conversions darken each channel by one or
# two levels, which the gain would amplify.
_EXACT_SCALER_FLAGS = 0x2 | 0x2000 | 0x40000
_TONE_MAP_FILTER = (
    "zscale=t=linear,format=gbrpf32le,zscale=p=bt709,tonemap=hable,"
    "zscale=t=bt709:m=bt709:r=tv,format=yuv420p"
)


def get_default_matrix(width: int, height: int) -> int:
    """Return the matrix that players assume for an untagged video: BT.709 for HD, else BT.601."""
    return BT709 if max(width, height) >= 1280 or min(width, height) > 576 else BT601


def get_declared_bits(frame: Any) -> int | None:
    """Return the bit depth of `to_pixels(frame)` if it is 9 to 15, else None.

    A 16-bit format declares nothing, since cameras store fewer bits in it.
    """
    bits = frame.format.components[0].bits
    return bits if frame.format.name.startswith("gray") and 8 < bits < 16 else None


def to_pixels(frame: Any) -> Array:
    """Convert an `av.VideoFrame` to H x W x 3 uint8 BGR, or to H x W grey at its own bit depth.

    Raises:
        FrameError: `frame` is HDR, or exceeds the size limit.
    """
    check_size(frame.width, frame.height)
    if transfer := HDR_TRANSFER_NAMES.get(frame.color_trc):
        raise FrameError(
            f"HDR video ({transfer}) is not supported: convert it to SDR with "
            f"`ffmpeg -i IN -vf {_TONE_MAP_FILTER} OUT.mp4`"
        )
    if frame.format.name == "gray":
        return frame.to_ndarray()
    if frame.format.name.startswith("gray"):
        return frame.to_ndarray(format=f"gray{get_declared_bits(frame) or 16}le")
    # Exact conversion to planar RGB is twice as fast as to packed RGB.
    planar = frame.reformat(format="gbrp", threads=1, interpolation=_EXACT_SCALER_FLAGS)
    green, blue, red = (
        np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
        for plane in planar.planes
    )
    return cv2.merge([blue, green, red])


def to_yuv_frame(pixels: Array, pixel_format: str, matrix: int) -> Any:
    """Convert uint8 grey or BGR `pixels` to a limited-range `av.VideoFrame`."""
    import av

    frame = av.VideoFrame.from_numpy_buffer(
        np.ascontiguousarray(pixels), "bgr24" if pixels.ndim == 3 else "gray"
    )
    # The result inherits this. PyAV 17 ignores `dst_colorspace=BT2020`.
    frame.colorspace = matrix
    return frame.reformat(
        format=pixel_format,
        src_color_range="JPEG",
        dst_color_range="MPEG",
        interpolation=_EXACT_SCALER_FLAGS,
        threads=1,
    )
