"""Assembles ONNX graphs from this release's stages and a model's networks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from didh_ros.errors import ModelError
from didh_ros.imaging.sensors import Sensor
from didh_ros.model import contract, format_1
from didh_ros.model.contract import FrameFormat, GraphPart, Resizing
from didh_ros.model.heads import RGB_MAPS, Head
from didh_ros.model.onnx_edits import create_identity, free_batch_axis, set_nodes, swap_producers
from didh_ros.model.presets import ACCURATE, FAST
from didh_ros.model.storage import GRAPH, REFINER_GRAPH, Model, compute_digest

NETWORK_PREFIX, _REFINER_PREFIX = "network/", "refiner/"
BATCH_STAGES_PATH = Path(__file__).parent / "stages" / "batch.onnx"
BATCH_INPUT, BATCH_SMALL_IMAGE = "images", "small_image"


def get_stages_path(sensor: Sensor, head: Head) -> Path:
    """Return the stages' ONNX file. It is exported from PyTorch, so that running needs none."""
    return BATCH_STAGES_PATH.with_name(f"{sensor.layout}_{head.name}.onnx")


def compute_graph_digest(model: Model) -> str:
    """Return a checksum that changes with `model` and with this release's stages."""
    stages = get_stages_path(model.sensor, model.head).read_bytes()
    return compute_digest(repr((model.digests, model.highlight_slope)).encode() + stages)


def build_frame_graph(
    model: Model, frame_format: FrameFormat, part: GraphPart = contract.WHOLE_GRAPH
) -> bytes:
    """Return `part` of the frame graph in ONNX, with its sizes fixed to `frame_format`."""
    stages = onnx.load(get_stages_path(model.sensor, model.head))
    graph = stages.graph
    constants = _select_variants(graph, frame_format, model.sensor)
    constants[contract.HIGHLIGHT_SLOPE] = np.float32(model.highlight_slope)
    specs = frame_format.get_tensor_specs(model.sensor, model.head)
    for tensors, names in zip((graph.input, graph.output), part, strict=True):
        del tensors[:]
        tensors.extend(_describe_tensor(name, *specs[name]) for name in names)
    _insert_networks(graph, model, _load_network_graph(model), frame_format.preset, constants)
    return stages.SerializeToString()


def build_batch_graph(
    model: Model, width: int, height: int, *, preset: str, strength: float, max_gain: float
) -> onnx.ModelProto:
    """Return a graph from `images` to `dehazed`: float32, N x 3 x `height` x `width`, RGB, 0 to 1.

    Each image is a still, and a clear one is returned exactly. `preset` is any but `auto`.

    Raises:
        ModelError: `model` is not an RGB `maps` model.
    """
    if model.head != RGB_MAPS:
        raise ModelError(f"{model.directory} is not an RGB `maps` model, which a batch needs")
    stages, network = onnx.load(BATCH_STAGES_PATH), _load_network_graph(model)
    free_batch_axis(network)
    graph, shape = stages.graph, ("batch", 3, height, width)
    constants = _get_refiner_size_constants((width, height)) | {
        contract.HIGHLIGHT_SLOPE: np.float32(model.highlight_slope),
        "strength": np.float32(strength),
        "max_gain": np.float32(max_gain),
    }
    del graph.input[:], graph.output[:]
    graph.input.append(_describe_tensor(BATCH_INPUT, shape, "float32"))
    graph.output.append(_describe_tensor("dehazed", shape, "float32"))
    graph.node.append(create_identity(contract.PRESET_IMAGES[preset], "dehazed"))
    if max(width, height) <= contract.REFINER_MAX_SIDE:
        # OpenVINO takes several times the map network's time to average blocks of one pixel.
        graph.node.append(create_identity(contract.PRESET_IMAGES[FAST], BATCH_SMALL_IMAGE))
    _insert_networks(graph, model, network, preset, constants)
    return stages


def _load_network_graph(model: Model) -> onnx.GraphProto:
    network = onnx.load_from_string(model.read_file(GRAPH)).graph
    if model.format == 1:
        format_1.extract_network(network, model.head)
    return network


def _insert_networks(
    graph: onnx.GraphProto,
    model: Model,
    network: onnx.GraphProto,
    preset: str,
    constants: Mapping[str, np.generic],
) -> None:
    """Join the networks into the stages in `graph`, and keep only what its outputs need."""
    subgraphs = {NETWORK_PREFIX: network}
    if preset == ACCURATE:
        subgraphs[_REFINER_PREFIX] = onnx.load_from_string(model.read_file(REFINER_GRAPH)).graph
    nodes = list(graph.node)
    for prefix, subgraph in subgraphs.items():
        nodes += [create_identity(tensor.name, prefix + tensor.name) for tensor in subgraph.input]
        for name in (tensor.name for tensor in subgraph.output):
            is_transmission = name == contract.TRANSMISSION
            stage_name = contract.RAW_TRANSMISSION if is_transmission else name
            nodes.append(create_identity(prefix + name, stage_name))
        onnx.compose.add_prefix_graph(subgraph, prefix, inplace=True)
        nodes += subgraph.node
        graph.initializer.extend(subgraph.initializer)
    for name, value in constants.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    set_nodes(graph, nodes)


def _select_variants(
    graph: onnx.GraphProto, frame_format: FrameFormat, sensor: Sensor
) -> dict[str, np.generic]:
    """Connect the stages' variants for `frame_format`, and return the constants that they read."""
    constants = _get_refiner_size_constants(frame_format.output_size)
    if frame_format.sample_bytes == 1:
        for names in zip(contract.LIGHT, contract.LIGHT_OF_BYTES, strict=True):
            swap_producers(graph, *names)
    if resizing := frame_format.get_resizing(sensor):
        swap_producers(graph, contract.LEVELS, contract.RESIZED_LEVELS[resizing.is_coarse])
        constants |= zip(contract.RESIZING_INPUTS, map(np.int64, resizing[1:]), strict=True)
    swap_producers(graph, "image", contract.PRESET_IMAGES[frame_format.preset])
    return constants


def _get_refiner_size_constants(image_size: tuple[int, int]) -> dict[str, np.generic]:
    values = Resizing.from_image_to_refiner(image_size)[1:]
    return dict(zip(contract.REFINER_SIZE_INPUTS, map(np.int64, values), strict=True))


def _describe_tensor(name: str, shape: Sequence[int | str], dtype: str) -> onnx.ValueInfoProto:
    element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, element_type, shape)
