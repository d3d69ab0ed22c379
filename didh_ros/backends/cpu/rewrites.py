"""Forms of a graph's operations that OpenVINO runs faster, and that give the same answer.

A convolution or a pooling leaves its channels interleaved, or padded to a whole vector, and the
steps after it keep that layout. On maps with a few channels, they then take several times as long.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from didh_ros.backends.cpu.runtime import NodeFactory, create_polynomial, create_scalar, ops, ov

_LANES = 8  # floats in a vector
_ROOTS_BEFORE_LOG = 4


def rewrite_graph(graph: ov.Model) -> None:
    """Rewrite `graph` in place. Its sizes must be static, with a batch of one frame."""
    for node in graph.get_ordered_ops():
        if rewrite_node := _REWRITES.get(node.get_type_name()):
            consumers = node.output(0).get_target_inputs()
            result = rewrite_node(node).output(0)
            for consumer in consumers:
                consumer.replace_source_output(result)
    graph.validate_nodes_and_infer_types()


def _rewrite_logarithm(log: Any) -> Any:
    """OpenVINO's Log is scalar. This series is within 0.0001 for values from 1e-4 to 1e4."""
    root = log.input_value(0)
    for _ in range(_ROOTS_BEFORE_LOG):
        root = ops.sqrt(root)
    # The root's logarithm is 2 atanh(z), and this is that series.
    z = (root - create_scalar(1)) / (root + create_scalar(1))
    coefficients = [2 * 2**_ROOTS_BEFORE_LOG / power for power in (7, 5, 3, 1)]
    return z * create_polynomial(coefficients, z * z)


def _rewrite_pooling(pool: Any) -> Any:
    """Where blocks are pooled, each row of the result can be a channel, which needs no padding."""
    planes, settings = pool.input_value(0), pool.get_attributes()
    _, channels, height, width = planes.shape
    side = settings["kernel"][0]
    if channels < _LANES and pool.get_type_name() == "AvgPool" and any(settings["pads_begin"]):
        return _rewrite_box_filter(pool)
    if channels >= _LANES or height != side * pool.output(0).shape[2]:
        return pool
    rows = ops.reshape(planes, [1, -1, side, width], False)
    pooled = NodeFactory("opset8").create(pool.get_type_name(), [rows.output(0)], settings)
    return _reshape_like(pool, pooled.output(0))


def _rewrite_box_filter(pool: Any) -> Any:
    """Sum shifted planes along each axis, and divide by the number of pixels in each window."""
    planes, settings = pool.input_value(0), pool.get_attributes()
    padding = [side // 2 for side in settings["kernel"]]
    is_centred = settings["pads_begin"] == settings["pads_end"] == padding
    if not (is_centred and settings["exclude-pad"] and planes.shape == pool.output(0).shape):
        return pool
    counts = []
    for axis, side, length in zip((2, 3), settings["kernel"], list(planes.shape)[2:], strict=True):
        counts.append(np.convolve(np.ones(length), np.ones(side))[side // 2 :][:length])
        widths = [side // 2 * (index == axis) for index in range(4)]
        padded = ops.pad(planes, widths, widths, "constant")
        shifted = (ops.slice(padded, [i], [i + length], [1], [axis]) for i in range(side))
        planes = reduce(ops.add, shifted)
    return planes * ops.convert_like(
        ops.constant((1 / np.outer(*counts)).astype(np.float32)), planes
    )


def _rewrite_convolution(convolution: Any) -> Any:
    """A head is 1x1, so it is also a product of matrices, and that gives planes.

    A network's inner layers fill whole vectors, and stay convolutions.
    """
    features, kernel = convolution.input_values()
    outputs, inputs, *sides = kernel.shape
    if outputs % _LANES == 0 or sides != [1, 1]:
        return convolution
    cells = ops.reshape(ops.transpose(features, [0, 2, 3, 1]), [-1, inputs], False)
    planes = ops.matmul(ops.reshape(kernel, [outputs, inputs], False), cells, False, True)
    return _reshape_like(convolution, planes)


def _rewrite_mean(mean: Any) -> Any:
    """Replace the mean of a single value, which OpenVINO computes slowly, with a reshape."""
    values = mean.input_value(0)
    is_single = math.prod(values.shape) == math.prod(mean.output(0).shape)
    return _reshape_like(mean, values) if is_single else mean


def _reshape_like(node: Any, values: Any) -> Any:
    return ops.reshape(values, list(node.output(0).shape), False)


_REWRITES = {
    "Log": _rewrite_logarithm,
    "AvgPool": _rewrite_pooling,
    "MaxPool": _rewrite_pooling,
    "Convolution": _rewrite_convolution,
    "ReduceMean": _rewrite_mean,
}
