"""Classification of a camera's visibility into states that a supervisor can act on."""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import Any, Literal

import numpy as np

from didh_ros import settings
from didh_ros.imaging.arrays import Array

Visibility = Literal["clear", "hazy", "dense", "none"]
HAZY_THRESHOLD = 0.1
"""The minimum haze level of a hazy frame."""
_NO_VISIBILITY_THRESHOLD = 0.98
_HYSTERESIS = 0.05
_VISIBILITY_BY_RANK: tuple[Visibility, ...] = ("clear", "hazy", "dense", "none")
_SUBSAMPLE_COUNT = 8192
_HISTORY_FRAMES = 9
_MIN_NOISY_FRACTION = 0.25  # The mean fraction of samples that change between noisy frames.
_MAX_KEY_FRAME_SECONDS = 10.0  # x264's default interval is 250 frames.
_MAX_SUBSAMPLED_CHROMA_DETAIL = 0.25  # In sample levels: rounding error only.


class VisibilityEstimator:
    """Tracks visibility with hysteresis: it degrades at once, and recovers `_HYSTERESIS` lower."""

    def __init__(self) -> None:
        self._rank = 0
        self._freeze_detector = _FreezeDetector()

    def update_visibility(
        self,
        frame: Any,
        stamp: float,
        haze: float,
        dense_haze: float,
        freeze_timeout: float = settings.FREEZE_TIMEOUT.default,
    ) -> Visibility:
        """Return the visibility after `frame`, which is `none` if the stream is frozen.

        Args:
            frame: An array or a PyTorch tensor, usually H x W x C.
            stamp: Its timestamp, in seconds.
            haze: Its haze level, from 0 to 1.
            dense_haze: The minimum haze level of the `dense` state.
            freeze_timeout: Seconds without change before the stream is frozen. 0 is off.
        """
        thresholds = (
            HAZY_THRESHOLD,
            min(dense_haze, _NO_VISIBILITY_THRESHOLD),
            _NO_VISIBILITY_THRESHOLD,
        )
        self._rank = sum(
            haze >= threshold - _HYSTERESIS * (self._rank > rank)
            for rank, threshold in enumerate(thresholds)
        )
        is_frozen = self._freeze_detector.detect_freeze(frame, stamp, freeze_timeout)
        return "none" if is_frozen else _VISIBILITY_BY_RANK[self._rank]


class _FreezeDetector:
    """Detects a stream whose frames have stopped changing.

    Sensor noise changes every frame. A video codec removes that noise, so a static scene may change
    only at key frames, and the timeout of such a stream is at least `_MAX_KEY_FRAME_SECONDS`.
    """

    def __init__(self) -> None:
        self._samples = np.empty(0)
        self._last_change_stamp = 0.0
        self._changed_fractions: deque[float] = deque(maxlen=_HISTORY_FRAMES)
        self._is_denoised: bool | None = None

    def detect_freeze(self, frame: Any, stamp: float, timeout: float) -> bool:
        """Add `frame` to the history, and return whether the stream is frozen at `stamp`."""
        samples = _copy_to_host(
            frame.reshape(-1)[:: math.prod(frame.shape) // _SUBSAMPLE_COUNT | 1]
        )
        if samples.shape != self._samples.shape:
            self._samples, self._last_change_stamp = samples, stamp
            return False
        self._changed_fractions.append(np.count_nonzero(samples != self._samples) / samples.size)
        if self._changed_fractions[-1]:
            self._samples, self._last_change_stamp = samples, stamp
            self._is_denoised = statistics.fmean(self._changed_fractions) < _MIN_NOISY_FRACTION
        static_seconds = stamp - self._last_change_stamp
        if not 0 < timeout <= static_seconds:
            return False
        if self._is_denoised is None:  # No frame has changed yet, so only spatial evidence exists.
            self._is_denoised = _has_subsampled_chroma(frame)
        return not self._is_denoised or static_seconds >= _MAX_KEY_FRAME_SECONDS


def _has_subsampled_chroma(frame: Any) -> bool:
    """Return whether `frame` is H x W x 3 with no colour detail in its 2x2 blocks, like video."""
    if frame.shape[2:] != (3,) or min(frame.shape[:2]) < 2:
        return False
    corners = [
        _copy_to_host(frame[row : row - 1 or None : 8, column : column - 1 or None : 8])
        for row, column in ((0, 0), (1, 1), (0, 1), (1, 0))
    ]
    checkerboard = np.tensordot([1.0, 1.0, -1.0, -1.0], corners, 1)
    detail = np.abs(checkerboard[..., 0] - checkerboard[..., 2])
    return bool(detail.mean() < _MAX_SUBSAMPLED_CHROMA_DETAIL)


def _copy_to_host(samples: Any) -> Array:
    return np.array(samples if isinstance(samples, np.ndarray) else samples.cpu().numpy())
