"""OpenVINO, loaded without its telemetry."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from didh_ros.backends.tensorrt import engine_cache
from didh_ros.imaging.arrays import Array, wrap_address
from didh_ros.model.storage import compute_digest

# Importing OpenVINO imports its model converter, which sends a usage event, and only recent
# releases honour the variable. With the package hidden, OpenVINO uses its own silent stub.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402
from openvino.utils.node_factory import NodeFactory  # noqa: E402

__all__ = [
    "NodeFactory",
    "Request",
    "core",
    "create_polynomial",
    "create_scalar",
    "get_default_thread_count",
    "ops",
    "ov",
    "replace_tensor",
]

core = ov.Core()
_MAX_DEFAULT_THREADS = 4
_PROCESSOR_PROPERTIES = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
_FIRST_PROCESS = os.getpid()


def get_default_thread_count() -> int:
    """Return up to four: more gain little on this network, and the detector needs the cores."""
    return min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREADS)


class Request:
    """A compiled model of fixed sizes."""

    def __init__(
        self,
        model: ov.Model | Callable[[], ov.Model],
        threads: int,
        precision: str | None = "f32",
        cache_key: Hashable = None,
    ) -> None:
        """Compile `model`.

        Args:
            model: The graph, or with `cache_key` a function that builds it on a cache miss.
            threads: 0 selects the default count.
            precision: None lets OpenVINO select bfloat16 where the processor has it.
            cache_key: Identifies the graph in the cache directory, by its `repr`.
        """
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads or get_default_thread_count(),
            # Pinning would put every node of a vehicle on the same cores.
            "ENABLE_CPU_PINNING": False,
            **({"INFERENCE_PRECISION_HINT": precision} if precision else {}),
        }
        if os.getpid() != _FIRST_PROCESS:
            # After a fork, OpenVINO would wait for its old threads. With no stream it uses none.
            config |= {"NUM_STREAMS": "0", "INFERENCE_NUM_THREADS": 1}
        if cache_key is None:
            compiled = core.compile_model(model, "CPU", config)
        else:
            compiled = _load_or_compile(model, config, cache_key)
        self._request = compiled.create_infer_request()

    @cached_property
    def inputs(self) -> list[Array]:
        """The request's own buffers: filling a small one is quicker than binding another."""
        return [tensor.data for tensor in self._request.input_tensors]

    @cached_property
    def outputs(self) -> list[Array]:
        """The request's own output buffers. Each run overwrites them."""
        return [tensor.data for tensor in self._request.output_tensors]

    def bind_input(self, index: int, array: Array) -> None:
        """Use contiguous `array` as an input, without a copy. The caller keeps it alive."""
        # OpenVINO never writes to an input, yet shares only writable arrays; a bag's are not.
        if not array.flags.writeable:
            array = wrap_address(array.ctypes.data, array.shape, array.dtype)
        self._request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))

    def bind_output(self, index: int, array: Array) -> None:
        self._request.set_output_tensor(index, ov.Tensor(array, shared_memory=True))

    def run(self, *values: Any) -> None:
        """Copy `values` into the first inputs, and run inference."""
        for index, value in enumerate(values):
            self.inputs[index][:] = value
        self._request.infer(share_outputs=True)


def _load_or_compile(
    build_model: Callable[[], ov.Model], config: dict[str, Any], cache_key: Hashable
) -> ov.CompiledModel:
    processor = [core.get_property("CPU", name) for name in _PROCESSOR_PROPERTIES]
    digest = compute_digest(repr((cache_key, config, ov.__version__, processor)).encode())
    path = engine_cache.get_cache_directory() / f"{digest[:32]}.openvino"
    if blob := engine_cache.read_engine(path):
        with suppress(RuntimeError):  # it was compiled for another processor
            return core.import_model(blob, "CPU", config)
    compiled = core.compile_model(build_model(), "CPU", config)
    with suppress(OSError):  # a read-only home only makes the next start slower
        engine_cache.write_engine(path, compiled.export_model().getvalue())
    return compiled


def replace_tensor(tensor: Any, replacement: Any) -> None:
    """Make every consumer of `tensor` read `replacement`."""
    for consumer in tensor.get_target_inputs():
        consumer.replace_source_output(replacement)


def create_scalar(value: float) -> Any:
    """Return a float32 constant node."""
    return ops.constant(np.float32(value))


def create_polynomial(coefficients: Iterable[float], value: Any) -> Any:
    """Return a polynomial node in `value`. `coefficients` start with the highest power."""
    result, *others = map(create_scalar, coefficients)
    for coefficient in others:
        result = result * value + coefficient
    return result
