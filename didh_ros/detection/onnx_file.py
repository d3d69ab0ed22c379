"""Reads a detector's ONNX file, and identifies its format and class names."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from didh_ros.detection import coco, formats
from didh_ros.detection.formats import DetectorFormat, Size
from didh_ros.detection.graph_editing import find_yolox_head, get_dimensions, get_inputs

DEHAZER_PREFIX = "didh/"
"""Starts the name of every tensor that the fused export adds."""
DEFAULT_INPUT_SIDE = 640
_ROW_LENGTH = 6  # A box, a score and a class index.
_YOLOV5_ANCHORS_PER_CELL = 3
_STRIDE_SETS = (formats.STRIDES, (*formats.STRIDES, 64), (4, *formats.STRIDES))
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


@dataclass(frozen=True)
class DetectorFile:
    """A detector's graph, with what is needed to run it."""

    path: Path
    model: onnx.ModelProto
    format: DetectorFormat
    labels: tuple[str, ...]
    input_size: Size
    """The size that the file declares; for a dynamic input, the size that it was exported at."""

    @property
    def is_yolox(self) -> bool:
        return self.format in (formats.YOLOX_RAW, formats.YOLOX_DECODED)

    @property
    def is_fused(self) -> bool:
        """Whether the graph already contains the dehazer."""
        return any(node.output[0].startswith(DEHAZER_PREFIX) for node in self.model.graph.node)

    def check_not_fused(self) -> None:
        """Raise ValueError if the graph contains the dehazer, which would then be applied twice."""
        if self.is_fused:
            raise ValueError(
                f"{self.path} already contains the dehazer: give the original detector, or run "
                "this file directly on the camera's frames"
            )


def read_detector_file(path: Path, labels: Sequence[str] = ()) -> DetectorFile:
    """Read the ONNX detector at `path`. `labels`, if given, replace the file's class names.

    Raises ValueError if the file is damaged, its format is unsupported, or the number of labels
    differs from its number of classes.
    """
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{path} is damaged, or is not an ONNX file: {error}") from error
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if (task := metadata.get("task", "detect")) != "detect":
        raise _build_format_error(path, f"its task is {task!r}, not 'detect'")
    input_size = _get_input_size(path, model.graph, metadata)
    output_shape = _get_output_shape(path, model, input_size)
    detector_format = _identify_format(model.graph, metadata, input_size, output_shape)
    if detector_format is None:
        raise _build_format_error(path, f"its output has the unknown layout {output_shape}")
    names = tuple(labels) or _read_class_names(path, metadata)
    if detector_format.class_axis is not None:
        axis, first_index = detector_format.class_axis
        class_count = output_shape[1 + axis] - first_index
        if names and len(names) != class_count:
            origin = "--labels" if labels else "its metadata"
            raise ValueError(f"{path} has {class_count} classes, but {origin} names {len(names)}")
        if not names and class_count != len(coco.LABELS):
            names = tuple(map(str, range(class_count)))
    return DetectorFile(path, model, detector_format, names or coco.LABELS, input_size)


def write_class_names(model: onnx.ModelProto, labels: Sequence[str]) -> None:
    """Store `labels` in the metadata of `model`, as Ultralytics does."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {"names": repr(dict(enumerate(labels)))})


def read_openvino_model(path: Path, model: onnx.ModelProto, input_size: Size) -> Any:
    """Return `model` as an OpenVINO model with a static input of `input_size`.

    A dynamic batch axis becomes 1. Raises ValueError, naming `path`, if OpenVINO rejects the graph.
    """
    from didh_ros.backends.cpu.runtime import core  # Training on a GPU needs no OpenVINO.

    batch_size = get_dimensions(get_inputs(model.graph)[0])[0] or 1
    try:
        openvino_model = core.read_model(model.SerializeToString())
        openvino_model.reshape([batch_size, 3, *input_size[::-1]])
    except RuntimeError as error:
        raise ValueError(f"OpenVINO cannot load {path}: {error}") from error
    return openvino_model


def _build_format_error(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"{path} is not a YOLOX, Ultralytics YOLO or RT-DETR detector: {reason}. "
        "Wrap any other detector as FILE.py:FACTORY"
    )


def _parse_metadata(path: Path, metadata: dict[str, str], key: str, default: Any) -> Any:
    """Parse the Python literal that Ultralytics stores under `key`."""
    try:
        return ast.literal_eval(metadata[key]) if key in metadata else default
    except (ValueError, SyntaxError) as error:
        raise ValueError(f"{path}: cannot parse the metadata {key}={metadata[key]!r}") from error


def _read_class_names(path: Path, metadata: dict[str, str]) -> tuple[str, ...]:
    names = _parse_metadata(path, metadata, "names", [])
    if isinstance(names, dict):
        names = [names[index] for index in sorted(names, key=int)]
    if not isinstance(names, list | tuple):
        raise ValueError(f"{path}: the metadata names={names!r} is not a list; pass --labels")
    return tuple(map(str, names))


def _get_input_size(path: Path, graph: onnx.GraphProto, metadata: dict[str, str]) -> Size:
    inputs = get_inputs(graph)
    if len(inputs) != 1 or not graph.output:
        raise _build_format_error(path, f"it has {len(inputs)} inputs, {len(graph.output)} outputs")
    shape = get_dimensions(inputs[0])
    if len(shape) != 4 or shape[1] != 3 or inputs[0].type.tensor_type.elem_type not in _FLOAT_TYPES:
        description = onnx.helper.printable_value_info(inputs[0])
        raise _build_format_error(path, f"its input is {description}, not float N x 3 x H x W")
    height, width = np.broadcast_to(_parse_metadata(path, metadata, "imgsz", DEFAULT_INPUT_SIDE), 2)
    return shape[3] or int(width), shape[2] or int(height)


def _get_output_shape(path: Path, model: onnx.ModelProto, input_size: Size) -> list[int]:
    """Return the first output's shape at `input_size`, with 0 where it depends on the image."""
    shape = get_dimensions(model.graph.output[0])
    if shape and all(shape[1:]):
        return shape
    inferred = read_openvino_model(path, model, input_size).output(0).get_partial_shape()
    return [dimension.get_length() if dimension.is_static else 0 for dimension in inferred]


def _identify_format(
    graph: onnx.GraphProto, metadata: dict[str, str], input_size: Size, output_shape: list[int]
) -> DetectorFormat | None:
    if len(output_shape) != 3:
        return None
    _, row_count, column_count = output_shape
    operators = {
        node.op_type for node in graph.node if not node.output[0].startswith(DEHAZER_PREFIX)
    }
    # RT-DETR's deformable attention samples its features with GridSample.
    if metadata.get("head") == "RTDETRDecoder" or "GridSample" in operators:
        # With two classes both layouts have six columns: [boxes, scores] or [boxes, score, class].
        part_counts = [len(node.input) for node in graph.node if node.op_type == "Concat"]
        has_rows = column_count == _ROW_LENGTH and part_counts[-1:] != [2]
        return formats.RT_DETR_ROWS if has_rows else formats.RT_DETR_SCORES
    cell_counts = [len(formats.generate_anchors(*input_size, strides)) for strides in _STRIDE_SETS]
    if row_count == cell_counts[0] and column_count > 5 and find_yolox_head(graph):
        return formats.YOLOX_DECODED if "Exp" in operators else formats.YOLOX_RAW
    if column_count in cell_counts and row_count > 4:
        return formats.ULTRALYTICS
    if row_count / _YOLOV5_ANCHORS_PER_CELL in cell_counts and column_count > 5:
        return formats.YOLOV5
    if column_count == _ROW_LENGTH and operators & {"TopK", "NonMaxSuppression"}:
        return formats.ULTRALYTICS_END_TO_END
    return None
