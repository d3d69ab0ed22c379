"""Runs a detector's ONNX file on the CPU, in OpenVINO."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import helper

from didh_ros.detection import formats
from didh_ros.detection.base import Detection, suppress_duplicates
from didh_ros.detection.formats import Letterbox, Size
from didh_ros.detection.graph_editing import extract_yolox_network
from didh_ros.detection.normalization import check_yolox_normalization
from didh_ros.detection.onnx_file import DEFAULT_INPUT_SIDE, DetectorFile, read_openvino_model
from didh_ros.imaging.arrays import Array

_MIN_SCORE, _DUPLICATE_IOU, _MAX_DETECTIONS = 0.01, 0.65, 100  # YOLOX's settings for COCO.
_MAX_COMPILED_SIZES = 16


class OnnxDetector:
    """A `Detector` for `file`.

    A file runs at its own input size. The exception is YOLOX, which runs at the image's aspect
    ratio with a longer side of 640 pixels, unless the file is fused.
    Raises ValueError for a YOLOX that expects ImageNet normalization.
    """

    def __init__(self, file: DetectorFile) -> None:
        self.file = file
        self._is_resizable = file.is_yolox and not file.is_fused
        self._model = extract_yolox_network(file.model) if self._is_resizable else file.model
        self._format = formats.YOLOX_RAW if self._is_resizable else file.format
        self._get_request = lru_cache(_MAX_COMPILED_SIZES)(self._compile_request)
        if self._is_resizable:
            check_yolox_normalization(file, self.run_inference)

    def __call__(self, image: Array) -> list[Detection]:
        """Return up to 100 detections in the H x W x 3 uint8 RGB `image`, best first."""
        image_size = (image.shape[1], image.shape[0])
        letterbox, input_size = self._plan_input(image_size)
        output = self.run_inference(
            self._format.preprocessing.build_input(image, letterbox, input_size)
        )
        boxes, scores, class_indices = self._format.decode_output(output, input_size)
        scale = np.divide(image_size, letterbox[2:])
        boxes = (boxes - np.tile(letterbox[:2], 2)) * np.tile(scale, 2)
        kept = suppress_duplicates(boxes, scores, _MIN_SCORE, _DUPLICATE_IOU)[:_MAX_DETECTIONS]
        labels = dict(enumerate(self.file.labels))
        return [
            Detection(tuple(box.tolist()), score.item(), labels.get(index, str(index)))
            for box, score, index in zip(
                boxes[kept], scores[kept], class_indices[kept], strict=True
            )
        ]

    def run_inference(self, pixels: Array) -> Array:
        """Return the float32 output for one preprocessed 3 x H x W input."""
        request = self._get_request((pixels.shape[2], pixels.shape[1]))
        request.run(pixels)
        return request.outputs[0][0].astype(np.float32)

    def specialize_file(self, image_size: Size) -> DetectorFile:
        """Return the graph that runs on images of `image_size`, as a file with that input size."""
        if not self._is_resizable:
            return self.file
        model, input_size = copy.deepcopy(self._model), self._plan_input(image_size)[1]
        anchor_count = len(formats.generate_anchors(*input_size[::-1]))
        for value, shape in (
            (model.graph.input[0], [1, 3, *input_size[::-1]]),
            (model.graph.output[0], [1, anchor_count, 5 + len(self.file.labels)]),
        ):
            element_type = self._model.graph.input[0].type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(element_type, shape))
        return replace(self.file, model=model, format=self._format, input_size=input_size)

    def _plan_input(self, image_size: Size) -> tuple[Letterbox, Size]:
        compute_letterbox = self._format.preprocessing.compute_letterbox
        if not self._is_resizable:
            return compute_letterbox(image_size, self.file.input_size), self.file.input_size
        letterbox = compute_letterbox(image_size, (DEFAULT_INPUT_SIDE, DEFAULT_INPUT_SIDE))
        width, height = (side + -side % formats.STRIDES[-1] for side in letterbox[2:])
        return letterbox, (width, height)

    def _compile_request(self, input_size: Size) -> Any:
        from didh_ros.backends.cpu.runtime import Request

        return Request(read_openvino_model(self.file.path, self._model, input_size), threads=0)
