"""Matches the brightness of a rig's dehazed views where they overlap."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from didh_ros.backends.cpu.restore import Restorer
from didh_ros.imaging.arrays import Array

_SIZE = (192, 112)
# Phase correlation's peak, which is under 0.15 for unrelated views and over 0.4 for shifted ones.
_OVERLAP_PEAK_RANGE = (0.2, 0.35)
# In levels. Cells that differ by more show different objects, as near ones do in stereo.
_SIMILARITY_SCALE = 6.0
# In cells. A smaller blur copies one view's detail into the other, and misleads stereo matching.
_BLUR_SIGMA = 4.0


class ExposureCompensator:
    def __init__(self) -> None:
        self._restorer = Restorer(threads=1)

    def compensate_exposure(self, hazy: Sequence[Array], dehazed: Sequence[Array]) -> list[Array]:
        """Return uint8 `dehazed` views with smooth offsets that equalize their overlaps."""
        before, after = (
            [_downsample_image(image) for image in images] for images in (hazy, dehazed)
        )
        residuals = [b - a for a, b in zip(before, after, strict=True)]
        corrections = [np.zeros_like(residual) for residual in residuals]
        weights = [np.zeros((*_SIZE[::-1], 1), np.float32) for _ in residuals]
        for first, second in combinations(range(len(hazy)), 2):
            if dehazed[first].shape != dehazed[second].shape:
                continue
            shift, peak = cv2.phaseCorrelate(
                _extract_detail(before[first]), _extract_detail(before[second])
            )
            overlap = float(np.interp(peak, _OVERLAP_PEAK_RANGE, (0, 1)))
            for target, source, sign in ((first, second, 1), (second, first, -1)) * (overlap > 0):
                signed_shift = np.multiply(shift, sign)
                difference = np.abs(
                    _translate_image(before[source], signed_shift, 1e4) - before[target]
                )
                weight = overlap * np.exp(-difference.mean(2, keepdims=True) / _SIMILARITY_SCALE)
                corrections[target] += weight * (
                    _translate_image(residuals[source], signed_shift, 0) - residuals[target]
                )
                weights[target] += weight
        return list(map(self._apply_correction, dehazed, corrections, weights))

    def _apply_correction(self, image: Array, correction: Array, weight: Array) -> Array:
        if not correction.any():
            return image
        correction, weight = (
            np.atleast_3d(cv2.GaussianBlur(x, (0, 0), _BLUR_SIGMA)) for x in (correction, weight)
        )
        # The view's own value has weight 1, so two views converge on their mean.
        offset = (correction / (weight + np.minimum(weight, 1) + 0.04)).transpose(2, 0, 1)
        frame = np.atleast_3d(image)
        maps = np.array([np.ones_like(offset), offset])
        return self._restorer.apply_maps(frame, maps).reshape(image.shape)


def _downsample_image(image: Array) -> Array:
    oversampled = cv2.resize(image, (4 * _SIZE[0], 4 * _SIZE[1]))
    return np.atleast_3d(cv2.resize(oversampled, _SIZE, interpolation=cv2.INTER_AREA)).astype(
        np.float32
    )


def _extract_detail(thumbnail: Array) -> Array:
    grey = thumbnail.mean(2)
    return grey - cv2.GaussianBlur(grey, (0, 0), 2)


def _translate_image(thumbnail: Array, shift: Array, border_value: float) -> Array:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    matrix = np.c_[np.eye(2), shift]
    return np.atleast_3d(
        cv2.warpAffine(thumbnail, matrix, _SIZE, flags=flags, borderValue=(border_value,) * 3)
    )
