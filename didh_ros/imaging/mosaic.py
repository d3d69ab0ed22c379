"""Validation, unpacking and phase alignment of raw mosaics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from didh_ros import settings
from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.sensors import PERIOD

PACKINGS = ("12p", "12packed")
DEBAYERED_MESSAGE = (
    "the frame has three channels, so it was already debayered, which destroys the polarization "
    "mosaic: use the camera's raw frame"
)
_MIN_SIDE = 2 * PERIOD


def check_offset(offset: Sequence[int]) -> tuple[int, int]:
    """Return `offset` as (x, y). Raise ValueError unless it is two integers in range."""
    if np.shape(offset) != (2,):
        raise ValueError(f"offset must be the ROI's (x, y), not {offset!r}")
    return settings.OFFSET_X.validate_value(offset[0]), settings.OFFSET_Y.validate_value(offset[1])


def unpack_12_bit(rows: Array, packing: str) -> Array:
    """Unpack H x 1.5W uint8 `rows` into H x W uint16 with 12 significant bits.

    Raises:
        ValueError: `packing` is neither `12p` (GenICam) nor `12packed` (GigE Vision).
        FrameError: `rows` has the wrong dtype or shape.
    """
    if packing not in PACKINGS:
        raise ValueError(f"packing must be one of {', '.join(PACKINGS)}, not {packing!r}")
    if rows.dtype != np.uint8 or rows.ndim != 2 or rows.shape[1] % 3:
        raise FrameError(
            "packed rows must be uint8, with three bytes for every two pixels, "
            f"not {rows.dtype} with shape {rows.shape}"
        )
    # Each pixel lies within one 16-bit word, read without a copy at a stride of three bytes.
    rows = np.ascontiguousarray(rows)
    shape, strides = (len(rows), rows.shape[1] // 3), (rows.strides[0], 3)
    first, second = (np.ndarray(shape, "<u2", rows.data, start, strides) for start in (0, 1))
    mosaic = np.empty((*shape, 2), np.uint16)
    mosaic[..., 0] = first & 0xFFF if packing == "12p" else (first << 4) & 0xFF0 | (first >> 8) & 15
    np.right_shift(second, 4, out=mosaic[..., 1])
    return mosaic.reshape(len(rows), -1)


def get_aligned_shape(shape: tuple[int, ...], offset: tuple[int, int]) -> tuple[int, int]:
    """Return the (height, width) that `align_mosaic` gives for `shape` at the (x, y) `offset`."""
    height, width = (
        -(-(length + start % PERIOD) // PERIOD) * PERIOD
        for length, start in zip(shape[:2], offset[::-1], strict=True)
    )
    return height, width


def check_mosaic(mosaic: Array) -> None:
    """Raise FrameError if `mosaic` has three channels, or a side that is odd or too short."""
    if mosaic.shape[2:] == (3,):
        raise FrameError(DEBAYERED_MESSAGE)
    height, width = mosaic.shape[:2]
    if height % 2 or width % 2 or min(height, width) < _MIN_SIDE:
        raise FrameError(
            f"a mosaic's sides must be even and at least {_MIN_SIDE}, not {width}x{height}: "
            f"keep the ROI at multiples of {PERIOD}, and turn binning off"
        )


def align_mosaic(mosaic: Array, offset: tuple[int, int]) -> tuple[Array, tuple[slice, slice]]:
    """Pad an H x W `mosaic`, at the (x, y) `offset` on the sensor, to whole sensor periods.

    Returns:
        The padded mosaic, and the (row, column) slices of the original within it.

    Raises:
        FrameError: `check_mosaic` fails, or `mosaic` is a GPU tensor that needs padding.
    """
    check_mosaic(mosaic)
    height, width = mosaic.shape[:2]
    left, top = offset[0] % PERIOD, offset[1] % PERIOD
    roi = np.s_[top : top + height, left : left + width]
    mosaic = mosaic.reshape(height, width)
    shape = get_aligned_shape(mosaic.shape, offset)
    if shape == mosaic.shape:
        return mosaic, roi
    if not isinstance(mosaic, np.ndarray):
        raise FrameError(
            f"on the GPU, a mosaic's sides and offset must be multiples of {PERIOD}, "
            f"not {width}x{height} at offset {offset}"
        )
    padded = np.empty(shape, mosaic.dtype)
    padded[roi] = mosaic
    for lines, span in zip((padded, padded.T), roi, strict=True):
        lines[: span.start] = lines[PERIOD : PERIOD + span.start]
        lines[span.stop :] = lines[span.stop - PERIOD : len(lines) - PERIOD]
    return padded, roi
