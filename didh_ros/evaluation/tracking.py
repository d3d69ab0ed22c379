"""How well features can be matched and tracked through a sequence, as odometry needs."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array

_WIDTH = 640
_MAX_FEATURES, _MAX_CORNERS = 1000, 200
_TRACK_FRAMES = 10
_MIN_SIDE = 64


class Tracker:
    """Counts ORB inliers and KLT tracks over one sequence."""

    def __init__(self) -> None:
        self._orb = cv2.ORB.create(_MAX_FEATURES)
        self._last: tuple[Array, tuple, Array | None] | None = None
        self._tracks, self._age = np.empty((0, 1, 2), np.float32), 0

    def update_tracks(self, image: Array) -> dict[str, int]:
        """Add the RGB `image`. Return `orb_inliers`, and every tenth frame `klt_tracks`."""
        size = (_WIDTH, max(round(_WIDTH * len(image) / image.shape[1]), _MIN_SIDE))
        grey = cv2.cvtColor(
            cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY
        )
        features, scores = self._orb.detectAndCompute(grey, None), {}
        if self._last and self._last[0].shape == grey.shape:
            scores["orb_inliers"] = _count_inliers(self._last[1:], features)
            self._tracks, self._age = (
                _track_points(self._tracks, self._last[0], grey),
                self._age + 1,
            )
        if self._age == _TRACK_FRAMES:
            scores["klt_tracks"] = len(self._tracks)
        if self._age in (0, _TRACK_FRAMES):
            corners = cv2.goodFeaturesToTrack(grey, _MAX_CORNERS, 0.01, 8)
            self._tracks, self._age = self._tracks[:0] if corners is None else corners, 0
        self._last = (grey, *features)
        return scores


def _count_inliers(before: tuple, after: tuple) -> int:
    """Count the mutual matches that fit one fundamental matrix within a pixel."""
    if before[1] is None or after[1] is None:
        return 0
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(before[1], after[1])
    if len(matches) < 15:  # Fewer can fit a motion by coincidence.
        return 0
    starts = np.array([before[0][match.queryIdx].pt for match in matches])
    ends = np.array([after[0][match.trainIdx].pt for match in matches])
    fits = cv2.findFundamentalMat(starts, ends, cv2.FM_RANSAC, 1.0)[1]
    return 0 if fits is None else int(np.count_nonzero(fits))


def _track_points(points: Array, before: Array, after: Array) -> Array:
    """Return the tracked `points` whose forward-backward error is under a pixel."""
    if not len(points):
        return points
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, points, None)
    returned, found_again, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, None)
    return moved[
        (found & found_again).ravel().astype(bool) & (np.abs(returned - points).max((1, 2)) < 1)
    ]
