"""Relative depth for haze synthesis: 0 at the camera, 1 for a typical far object.

Input images are uint8 RGB. Results are float32, `GRID` x `GRID` unless stated otherwise.
"""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.guided_filter import compute_guided_coefficients

GRID = 128
SKY = 12.0
SKY_CLASS, ROAD_CLASS, PAVEMENT_CLASS, CLASS_COUNT = 0, 3, 4, 12
"""CamVid's class indices."""
_FAR_METRES = 50.0


def _resize_to_grid(image: Array) -> Array:
    return cv2.resize(image, (GRID, GRID), interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def _fill_gaps(values: Array, weights: Array) -> Array:
    """Interpolate `values` where `weights` are low, by multi-scale normalized convolution."""
    total, total_weight = np.zeros_like(values), np.full_like(values, 1e-20)
    for sigma, scale_weight in ((0.7, 1.0), (3.0, 2e-2), (12.0, 4e-4), (50.0, 1e-6)):
        total += scale_weight * cv2.GaussianBlur(values * weights, (0, 0), sigma)
        total_weight += scale_weight * cv2.GaussianBlur(weights, (0, 0), sigma)
    return total / total_weight


def from_pair(hazy: Array, clear: Array) -> Array:
    """Return the optical depth (-log t) of a pair made by I = J t + A (1 - t), with grey A."""
    hazy_grid, clear_grid = _resize_to_grid(hazy), _resize_to_grid(clear)

    def fit_transmission(airlight: float) -> tuple[float, Array, Array]:
        signal = cv2.blur(((clear_grid - airlight) ** 2).sum(2), (3, 3)) + 1e-6
        ratio = cv2.blur(((clear_grid - airlight) * (hazy_grid - airlight)).sum(2), (3, 3)) / signal
        error = hazy_grid - airlight - (clear_grid - airlight) * ratio[..., None]
        return float(np.abs(error).mean()), ratio, signal

    _, ratio, signal = min(
        map(fit_transmission, np.linspace(0.7, 1.0, 7).tolist()), key=lambda fit: fit[0]
    )
    return -np.log(_fill_gaps(ratio.clip(0.02, 1), np.minimum(signal, 0.1) ** 2).clip(0.02, 1))


def fit_veil(hazy: Array, clear: Array) -> Array:
    """Fit I = J t + V to a real pair. Return smooth t and RGB V as four channels."""
    hazy_grid, clear_grid = _resize_to_grid(hazy), _resize_to_grid(clear)
    transmission = _measure_detail_ratio(hazy_grid, clear_grid, 6)[0].clip(0.01, 1)[..., None]
    return np.dstack([transmission, _blur_map(hazy_grid - clear_grid * transmission)])


def estimate_pair_transmission(hazy: Array, clear: Array) -> Array:
    """Estimate t from any pair. Textureless regions are interpolated from their neighbours."""
    ratio, detail = _measure_detail_ratio(_resize_to_grid(hazy), _resize_to_grid(clear), 2)
    return _fill_gaps(ratio.clip(0, 1), np.minimum(detail, 2e-3) ** 2 * 1e5)


def _measure_detail_ratio(hazy_grid: Array, clear_grid: Array, sigma: float) -> tuple[Array, Array]:
    """Return (the fraction of the clear image's detail in the hazy one, that detail's energy)."""
    # Fit on high frequencies only: the veil's own shading would bias the estimate of t.
    hazy_detail, clear_detail = hazy_grid - _blur_map(hazy_grid), clear_grid - _blur_map(clear_grid)
    detail = _blur_map((clear_detail * clear_detail).sum(2), sigma)
    return _blur_map((hazy_detail * clear_detail).sum(2), sigma) / (detail + 1e-5), detail


def _blur_map(values: Array, sigma: float = 3) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def from_lidar(depth: Array) -> Array:
    """Convert a KITTI-style map: metres x 256, 0 for no return. A dense map keeps its size."""
    if depth.all():  # Dense, from a renderer.
        return depth.astype(np.float32) / 256 / _FAR_METRES
    known = (depth > 0).astype(np.float32)
    size = (GRID, GRID)
    total_weight = cv2.resize(known, size, interpolation=cv2.INTER_AREA)
    metres = cv2.resize(depth.astype(np.float32) / 256, size, interpolation=cv2.INTER_AREA)
    return _fill_gaps(metres / np.maximum(total_weight, 1e-6), total_weight) / _FAR_METRES


def from_classes(classes: Array) -> Array:
    """Derive depth from CamVid's classes: the road is a plane, and all else stands on it."""
    classes = cv2.resize(classes, (GRID, GRID), interpolation=cv2.INTER_NEAREST)
    ground = np.isin(classes, (ROAD_CLASS, PAVEMENT_CLASS))
    rows = np.arange(GRID, dtype=np.float32)[:, None]
    ground_rows = np.flatnonzero(ground.sum(1) > 2)
    horizon = (ground_rows[0] if ground_rows.size else GRID / 2) - 3
    plane = 0.06 * GRID / np.maximum(rows - horizon, 3)
    depth = np.broadcast_to(plane, ground.shape).astype(np.float32)
    for row in range(GRID - 2, -1, -1):
        depth_factor = np.where(classes[row] == classes[row + 1], 1.0, 1.06)
        depth[row] = np.where(ground[row], depth[row], depth[row + 1] * depth_factor)
    depth = np.exp(cv2.blur(np.log(depth), (7, 1)))
    return np.where(classes == SKY_CLASS, SKY, depth).astype(np.float32)


def sample_ground_plane(
    clear: Array, rng: np.random.Generator, boxes: Array | None = None
) -> Array:
    """Sample a ground plane with a random vanishing point, guided-filtered to the image's edges.

    `boxes` are N x (left, top, right, bottom), as fractions. They set the horizon, and each object
    takes the depth of the ground at its bottom edge.
    """
    y, x = np.mgrid[:GRID, :GRID].astype(np.float32) / GRID
    horizon, slope = rng.uniform(0.1, 0.55), rng.uniform(0.6, 1.4)
    if boxes is not None and len(boxes):
        eye_level = np.median(0.85 * boxes[:, 1] + 0.15 * boxes[:, 3])
        horizon = float(np.clip(eye_level + rng.normal(-0.03, 0.05), 0.05, 0.7))
    lateral_disparity = np.abs(x - rng.uniform(0.2, 0.8)) * rng.uniform(0, 0.6)
    disparity = np.maximum(np.maximum((y - horizon) / slope, lateral_disparity), 0).astype(
        np.float32
    )
    for left, top, right, bottom in [] if boxes is None else (boxes * GRID).astype(int).tolist():
        margin = (right - left) // 8
        region = disparity[max(top, 0) : bottom + 1, max(left + margin, 0) : right - margin + 1]
        np.maximum(region, (bottom / GRID - horizon) / slope * 0.8, out=region)
    guide = cv2.cvtColor(cv2.resize(clear, (2 * GRID, 2 * GRID)), cv2.COLOR_RGB2GRAY)
    guide = _resize_to_grid(guide)
    guide_slope, intercept = compute_guided_coefficients(guide, disparity, 17)
    filtered_disparity = guide_slope * guide + intercept
    depth = 0.2 / (np.maximum(filtered_disparity, 0) + rng.uniform(0.05, 0.3))
    # Bright, smooth regions above the horizon are sky.
    texture = cv2.blur(np.abs(guide - cv2.blur(guide, (3, 3))), (3, 3))
    is_sky = (texture < 0.008) & (guide > 0.45) & (y < horizon)
    return depth + cv2.blur(is_sky.astype(np.float32), (3, 3)) ** 2 * 3
