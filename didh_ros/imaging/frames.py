"""The `Frame` type, and validation of frame shape, dtype and size."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import DTypeLike

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.bit_depth import estimate_bit_depth
from didh_ros.imaging.sensors import RGB, Sensor
from didh_ros.settings import BITS

MAX_PIXELS = 64_000_000
_OPENCV_DEPTHS = {"uint8": cv2.CV_8U, "uint16": cv2.CV_16U, "float32": cv2.CV_32F}


@dataclass(frozen=True)
class Frame:
    """An image with its sensor, channel order and bit depth."""

    pixels: Array
    """H x W or H x W x 3. May be a view of a message's buffer."""
    sensor: Sensor = RGB
    bgr: bool = True
    bits: int | None = None
    """The number of significant bits if the encoding declares it, else None."""


def check_size(width: int, height: int) -> None:
    """Raise FrameError if `width` x `height` is empty or exceeds `MAX_PIXELS`."""
    if width < 1 or height < 1:
        raise FrameError(f"the frame is empty ({width}x{height}): check the camera's ROI")
    if width * height > MAX_PIXELS:
        raise FrameError(
            f"the frame is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels: "
            "downsample or crop it first"
        )


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise FrameError unless `shape` is H x W, H x W x 1 or H x W x 3, with a valid size."""
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise FrameError(f"a frame must be HxW or HxWx3, not {tuple(shape)}")
    check_size(shape[1], shape[0])


def to_samples(frame: Array) -> Array:
    """Return `frame` as a contiguous, aligned array in native byte order.

    Raises:
        FrameError: `frame` is not a uint8 or uint16 array that passes `check_shape`.
    """
    if not isinstance(frame, np.ndarray):
        raise FrameError(f"a frame must be a numpy array, not {type(frame).__name__}")
    if frame.dtype.kind != "u" or frame.itemsize > 2:
        raise FrameError(f"a frame must be uint8 or uint16, not {frame.dtype}")
    check_shape(frame.shape)
    return np.require(frame, frame.dtype.newbyteorder("="), ["C", "A", "E"])


def get_full_scale(dtype: DTypeLike) -> int:
    """Return the value of white at full scale: 255, 65535, or 1 for floats."""
    return 1 if np.dtype(dtype).kind == "f" else int(np.iinfo(np.dtype(dtype).name).max)


def convert_samples(samples: Array, dtype: DTypeLike) -> Array:
    """Rescale full-scale uint8, uint16 or float32 `samples` to `dtype`, rounding and saturating.

    Returns `samples` itself if it has that dtype.
    """
    if samples.dtype == dtype:
        return samples
    scale = get_full_scale(dtype) / get_full_scale(samples.dtype)
    rows = samples.reshape(len(samples), -1)
    depth = _OPENCV_DEPTHS[np.dtype(dtype).name]
    return cv2.addWeighted(rows, scale, rows, 0, 0, dtype=depth).reshape(samples.shape)


def get_white_level(frame: Array, bits: int | None, black_level: float = 0.0) -> int:
    """Return the saturation value of `frame`. If `bits` is None or 0, estimate the bit depth.

    Raises:
        FrameError: `black_level` is not below the white level.
        ValueError: `frame` is 16-bit and `bits` is out of range.
    """
    white = (
        255
        if frame.itemsize == 1
        else 2 ** (BITS.validate_value(bits or 0) or estimate_bit_depth(frame)) - 1
    )
    if black_level >= white:
        raise FrameError(
            f"black_level is {black_level:g}, but it must be below the white level {white}"
        )
    return white
