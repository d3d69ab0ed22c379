"""An ONNX graph as a frozen PyTorch module, so that gradients pass through it.

onnx2torch cannot do this job: it rejects opset 18 and later, which Ultralytics exports.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_INTEGER_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def _convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    strides, dilations = attributes.get("strides", 1), attributes.get("dilations", 1)
    padding = attributes.get("pads", [0, 0])[:2]
    return F.conv2d(features, weight, bias, strides, padding, dilations, attributes.get("group", 1))


def _wrap_pooling(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply_pooling(features: Tensor, kernel_shape: list[int], **attributes: Any) -> Tensor:
        strides, pads = attributes.get("strides", 1), attributes.get("pads", [0, 0])
        return pool(features, kernel_shape, strides, pads[:2])

    return apply_pooling


def _slice(features: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * features.ndim
    axes = axes or range(len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps or [1] * len(axes), strict=True):
        index[axis] = slice(start, min(end, features.shape[axis]), step)
    return features[tuple(index)]


def _split(features: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 2) -> Any:
    return features.split(split, axis) if split else features.chunk(num_outputs, axis)


def _reshape(features: Tensor, shape: list[int], **_: Any) -> Tensor:
    return features.reshape([length or features.shape[axis] for axis, length in enumerate(shape)])


def _resize(
    features: Tensor, _region: Any, scales: Any, sizes: Any = None, *, mode: bytes, **_: Any
) -> Tensor:
    target = {"size": sizes[2:]} if sizes else {"scale_factor": scales[2:]}
    return F.interpolate(features, mode="nearest" if mode == b"nearest" else "bilinear", **target)


def _cast(values: Tensor, to: int, **_: Any) -> Tensor:
    """A floating-point tensor keeps its precision, which the caller's autocast decides."""
    if to in _INTEGER_TYPES:
        return values.long()
    return values if values.is_floating_point() else values.float()


def _divide(dividend: Tensor, divisor: Tensor) -> Tensor:
    rounding_mode = None if dividend.is_floating_point() else "trunc"
    return torch.div(dividend, divisor, rounding_mode=rounding_mode)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": _wrap_pooling(F.avg_pool2d),
    "Cast": _cast,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _convolve,
    "Div": _divide,
    "Gather": lambda values, indices, axis=0: values[(*[slice(None)] * axis, indices)],
    "Identity": lambda features: features,
    "LeakyRelu": lambda features, alpha=0.01: F.leaky_relu(features, alpha),
    "MatMul": torch.matmul,
    "MaxPool": _wrap_pooling(F.max_pool2d),
    "Mul": torch.mul,
    "Relu": F.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda features, start=0, end=None: torch.tensor(features.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Silu": F.silu,
    "Slice": _slice,
    "Softmax": lambda features, axis=-1: features.softmax(axis),
    "Split": _split,
    "Sub": torch.sub,
    "Transpose": lambda features, perm: features.permute(perm),
    "Unsqueeze": lambda values, axes: values.unsqueeze(*axes),
}
# After their first input, these take sizes and indices, which PyTorch expects as Python numbers.
_INDEXING_OPERATORS = ("Reshape", "Resize", "Slice", "Split", "Unsqueeze")


def _fuse_silu(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Replace x * sigmoid(x), whose gradient takes four passes, with SiLU, which takes one."""
    sigmoid_inputs = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Sigmoid"}
    fused = [
        onnx.helper.make_node("Silu", node.input[:1], node.output)
        if node.op_type == "Mul" and sigmoid_inputs.get(node.input[1]) == node.input[0]
        else node
        for node in nodes
    ]
    used = {name for node in fused for name in node.input}
    unused = {node.input[1] for node in nodes if node.op_type == "Mul"} - used
    return [node for node in fused if node.op_type != "Sigmoid" or node.output[0] not in unused]


def _read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    return attributes | ({"num_outputs": len(node.output)} if node.op_type == "Split" else {})


class OnnxModule(nn.Module):
    """Runs a single-input `graph` of the operators in a YOLO network, with float32 weights.

    Raises ValueError if the graph has any other operator.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        nodes = [node for node in graph.node if node.op_type != "Constant"]
        if unsupported := sorted({node.op_type for node in nodes} - _OPERATORS.keys()):
            raise ValueError(
                f"cannot train through the ONNX operators {', '.join(unsupported)}: "
                "give the detector as FILE.py:FACTORY"
            )
        stored = {tensor.name: tensor for tensor in graph.initializer} | {
            node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
        }
        constants = {
            name: torch.tensor(onnx.numpy_helper.to_array(tensor))
            for name, tensor in stored.items()
        }
        operand_names = {
            name
            for node in nodes
            for name in node.input[: 1 if node.op_type in _INDEXING_OPERATORS else None]
        }
        self.weight_names = sorted(
            name for name in operand_names & constants.keys() if constants[name].is_floating_point()
        )
        self.weights = nn.ParameterList(constants.pop(name).float() for name in self.weight_names)
        # Sizes and indices stay on the CPU, so that reading them never synchronizes a GPU.
        self.host_constants = constants
        self.steps = [
            (node.op_type, list(node.input), _read_attributes(node), list(node.output))
            for node in _fuse_silu(nodes)
        ]
        self.input_name = graph.input[0].name
        self.output_names = [output.name for output in graph.output]
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Any:
        """Return the graph's output, or a list if it has several."""
        values: dict[str, Any] = {"": None, self.input_name: pixels, **self.host_constants}
        values.update(zip(self.weight_names, self.weights, strict=True))
        for operator, input_names, attributes, output_names in self.steps:
            inputs = [values[name] for name in input_names]
            if operator in _INDEXING_OPERATORS:
                inputs[1:] = [None if value is None else value.tolist() for value in inputs[1:]]
            result = _OPERATORS[operator](*inputs, **attributes)
            results = result if operator == "Split" else [result]
            values.update(zip(output_names, results, strict=True))
        outputs = [values[name] for name in self.output_names]
        return outputs if len(outputs) > 1 else outputs[0]
