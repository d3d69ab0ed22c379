"""Extracts the network from an Ultralytics export, so that it takes any batch and size.

A static export has its input size in its anchors and in the shapes of its attention blocks. Cutting
the graph at the head's last convolutions removes the anchors and any built-in suppression.
"""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from didh_ros.detection.graph_editing import (
    get_dimensions,
    get_inputs,
    index_producers,
    set_outputs,
    set_reshape_target,
)


def extract_ultralytics_network(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `model`, for `OnnxModule`, whose outputs are the head's N x C x H x W maps.

    Each stride has two, and its box map comes before its map of class logits.
    """
    network = onnx.ModelProto()
    network.CopyFrom(model)
    graph = network.graph
    set_outputs(graph, _find_head_maps(graph))
    if all(get_dimensions(get_inputs(graph)[0])[2:]):
        _make_attention_resizable(graph)
    return network


def _find_head_maps(graph: onnx.GraphProto) -> list[str]:
    """Search depth-first from the output, in input order, for the nearest convolutions."""
    producers = index_producers(graph)
    map_names, visited, stack = [], set(), [graph.output[0].name]
    while stack:
        node = producers.get(stack.pop())
        if node is None or node.output[0] in visited or node.op_type == "Shape":
            continue
        visited.add(node.output[0])
        if node.op_type == "Conv" and not _follows_softmax(node, producers):
            map_names.append(node.output[0])
        else:
            stack += reversed(node.input)
    return map_names


def _follows_softmax(node: onnx.NodeProto, producers: dict[str, onnx.NodeProto]) -> bool:
    """Return whether `node` is the convolution that takes the mean of a box distribution."""
    source = producers.get(node.input[0])
    if source is not None and source.op_type in ("Transpose", "Cast"):
        return _follows_softmax(source, producers)
    return source is not None and source.op_type == "Softmax"


def _make_attention_resizable(graph: onnx.GraphProto) -> None:
    """Rewrite the Reshape that flattens a block's input, and those that restore its H x W."""
    producers, nodes, size_name = index_producers(graph), [], None
    constants = {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
    }
    for node in map(copy.deepcopy, graph.node):
        target = constants.get(node.input[1]) if node.op_type == "Reshape" else None
        if target is not None and list(target.dims) == [4]:
            shape = numpy_helper.to_array(target).tolist()
            source = producers.get(node.input[0])
            if source is not None and source.op_type == "Conv":
                size_name = f"{node.output[0]}/size"
                nodes.append(helper.make_node("Shape", node.input[:1], [size_name], start=2))
                set_reshape_target(graph, node, [0, shape[1], shape[2], -1])
            elif size_name:
                prefix_name, node.input[1] = (f"{node.output[0]}/{n}" for n in ("prefix", "target"))
                prefix = np.array([0, shape[1]], np.int64)
                graph.initializer.append(numpy_helper.from_array(prefix, prefix_name))
                nodes.append(
                    helper.make_node("Concat", [prefix_name, size_name], node.input[1:], axis=0)
                )
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
