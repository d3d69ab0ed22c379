"""Small in-place edits to ONNX graphs."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import TopologicalSorter

import onnx


def create_identity(source: str, name: str) -> onnx.NodeProto:
    """Return a node that gives the tensor `source` the further name `name`."""
    return onnx.helper.make_node("Identity", [source], [name])


def create_float_tensor(name: str) -> onnx.ValueInfoProto:
    """Return the description of a float32 tensor of any shape."""
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def swap_producers(graph: onnx.GraphProto, first: str, second: str) -> None:
    """Make each tensor the output of the other's node. TensorRT refuses an Identity on uint8."""
    swapped = {first: second, second: first}
    for node in graph.node:
        node.output[:] = [swapped.get(name, name) for name in node.output]


def free_batch_axis(graph: onnx.GraphProto) -> None:
    """Make each Reshape to a constant batch size of 1 keep its input's batch size."""
    constants = {
        node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
    }
    for node in graph.node:
        if node.op_type == "Reshape" and (tensor := constants.get(node.input[1])):
            shape = onnx.numpy_helper.to_array(tensor).copy()
            shape[0] *= shape[0] != 1
            tensor.CopyFrom(onnx.numpy_helper.from_array(shape))


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Keep the `nodes` between the graph's inputs and outputs, in topological order.

    Where two nodes output the same tensor, the later one is kept.
    """
    nodes = list(nodes)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    for tensor in graph.input:
        producers.pop(tensor.name, None)
    dependencies: dict[int, list[int]] = {}
    pending = [producers[output.name] for output in graph.output]
    while pending:
        if (index := pending.pop()) not in dependencies:
            dependencies[index] = [producers[n] for n in nodes[index].input if n in producers]
            pending += dependencies[index]
    ordered = [nodes[index] for index in TopologicalSorter(dependencies).static_order()]
    used_names = {name for node in ordered for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in used_names]
    pruned = onnx.GraphProto(node=ordered, initializer=weights)
    for field in ("node", "initializer", "value_info"):
        graph.ClearField(field)
    graph.MergeFrom(pruned)
