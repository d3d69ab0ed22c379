"""Quality metrics for images with values from 0 to 255."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array

IDENTICAL_PSNR = 100.0
UNTOUCHED_DB = 40.0
"""An image with at least this PSNR against its input counts as unchanged."""
_CLIPPED_LEVEL = 254
_WINDOW = 11
_MS_SSIM_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def compute_psnr(image: Array, reference: Array, scored: Array | None = None) -> float:
    """Return the PSNR in dB within the mask `scored`, capped at IDENTICAL_PSNR."""
    if scored is not None:
        image, reference = image[scored], reference[scored]
    return min(cv2.PSNR(image, reference), IDENTICAL_PSNR)


def compute_ssim(image: Array, reference: Array) -> float:
    """Wang et al., 2004: an 11x11 Gaussian window of sigma 1.5, averaged over channels."""
    luminance, structure = _compute_ssim_maps(image, reference)
    return float((luminance * structure).mean())


def compute_ms_ssim(image: Array, reference: Array) -> float:
    """Wang, Simoncelli and Bovik, 2003, on as many of its five scales as the image has."""
    scales = int(np.clip(np.log2(min(image.shape[:2]) / _WINDOW) + 1, 1, 5))
    image, reference = image.astype(np.float32), reference.astype(np.float32)
    terms = []
    for _ in range(scales - 1):
        terms.append(float(_compute_ssim_maps(image, reference)[1].mean()))
        image, reference = (
            cv2.resize(part, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            for part in (image, reference)
        )
    terms.append(compute_ssim(image, reference))
    weights = np.array(_MS_SSIM_WEIGHTS[:scales])
    return float(np.prod(np.maximum(terms, 0) ** (weights / weights.sum())))


def compute_low_frequency_change(image: Array, original: Array) -> Array:
    """Return the mean of `image` - `original` in each cell of a 4x4 grid."""
    change = cv2.subtract(image, original, dtype=cv2.CV_32F)
    return np.atleast_3d(cv2.resize(change, (4, 4), interpolation=cv2.INTER_AREA)).mean(2)


def compute_flicker(low_frequency_changes: list[Array]) -> float:
    """Return the mean absolute second difference over the first 90 frames, in grey levels."""
    return float(np.abs(np.diff(low_frequency_changes[:90], 2, axis=0)).mean())


def compute_far_contrast_gain(image: Array, original: Array) -> float:
    """Return the contrast ratio to `original` in its more distant half, by dark channel.

    Contrast is band-pass detail, which excludes noise, divided by the local mean.
    """
    size = (640, max(round(640 * len(image) / image.shape[1]), 1))
    grey_image, grey_original = (
        cv2.resize(
            cv2.cvtColor(part, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA
        ).astype(np.float32)
        for part in (image, original)
    )
    dark_channel = cv2.erode(grey_original, np.ones((15, 15)))
    far = dark_channel >= np.median(dark_channel)

    def compute_contrast(grey: Array) -> float:
        local_mean = cv2.GaussianBlur(grey, (0, 0), 6)
        detail = np.abs(cv2.GaussianBlur(grey, (0, 0), 1.5) - local_mean) / (local_mean + 1)
        return float(detail[far].mean()) + 1e-6

    return compute_contrast(grey_image) / compute_contrast(grey_original)


def compute_local_contrast(image: Array) -> float:
    """Return the mean absolute difference of the grey `image` from its blur of sigma 8."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return float(np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 8)).mean()) + 1e-6


def compute_clipped_fraction(image: Array) -> float:
    """Return the fraction of the pixels of a uint8 RGB `image` with a channel at 254 or more."""
    unclipped = cv2.inRange(image, (0, 0, 0), (_CLIPPED_LEVEL - 1,) * 3)
    return 1 - cv2.countNonZero(unclipped) / unclipped.size


def compute_auc(positives: list[float], negatives: list[float]) -> float:
    """Return the probability that a positive scores above a negative."""
    return float((np.sign(np.subtract.outer(positives, negatives)).mean() + 1) / 2)


def _compute_ssim_maps(image: Array, reference: Array) -> tuple[Array, Array]:
    margin = min(_WINDOW // 2, (min(image.shape[:2]) - 1) // 2)
    inside = np.s_[margin : image.shape[0] - margin, margin : image.shape[1] - margin]

    def compute_local_mean(values: Array) -> Array:
        return cv2.GaussianBlur(values, (_WINDOW, _WINDOW), 1.5)[inside]

    actual, expected = image.astype(np.float32), reference.astype(np.float32)
    actual_mean, expected_mean = compute_local_mean(actual), compute_local_mean(expected)
    product, squares = actual_mean * expected_mean, actual_mean**2 + expected_mean**2
    covariance, variances = (
        compute_local_mean(actual * expected) - product,
        compute_local_mean(actual**2 + expected**2) - squares,
    )
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return (2 * product + c1) / (squares + c1), (2 * covariance + c2) / (variances + c2)
