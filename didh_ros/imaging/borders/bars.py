"""Detection of straight bars at a frame's edges: a letterbox, or a detector's padding."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array

# Levels are on a scale of 0 to 255.
FLAT_TOLERANCE = 3
"""The maximum deviation of border pixels from their grey level, to allow for JPEG noise."""
MAX_BORDER_LEVEL = 200
"""A flat region brighter than this is treated as overexposed sky."""
_SAMPLES_PER_LINE = 48
_MAX_BAR_FRACTION = 0.46  # A 16:9 frame padded to a square has a bar of 44%.
_RINGING_WIDTH = 16  # JPEG spreads an edge over one chroma block.
_MIN_STEP = 3
_MIN_EDGE_FRACTION = 0.4


class Bars(NamedTuple):
    """The width of each bar, in pixels."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    def crop_frame(self, frame: Array) -> Array:
        """Return a view of the H x W or H x W x C `frame` without the bars."""
        height, width = frame.shape[:2]
        return frame[self.top : height - self.bottom, self.left : width - self.right]


def find_bars(frame: Array, level_scale: float, previous: Bars) -> Bars:
    """Detect the bars of an H x W x C `frame`. `level_scale` is its white level / 255.

    A `previous` bar persists while it is flat and no other edge is detected, so that dark content
    next to it does not reset it.
    """
    top, bottom = (
        _measure_bar_width(side, level_scale, previous_width)
        for side, previous_width in zip((frame, frame[::-1]), previous[:2], strict=True)
    )
    columns = Bars(top, bottom).crop_frame(frame).swapaxes(0, 1)
    left, right = (
        _measure_bar_width(side, level_scale, previous_width)
        for side, previous_width in zip((columns, columns[::-1]), previous[2:], strict=True)
    )
    return Bars(top, bottom, left, right)


def _measure_bar_width(lines: Array, level_scale: float, previous: int) -> int:
    """Return the bar width in `lines`: rows or columns, ordered from the frame's edge inward."""
    sampled = lines[
        : int(len(lines) * _MAX_BAR_FRACTION), :: max(lines.shape[1] // _SAMPLES_PER_LINE, 1)
    ]
    min_value, max_value = cv2.minMaxLoc(sampled[0].ravel())[:2]
    if (
        max_value - min_value > FLAT_TOLERANCE * level_scale
        or max_value > MAX_BORDER_LEVEL * level_scale
    ):
        return 0
    grey = np.float32((min_value + max_value) / 2)
    distances = np.abs(sampled.reshape(len(sampled), -1) - grey) / np.float32(level_scale)
    by_line = distances.mean(1)
    is_flat = previous and by_line[: max(previous - _RINGING_WIDTH, 1)].max() <= FLAT_TOLERANCE / 2
    if is_flat:
        inside, outside = by_line[previous], by_line[previous - 1]
        # `outside` is bounded, because an image's own edge at this line is not the bar's.
        if inside - outside >= max(_MIN_STEP, outside):
            return previous
    width = _find_bar_edge(distances)
    return width or (previous if is_flat and by_line[previous - 1] <= FLAT_TOLERANCE / 2 else 0)


def _find_bar_edge(distances: Array) -> int:
    """Return the index of the first image line, or 0. `distances` are from the bar's grey."""
    by_line = distances.mean(1)
    flat_lines = int(np.argmax(by_line > FLAT_TOLERANCE / 2))
    if not flat_lines:
        return 0
    edge = by_line[flat_lines - 1 : flat_lines + _RINGING_WIDTH]
    # Sky fades gradually; a bar ends in a step much larger than the ringing before it.
    steps = np.diff(edge) >= max(_MIN_STEP, 0.3 * float(np.median(edge[len(edge) // 2 :])))
    width = flat_lines + int(np.argmax(steps))
    is_straight = (distances[width] >= _MIN_STEP).mean() >= _MIN_EDGE_FRACTION
    return width if steps.any() and is_straight else 0
