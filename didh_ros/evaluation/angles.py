"""Scenes with all four angles at every pixel: directories of 0.png, 45.png, 90.png, 135.png."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from didh_ros.evaluation.polar_baselines import compute_polanalyser_angles
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.demosaic import demosaic
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import ANGLES, PERIOD, get_default_mosaic_sensor, get_site
from didh_ros.io.images import read_image

_BORDER = 8


def find_scenes(directory: Path) -> list[Path]:
    """Return the scenes among `directory` and its immediate subdirectories."""
    candidates = [directory, *sorted(directory.iterdir())] if directory.is_dir() else []
    return [
        candidate
        for candidate in candidates
        if all((candidate / f"{a}.png").is_file() for a in ANGLES)
    ]


def read_angles(scene: Path) -> Array:
    """Return the angles of `scene` as 4 x H x W, with a last axis of RGB if it is in colour."""
    angles = np.array([read_image(scene / f"{angle}.png")[0] for angle in ANGLES])
    return angles[..., ::-1] if angles.ndim == 4 else angles


def to_mosaic(angles: Array) -> Array:
    """Sample `angles` as the mono sensor does, or as the colour sensor if they are RGB."""
    mosaic = np.empty(angles.shape[1:3], angles.dtype)
    for row, column in np.ndindex(PERIOD, PERIOD):
        angle, colour = get_site(row, column)
        plane = angles[angle, ..., colour] if angles.ndim == 4 else angles[angle]
        mosaic[row::PERIOD, column::PERIOD] = plane[row::PERIOD, column::PERIOD]
    return mosaic


def to_frame(angles: Array) -> Frame:
    """Return the mosaic of `angles` as a frame of the matching sensor."""
    return Frame(to_mosaic(angles), get_default_mosaic_sensor(has_colour_filters=angles.ndim == 4))


def score_demosaicing(scene: Path) -> list[dict[str, Any]]:
    """Return the PSNR of the demosaiced angles, by sensor. The mono one samples only green."""
    angles = read_angles(scene)
    truths = [angles[..., 1], angles] if angles.ndim == 4 else [angles]
    rows = []
    for truth in truths:
        frame = to_frame(truth)
        row = {"scene": scene.name, "camera": frame.sensor.name}
        scores = {"didh": _compute_psnr(demosaic(frame.pixels, frame.sensor.name).angles, truth)}
        if find_spec("polanalyser"):
            baseline_angles = np.array(compute_polanalyser_angles(frame))
            scores["polanalyser"] = _compute_psnr(
                baseline_angles[..., ::-1] if baseline_angles.ndim == 4 else baseline_angles, truth
            )
        rows.append({**row, **scores})
    return rows


def _compute_psnr(angles: Array, truth: Array) -> float:
    inside = np.s_[:, _BORDER:-_BORDER, _BORDER:-_BORDER]
    actual, expected = (part[inside].astype(np.float32).reshape(4, -1) for part in (angles, truth))
    return cv2.PSNR(actual, expected, float(np.iinfo(truth.dtype).max))
