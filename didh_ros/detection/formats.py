"""The preprocessing and the output layout of each supported detector format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array

Size = tuple[int, int]
"""(width, height) in pixels."""

STRIDES = (8, 16, 32)
PADDING_VALUE = 114
_MAX_LOG_SIZE = 8  # Keeps exp() finite in FP16.


class Letterbox(NamedTuple):
    """The rectangle that an image occupies in a detector's input, in input pixels."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Preprocessing:
    """How an RGB image becomes a detector's input tensor."""

    max_value: float
    """The input value of white."""
    is_bgr: bool
    alignment: Literal["top_left", "centre", "stretch"]
    downscale_interpolation: int = cv2.INTER_LINEAR

    def compute_letterbox(self, image_size: Size, input_size: Size) -> Letterbox:
        """Return where an image of `image_size` lies in an input of `input_size`."""
        if self.alignment == "stretch":
            return Letterbox(0, 0, *input_size)
        scale = min(input_size[0] / image_size[0], input_size[1] / image_size[1])
        width, height = (max(round(side * scale), 1) for side in image_size)
        if self.alignment == "top_left":
            return Letterbox(0, 0, width, height)
        return Letterbox((input_size[0] - width) // 2, (input_size[1] - height) // 2, width, height)

    def build_input(self, image: Array, letterbox: Letterbox, input_size: Size) -> Array:
        """Resize the H x W x 3 uint8 RGB `image` into `letterbox`, and pad it to `input_size`.

        Returns a 3 x height x width float32 array, in the detector's scale and channel order.
        """
        left, top, width, height = letterbox
        interpolation = self.downscale_interpolation if width < image.shape[1] else cv2.INTER_LINEAR
        padded = np.full((*input_size[::-1], 3), PADDING_VALUE, np.uint8)
        padded[top : top + height, left : left + width] = cv2.resize(
            image, (width, height), interpolation=interpolation
        )
        planes = np.stack(cv2.split(padded)[:: -1 if self.is_bgr else 1])
        return planes * np.float32(self.max_value / 255)


class Predictions(NamedTuple):
    """One image's candidates before non-maximum suppression."""

    boxes: Array
    """A x 4: left, top, right and bottom, in input pixels."""
    scores: Array
    class_indices: Array


@dataclass(frozen=True)
class DetectorFormat:
    """A family of ONNX exports."""

    name: str
    preprocessing: Preprocessing
    decode_output: Callable[[Array, Size], Predictions]
    """Takes one image's output and the input size."""
    class_axis: tuple[int, int] | None
    """(the axis of one image's output that holds class scores, the index of the first score).

    None if the output holds a class index instead.
    """


def generate_anchors(height: int, width: int, strides: tuple[int, ...] = STRIDES) -> Array:
    """Return the column, row and stride of each grid cell of an input, as A x 3 float32."""
    levels = []
    for stride in strides:
        rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.vstack(levels).astype(np.float32)


def decode_yolox_boxes(output: Any, anchors: Any) -> tuple[Any, Any]:
    """Return the top-left and bottom-right corners of YOLOX's raw ... x A x 4+ `output`.

    Accepts numpy arrays or PyTorch tensors.
    """
    centre = (output[..., :2] + anchors[:, :2]) * anchors[:, 2:]
    half_size = np.e ** output[..., 2:4].clip(max=_MAX_LOG_SIZE) * anchors[:, 2:] / 2
    return centre - half_size, centre + half_size


def _convert_to_corners(boxes: Array) -> Array:
    """Convert the first four columns from centre and size to corners."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def _select_best_class(boxes: Array, class_scores: Array, objectness: Any = 1) -> Predictions:
    return Predictions(boxes, class_scores.max(1) * objectness, class_scores.argmax(1))


def _decode_raw_yolox(output: Array, size: Size) -> Predictions:
    corners = decode_yolox_boxes(output, generate_anchors(*size[::-1]))
    return _select_best_class(np.hstack(corners), output[:, 5:], output[:, 4])


def _decode_with_objectness(output: Array, _size: Size) -> Predictions:
    return _select_best_class(_convert_to_corners(output), output[:, 5:], output[:, 4])


def _decode_channels_first(output: Array, _size: Size) -> Predictions:
    return _select_best_class(_convert_to_corners(output.T), output.T[:, 4:])


def _decode_rows(output: Array, _size: Size) -> Predictions:
    return Predictions(output[:, :4], output[:, 4], output[:, 5].astype(int))


def _decode_normalized_scores(output: Array, size: Size) -> Predictions:
    return _select_best_class(_convert_to_corners(output) * np.tile(size, 2), output[:, 4:])


def _decode_normalized_rows(output: Array, size: Size) -> Predictions:
    boxes = _convert_to_corners(output) * np.tile(size, 2)
    return _decode_rows(output, size)._replace(boxes=boxes)


_YOLOX_INPUT = Preprocessing(255, True, "top_left", cv2.INTER_AREA)
_ULTRALYTICS_INPUT = Preprocessing(1, False, "centre")
_RT_DETR_INPUT = Preprocessing(1, False, "stretch")

YOLOX_RAW = DetectorFormat("YOLOX", _YOLOX_INPUT, _decode_raw_yolox, (1, 5))
YOLOX_DECODED = DetectorFormat("decoded YOLOX", _YOLOX_INPUT, _decode_with_objectness, (1, 5))
YOLOV5 = DetectorFormat("YOLOv5", _ULTRALYTICS_INPUT, _decode_with_objectness, (1, 5))
ULTRALYTICS = DetectorFormat("Ultralytics YOLO", _ULTRALYTICS_INPUT, _decode_channels_first, (0, 4))
ULTRALYTICS_END_TO_END = DetectorFormat(
    "end-to-end Ultralytics YOLO", _ULTRALYTICS_INPUT, _decode_rows, None
)
RT_DETR_SCORES = DetectorFormat("RT-DETR", _RT_DETR_INPUT, _decode_normalized_scores, (1, 4))
RT_DETR_ROWS = DetectorFormat("RT-DETR", _RT_DETR_INPUT, _decode_normalized_rows, None)
