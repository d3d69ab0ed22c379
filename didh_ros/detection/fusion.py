"""The fused export: a detector's ONNX graph with the dehazer in front of it.

images -> crop the letterbox -> RGB from 0 to 1 -> dehazer -> add the change -> paste -> detector
"""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter

from didh_ros.core.config import DehazeConfig
from didh_ros.detection.formats import Letterbox, Preprocessing, Size
from didh_ros.detection.graph_editing import get_dimensions, get_inputs, iterate_nodes
from didh_ros.detection.onnx_file import DEHAZER_PREFIX, DetectorFile
from didh_ros.imaging.sensors import RGB
from didh_ros.model.graph import build_batch_graph
from didh_ros.model.presets import resolve_preset
from didh_ros.model.storage import open_model
from didh_ros.version import __version__

_ONNX_DOMAINS = ("", "ai.onnx")
_END_OF_AXIS = 2**31 - 1  # TensorRT clamps larger indices, with a warning.


def fuse_detector(
    file: DetectorFile, camera_size: Size, config: DehazeConfig, *, is_gpu: bool
) -> onnx.ModelProto:
    """Return the detector in `file` with the dehazer in front, for frames of `camera_size`.

    The result has the detector's inputs, outputs and metadata, and its `doc_string` summarizes the
    dehazer's settings. `config` gives the model, preset, strength and max_gain, and `is_gpu`
    resolves the preset `auto`.

    Raises:
        ValueError: `file` already contains the dehazer, or the opsets cannot be reconciled.
        ModelError: `config.model` is not an RGB model.
    """
    file.check_not_fused()
    model = open_model(config.model, RGB)
    preset = resolve_preset(config.preset, model, is_gpu)
    letterbox = file.format.preprocessing.compute_letterbox(camera_size, file.input_size)
    dehazer = build_batch_graph(
        model,
        letterbox.width,
        letterbox.height,
        preset=preset,
        strength=config.strength,
        max_gain=config.max_gain,
    )
    fused = insert_dehazer(file, dehazer, letterbox)
    fused.doc_string = (
        f"{file.format.name} behind didh_ros {__version__} (model {model.directory.name}, preset "
        f"{preset}). For {camera_size[0]}x{camera_size[1]} frames, it dehazes the "
        f"{letterbox.width}x{letterbox.height} pixels at column {letterbox.left}, row "
        f"{letterbox.top} of the {file.input_size[0]}x{file.input_size[1]} input."
    )
    return fused


def insert_dehazer(
    file: DetectorFile, dehazer: onnx.ModelProto, letterbox: Letterbox
) -> onnx.ModelProto:
    """Return a copy of `file.model` in which `dehazer` processes the `letterbox` of the input.

    `dehazer` maps float32 N x 3 x height x width RGB from 0 to 1 to the same. Raises ValueError if
    either graph cannot be converted to the other's opset.
    """
    opset = max(_get_opset(file.model), _get_opset(dehazer))
    fused = _convert_opset(file.model, opset, str(file.path))
    dehazer = _convert_opset(dehazer, opset, "the dehazer")
    onnx.compose.add_prefix_graph(dehazer.graph, f"{DEHAZER_PREFIX}dehazer/", inplace=True)
    fused.ir_version = max(file.model.ir_version, dehazer.ir_version)
    # The converter drops metadata, and rewrites declared shapes with what it infers.
    fused.ClearField("metadata_props")
    fused.metadata_props.extend(file.model.metadata_props)
    graph = fused.graph
    del graph.input[:], graph.output[:]
    graph.input.extend(get_inputs(file.model.graph))
    graph.output.extend(file.model.graph.output)

    images, builder = graph.input[0], _FrontEndBuilder()
    content, margins = builder.crop_letterbox(images, letterbox, file.input_size)
    element_type = images.type.tensor_type.elem_type
    pixels = builder.apply_dehazer(content, dehazer.graph, file.format.preprocessing, element_type)
    for axis, before, after in reversed(margins):
        pixels = builder.add_node("Concat", *before, pixels, *after, axis=axis)
    for node in iterate_nodes(graph):
        node.input[:] = [pixels if name == images.name else name for name in node.input]
    nodes = [*builder.nodes, *map(copy.deepcopy, graph.node)]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.extend(builder.initializers)
    return fused


class _FrontEndBuilder:
    """Collects the nodes that precede the detector."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Return the new node's output name. An input that is not a name becomes an initializer."""
        output = f"{DEHAZER_PREFIX}{operator}_{len(self.nodes)}"
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}/constant_{index}")
            if not isinstance(value, str):
                self.initializers.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def crop_letterbox(
        self, images: onnx.ValueInfoProto, letterbox: Letterbox, input_size: Size
    ) -> tuple[str, list[tuple[int, list[str], list[str]]]]:
        """Return the image inside `letterbox`, and each padded axis with its margins on both sides.

        A dynamic axis of `images` stays dynamic if it is padded, because Ultralytics pads a dynamic
        input only to a multiple of the stride. An axis that the image fills is made static, so that
        a runtime rejects an input of another scale instead of dehazing only a part of it.
        """
        content, margins = images.name, []
        for axis, offset, length, input_length in (
            (2, letterbox.top, letterbox.height, input_size[1]),
            (3, letterbox.left, letterbox.width, input_size[0]),
        ):
            if length == input_length:
                images.type.tensor_type.shape.dim[axis].dim_value = length
                continue
            start: Any = [offset]
            end: Any = [offset + length]
            if offset and not get_dimensions(images)[axis]:
                actual_length = self.add_node("Shape", content, start=axis, end=axis + 1)
                start = self.add_node("Div", self.add_node("Sub", actual_length, [length]), [2])
                end = self.add_node("Add", start, [length])
            before = [self.add_node("Slice", content, [0], start, [axis])] if offset else []
            after = [self.add_node("Slice", content, end, [_END_OF_AXIS], [axis])]
            margins.append((axis, before, after))
            content = self.add_node("Slice", content, start, end, [axis])
        static_shape = [0, 3, letterbox.height, letterbox.width]
        return self.add_node("Reshape", content, static_shape), margins

    def apply_dehazer(
        self,
        content: str,
        dehazer: onnx.GraphProto,
        preprocessing: Preprocessing,
        element_type: int,
    ) -> str:
        """Return `content` dehazed, in its own scale, channel order and `element_type`."""
        original = self.add_node("Cast", content, to=TensorProto.FLOAT)
        rgb = self._reverse_channels(original) if preprocessing.is_bgr else original
        max_value = np.float32(preprocessing.max_value)
        rgb = self.add_node("Div", rgb, max_value) if max_value != 1 else rgb
        self.nodes += [helper.make_node("Identity", [rgb], [dehazer.input[0].name]), *dehazer.node]
        self.initializers += dehazer.initializer
        dehazed = dehazer.output[0].name
        if max_value != 1 or preprocessing.is_bgr:
            # Scaling the change, not the image, leaves a clear frame free of rounding errors.
            change = self.add_node("Mul", self.add_node("Sub", dehazed, rgb), max_value)
            change = self._reverse_channels(change) if preprocessing.is_bgr else change
            dehazed = self.add_node("Add", original, change)
        return self.add_node("Cast", dehazed, to=element_type)

    def _reverse_channels(self, pixels: str) -> str:
        return self.add_node("Gather", pixels, [2, 1, 0], axis=1)


def _get_opset(model: onnx.ModelProto) -> int:
    return max(entry.version for entry in model.opset_import if entry.domain in _ONNX_DOMAINS)


def _convert_opset(model: onnx.ModelProto, opset: int, description: str) -> onnx.ModelProto:
    """Return a copy of `model` at `opset`."""
    if _get_opset(model) == opset:
        return copy.deepcopy(model)
    try:
        return version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ValueError(
            f"cannot convert {description} from opset {_get_opset(model)} to {opset}: export the "
            f"detector with opset 17. {error}"
        ) from error
