"""The detector interface, and operations on its boxes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array

CONFIDENCE_THRESHOLD = 0.5
SAME_OBJECT_IOU = 0.5


class Detection(NamedTuple):
    """One detected object."""

    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels."""
    score: float
    label: str


Detector = Callable[[Array], list[Detection]]
"""Takes an H x W x 3 uint8 RGB image."""


def compute_iou(first: Detection, second: Detection) -> float:
    """Return the intersection over union of two detections' boxes."""
    boxes = np.array([first.box, second.box])
    overlap = np.maximum(boxes[:, 2:].min(0) - boxes[:, :2].max(0), 0).prod()
    return overlap / max((boxes[:, 2:] - boxes[:, :2]).prod(1).sum() - overlap, 1e-9)


def filter_confident(
    detections: Iterable[Detection], min_score: float = CONFIDENCE_THRESHOLD
) -> list[Detection]:
    """Return the `detections` that score `min_score` or more."""
    return [detection for detection in detections if detection.score >= min_score]


def suppress_duplicates(
    boxes: Array, scores: Array, min_score: float, iou_threshold: float
) -> Array:
    """Run class-agnostic non-maximum suppression on A x 4 corner `boxes`.

    Returns the indices to keep, best first.
    """
    [indices] = np.nonzero(scores > min_score)
    boxes, scores = boxes[indices], scores[indices]
    corner_and_size = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = cv2.dnn.NMSBoxes(corner_and_size.tolist(), scores.tolist(), min_score, iou_threshold)
    return indices[np.array(kept, int).ravel()]


def draw_detections(
    image: Array, detections: Iterable[Detection], min_score: float = CONFIDENCE_THRESHOLD
) -> Array:
    """Return a copy of `image` with each detection of `min_score` or more outlined."""
    drawn = image.copy()
    thickness = max(image.shape[1] // 600, 1)
    for box, score, label in filter_confident(detections, min_score):
        left, top, right, bottom = map(round, box)
        cv2.rectangle(drawn, (left, top), (right, bottom), (0, 255, 0), thickness)
        caption, corner = f"{label} {score:.2f}", (left, max(top - 4, 12))
        cv2.putText(drawn, caption, corner, 0, 0.4 * thickness, (0, 255, 0), 1, cv2.LINE_AA)
    return drawn
