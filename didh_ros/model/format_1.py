"""Takes the network out of a model in format 1, whose graph held the whole path of a frame."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper, numpy_helper

from didh_ros.imaging.arrays import Array
from didh_ros.model.contract import NETWORK_INPUT, NETWORK_OUTPUTS
from didh_ros.model.heads import RGB_MAPS, Head
from didh_ros.model.onnx_edits import create_float_tensor, create_identity, set_nodes

_CONTROLS = 11  # in format 1


def extract_network(graph: onnx.GraphProto, head: Head) -> None:
    """Reduce a format 1 `graph`, in place, to the network that later formats store."""
    nodes = list(graph.node)
    # The network ends with its haze logit. The next steps were `slope * seen + shift`,
    # where the slope is the gain less one and the shift is the offset.
    last = next(i for i, node in enumerate(nodes) if node.name.endswith("/hazy/ReduceMean"))
    product, total = (next(n for n in nodes[last:] if n.op_type == op) for op in ("Mul", "Add"))
    (slope, seen), shift, hazy_logit = product.input, total.input[1], nodes[last].output[0]
    shape = (3, 3, 64, 64) if head == RGB_MAPS else (0, 0, 0, 0)
    constants: dict[str, Array] = {
        "format_1/shape": np.array(shape, np.int64),
        "format_1/one": np.array(1, np.float32),
        # It read one control, for frames in BGR. Its input is now always in RGB.
        "controls": np.zeros(_CONTROLS, np.float32),
    }
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants.items())
    nodes += [
        helper.make_node("Reshape", [NETWORK_INPUT, "format_1/shape"], ["small"]),
        helper.make_node("Add", [slope, "format_1/one"], ["gain"]),
        create_identity(shift, "offset"),
        create_identity(hazy_logit, "hazy_logit"),
        create_identity(seen, "seen"),
    ]
    del graph.input[:], graph.output[:]
    graph.input.append(create_float_tensor(NETWORK_INPUT))
    graph.output.extend(map(create_float_tensor, NETWORK_OUTPUTS))
    set_nodes(graph, nodes)
