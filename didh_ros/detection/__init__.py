"""Object detectors, for benchmarks, training, the detector node and the fused export."""

from __future__ import annotations

import runpy
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from didh_ros.detection.base import (
    CONFIDENCE_THRESHOLD,
    Detection,
    Detector,
    draw_detections,
    filter_confident,
)
from didh_ros.detection.hub import HubDetector

__all__ = [
    "CONFIDENCE_THRESHOLD",
    "DEFAULT_DETECTOR",
    "LABELS_DESCRIPTION",
    "Detection",
    "Detector",
    "draw_detections",
    "filter_confident",
    "load_detector",
    "parse_labels",
]

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
LABELS_DESCRIPTION = "Class names of an ONNX detector: a,b,c or FILE.txt with one per line."


def load_detector(name: str, labels: Sequence[str] = ()) -> Detector:
    """Load `FILE.onnx`, `FILE.py:FACTORY`, `MODULE:FACTORY`, or a Hugging Face model.

    `labels` are the class names of an ONNX file, in class order. Raises ValueError for an
    unsupported file, and ImportError if the detector needs an extra that is not installed.
    """
    if is_onnx(name):
        from didh_ros.detection.onnx_detector import OnnxDetector
        from didh_ros.detection.onnx_file import read_detector_file

        return OnnxDetector(read_detector_file(Path(name).expanduser(), labels))
    if labels:
        raise ValueError(f"labels apply only to an ONNX file, but the detector is {name!r}")
    if ":" not in name:
        return HubDetector(name)
    detect = call_factory(name)
    return lambda image: [
        Detection(tuple(map(float, box)), float(score), str(label))  # type: ignore[arg-type]
        for box, score, label in detect(image)
    ]


def parse_labels(text: str) -> tuple[str, ...]:
    """Parse class names: separated by commas, or one per line in a .txt or .names file."""
    if text.lower().endswith((".txt", ".names")):
        names = Path(text).expanduser().read_text("utf-8-sig").strip().splitlines()
    else:
        names = text.split(",") if text else []
    labels = tuple(name.strip() for name in names)
    if "" in labels:
        raise ValueError(f"class {labels.index('')} has an empty name in the labels {text!r}")
    return labels


def is_onnx(name: str) -> bool:
    """Return whether the detector `name` is an ONNX file."""
    return name.lower().endswith(".onnx")


def call_factory(name: str) -> Any:
    """Call `FILE.py:FACTORY` or `MODULE:FACTORY`. Raises ValueError if FACTORY is undefined."""
    location, _, attribute = name.rpartition(":")
    is_file = location.endswith(".py")
    namespace = runpy.run_path(location) if is_file else vars(import_module(location))
    if attribute not in namespace:
        raise ValueError(f"{location} has no {attribute}")
    return namespace[attribute]()
