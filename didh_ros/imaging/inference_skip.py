"""The policy for skipping inference while a stream is haze-free."""

from __future__ import annotations

from collections.abc import Hashable

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.sensors import PERIOD

_MAX_SKIP_SECONDS = 0.25  # Keeps haze detection latency under 0.3 s.
_SAMPLES_PER_SIDE, _THUMBNAIL_SIDE = 32, 8
# Mean thumbnail change over its mean absolute deviation. Most driving stays below this between
# inferences.
_SCENE_CHANGE_THRESHOLD = 0.35


class InferenceSkipPolicy:
    """Compares frames with the last one on which inference found no haze.

    Args:
        frame: That reference frame, H x W x C.
        stamp: Its timestamp, in seconds.
        settings: The settings that it was processed with.
    """

    def __init__(self, frame: Array, stamp: float, settings: Hashable) -> None:
        self._thumbnail, self._stamp, self._settings = _compute_thumbnail(frame), stamp, settings
        self._variation = float(np.abs(self._thumbnail - self._thumbnail.mean()).mean())

    def can_skip(
        self, frame: Array, stamp: float, frame_interval: float, settings: Hashable
    ) -> bool:
        """Return whether the scene and `settings` are unchanged and the reference is recent.

        `frame` is H x W x C and `stamp` is in seconds. `frame_interval` is the time since the
        previous frame, used to predict the next frame's stamp.
        """
        return (
            settings == self._settings
            and stamp + frame_interval - self._stamp <= _MAX_SKIP_SECONDS
            and float(np.abs(_compute_thumbnail(frame) - self._thumbnail).mean())
            < _SCENE_CHANGE_THRESHOLD * self._variation
        )


def _compute_thumbnail(frame: Array) -> Array:
    """Subsample `frame` at multiples of `PERIOD`, so that a mosaic is read at a single site."""
    row_stride, column_stride = (
        max(side // _SAMPLES_PER_SIDE // PERIOD, 1) * PERIOD for side in frame.shape[:2]
    )
    samples = frame[::row_stride, ::column_stride, frame.shape[2] // 2].astype(np.float32)
    return cv2.resize(samples, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
