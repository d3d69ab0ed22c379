"""Inspection and editing of a detector's ONNX graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper


def get_dimensions(value: onnx.ValueInfoProto) -> list[int]:
    """Return the declared shape of `value`, with 0 for each dynamic axis."""
    return [max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim]


def get_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs of `graph`, without the initializers that old exporters list there."""
    initializer_names = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in initializer_names]


def index_producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Map each tensor name to the node that computes it."""
    return {name: node for node in graph.node for name in node.output}


def iterate_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yield every node of `graph`, including those in the subgraphs of If and Loop."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from iterate_nodes(attribute.g)


def set_outputs(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    """Make the tensors `names` the outputs of `graph`, and remove all that they do not need."""
    required_names = set(names)
    for index in reversed(range(len(graph.node))):
        if required_names.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            required_names.update(graph.node[index].input)
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name not in required_names:
                del values[index]
    del graph.value_info[:], graph.output[:]
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)


def set_reshape_target(graph: onnx.GraphProto, node: onnx.NodeProto, shape: Sequence[int]) -> None:
    """Give the Reshape `node` a constant `shape`, in which 0 copies the input's dimension."""
    node.input[1] = f"{node.output[0]}/target"
    del node.attribute[:]  # With `allowzero`, 0 would be a literal size.
    graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), node.input[1]))


def find_yolox_head(graph: onnx.GraphProto) -> tuple[onnx.NodeProto, list[onnx.NodeProto]] | None:
    """Return the Transpose that yields YOLOX's raw output and the Reshape of each stride.

    YOLOX flattens each stride's map, concatenates them, and moves the anchor axis first. Returns
    None if `graph` has no such pattern.
    """
    producers = index_producers(graph)
    for node in reversed(graph.node):
        concat = producers.get(node.input[0]) if node.op_type == "Transpose" else None
        if concat is not None and concat.op_type == "Concat":
            reshapes = [producers[name] for name in concat.input if name in producers]
            if reshapes and all(reshape.op_type == "Reshape" for reshape in reshapes):
                return node, reshapes
    return None


def extract_yolox_network(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of a YOLOX `model` that takes any batch and size and returns the raw output."""
    network = onnx.ModelProto()
    network.CopyFrom(model)
    head = find_yolox_head(network.graph)
    assert head is not None
    transpose, reshapes = head
    for reshape in reshapes:
        set_reshape_target(network.graph, reshape, [0, 0, -1])
    set_outputs(network.graph, list(transpose.output))
    return network
