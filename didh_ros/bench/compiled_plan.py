"""What TensorRT compiles a model into. TensorRT for RTX logs its plan, and needs no GPU for it."""

from __future__ import annotations

import math
import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from didh_ros.backends.tensorrt.engine_builder import compile_engine
from didh_ros.errors import BackendError
from didh_ros.model.contract import APPLY_PART, ESTIMATE_PART, FrameFormat
from didh_ros.model.graph import build_frame_graph
from didh_ros.model.storage import Model

_LAYER = re.compile(r"^Name: .*?, LayerType: (\w+), (.*)$", re.MULTILINE)
_TENSOR = re.compile(r"Name: ([^,]+), Dimensions: \[([\d,]+)\].*?Datatype: (\w+)")
_ELEMENT_SIZES = {"UInt8": 1, "Int8": 1, "Bool": 1, "Half": 2, "Float": 4, "Int32": 4, "Int64": 8}
_NON_KERNEL_TYPES = ("signal", "wait", "NoOp")
_FULL_SIZE_FRACTION = 1 / 16  # of the frame's pixels: one colour of one angle of a mosaic


def measure_plan(model: Model, frame_format: FrameFormat) -> dict[str, Any]:
    """Return the kernel count and memory traffic of `model`'s engine, or raise BackendError.

    A kernel counts as reading each input and writing each output once, in full.
    """
    layers = [
        tensors
        for kind, tensors in _LAYER.findall(capture_build_log(model, frame_format))
        if kind not in _NON_KERNEL_TYPES
    ]
    if not layers:
        raise BackendError("this release of TensorRT for RTX does not log its plan")
    min_element_count = frame_format.width * frame_format.height * _FULL_SIZE_FRACTION
    sizes = [
        (math.prod(map(int, shape.split(","))), _ELEMENT_SIZES[kind])
        for tensors in layers
        for _, shape, kind in set(_TENSOR.findall(tensors))
    ]
    return {
        "camera": model.sensor.name,
        "format": str(frame_format),
        "kernels": len(layers),
        "full_size_mb": sum(
            count * element_size for count, element_size in sizes if count >= min_element_count
        )
        / 1e6,
        "all_mb": sum(count * element_size for count, element_size in sizes) / 1e6,
    }


def capture_build_log(model: Model, frame_format: FrameFormat) -> str:
    """Build both engines with TensorRT for RTX, and return its log."""
    if not find_spec("tensorrt_rtx"):
        raise BackendError("reading the plan needs TensorRT for RTX: pip install tensorrt-rtx")
    import tensorrt_rtx as trt

    recorder = _get_log_recorder()
    recorder.lines = []
    for part in (ESTIMATE_PART, APPLY_PART):
        compile_engine(build_frame_graph(model, frame_format, part), trt, recorder)
    return "\n".join(recorder.lines)


@cache
def _get_log_recorder() -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    import tensorrt_rtx as trt

    class Recorder(trt.ILogger):
        lines: list[str]

        def log(self, _severity: Any, message: str) -> None:
            self.lines.append(message)

    return Recorder()
