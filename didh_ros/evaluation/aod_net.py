"""AOD-Net (Li et al., 2017), uint8 in and out. Its weights are random: it is only timed."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import onnx
import onnx.parser

from didh_ros.imaging.arrays import Array

_LAYERS = ((3, 1), (3, 3), (6, 5), (6, 7), (12, 3))
"""(input channels, kernel size) of the five convolutions, each with three outputs."""
_WHITE = np.float32(255)
_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
aod_net (float[1, 3, H, W] image) => (float[1, 3, H, W] clear) {
    sum1 = Conv(image, kernel1, bias)
    x1 = Relu(sum1)
    sum2 = Conv <pads = [1, 1, 1, 1]> (x1, kernel2, bias)
    x2 = Relu(sum2)
    x12 = Concat <axis = 1> (x1, x2)
    sum3 = Conv <pads = [2, 2, 2, 2]> (x12, kernel3, bias)
    x3 = Relu(sum3)
    x23 = Concat <axis = 1> (x2, x3)
    sum4 = Conv <pads = [3, 3, 3, 3]> (x23, kernel4, bias)
    x4 = Relu(sum4)
    x1234 = Concat <axis = 1> (x1, x2, x3, x4)
    sum5 = Conv <pads = [1, 1, 1, 1]> (x1234, kernel5, bias)
    k = Relu(sum5)
    scaled = Mul(k, image)
    lowered = Sub(scaled, k)
    clear = Add(lowered, one)
}
"""


def build_graph() -> onnx.ModelProto:
    """Return the network, from and to 1 x 3 x H x W values from 0 to 1."""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(_GRAPH)
    weights = {
        f"kernel{number}": rng.normal(0, 0.3 / size, (3, channels, size, size))
        for number, (channels, size) in enumerate(_LAYERS, 1)
    }
    for name, values in {**weights, "bias": np.full(3, 0.1), "one": np.ones(1)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    return model


def run_aod_net(frame: Array) -> Array:
    """Run the network on a uint8 colour or grey `frame`, in OpenVINO."""
    colours = np.ascontiguousarray(frame) if frame.ndim == 3 else cv2.merge([frame] * 3)
    image = np.empty_like(colours)
    request = _compile_network(*colours.shape[:2])
    request.bind_input(0, colours[None])
    request.bind_output(0, image[None])
    request.run()
    return image if frame.ndim == 3 else cv2.extractChannel(image, 0)


@lru_cache(1)
def _compile_network(height: int, width: int) -> Any:
    from didh_ros.backends.cpu.runtime import Request, core, ops, ov  # Not needed on a GPU.

    model = core.read_model(build_graph().SerializeToString())
    model.reshape([1, 3, height, width])
    steps = ov.preprocess.PrePostProcessor(model)
    for port in (steps.input(), steps.output()):
        port.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        port.model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
    steps.output().postprocess().custom(
        lambda light: ops.clamp(ops.multiply(light, _WHITE), 0.0, 255.0).output(0)
    )
    return Request(steps.build(), threads=0, precision=None)
