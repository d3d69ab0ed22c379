"""Rejects YOLOX files from before August 2021, which expect ImageNet normalization.

Nothing in such a file says so, and it has the same graph as a later one. Its inputs should have a
standard deviation near 1, so values up to 255 saturate it and it reports objects everywhere.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from didh_ros.detection.formats import PADDING_VALUE
from didh_ros.detection.onnx_file import DetectorFile
from didh_ros.imaging.arrays import Array

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
# On uniform padding, a current YOLOX-Nano scores under 0.001 and an old one 0.15.
_MAX_BLANK_SCORE = 0.04


def check_yolox_normalization(file: DetectorFile, run_inference: Callable[[Array], Array]) -> None:
    """Raise ValueError if `file` detects objects in a blank input unless it is normalized.

    `run_inference` maps a 3 x H x W float32 input to the A x (5 + classes) output.
    """

    def has_detections(pixels: Array) -> bool:
        output = run_inference(pixels)
        return not (output[:, 4] * output[:, 5:].max(1) < _MAX_BLANK_SCORE).all()

    blank = np.full((3, *file.input_size[::-1]), PADDING_VALUE, np.float32)
    if has_detections(blank) and not has_detections((blank / 255 - _IMAGENET_MEAN) / _IMAGENET_STD):
        raise ValueError(
            f"{file.path} expects ImageNet normalization, as YOLOX did before August 2021: given "
            "values from 0 to 255, it detects objects in a blank image. Export it from YOLOX "
            "0.1.1 or later, or wrap it as FILE.py:FACTORY"
        )
