"""Runs the two built engines of one frame format, on the one thread that owns them."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import tensorrt as trt

from didh_ros.backends.base import BackendInput, HazeEstimate
from didh_ros.backends.tensorrt.cuda import CudaBuffers, TensorSpecs
from didh_ros.errors import BackendError
from didh_ros.imaging.arrays import Array
from didh_ros.model.contract import APPLY_PART, ESTIMATE_PART, Controls, GraphPart

# TensorRT keeps the first logger that it is given for the life of the process.
_LOGGER = trt.Logger(trt.Logger.WARNING)


class StaleEngineError(BackendError):
    """An engine that this TensorRT or this GPU cannot load."""


class Engine:
    """The frame stays in device memory between `estimate_maps` and `apply_maps`."""

    def __init__(self, plans: Sequence[bytes], specs: TensorSpecs) -> None:
        """Load the `plans` of `ESTIMATE_PART` and `APPLY_PART`, whose tensors have `specs`."""
        self._executor = ThreadPoolExecutor(1, "didh-gpu")
        self._cleanup = ExitStack()
        self._trt_objects: list[Any] = []
        try:
            self._executor.submit(self._load_plans, plans, specs).result()
        except BaseException:
            self.close()
            raise

    def estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        """See `Backend.estimate_maps`."""
        return self._executor.submit(self._estimate_maps, frame, controls, state).result()

    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Array:
        """See `Backend.apply_maps`."""
        return self._executor.submit(self._apply_maps, frame, estimate, controls).result()

    def close(self) -> None:
        with self._executor:
            self._executor.submit(self._cleanup.close).result()

    def _load_plans(self, plans: Sequence[bytes], specs: TensorSpecs) -> None:
        self._buffers = CudaBuffers(specs, APPLY_PART.outputs[0], self._cleanup)
        self._hold_object(trt.Runtime(_LOGGER))
        if len(plans) != 2:
            raise StaleEngineError(f"the cache entry holds {len(plans)} engines, not 2")
        self._graphs = {}
        for plan, part in zip(plans, (ESTIMATE_PART, APPLY_PART), strict=True):
            self._create_context(plan, part, specs)
            enqueue = partial(self._enqueue_context, len(self._trt_objects) - 1)
            self._graphs[part] = self._buffers.capture_graph(part.inputs[1:], enqueue, part.outputs)

    def _hold_object(self, trt_object: Any) -> None:
        """Dropping the last reference destroys a TensorRT object, so they go in reverse order."""
        self._trt_objects.append(trt_object)
        self._cleanup.callback(self._trt_objects.pop)

    def _create_context(self, plan: bytes, part: GraphPart, specs: TensorSpecs) -> None:
        engine = self._trt_objects[0].deserialize_cuda_engine(plan)
        if engine is None:
            raise StaleEngineError("TensorRT cannot load the engine")
        self._hold_object(engine)
        context = engine.create_execution_context()
        if context is None:
            raise BackendError("TensorRT cannot create a context: is the GPU out of memory?")
        self._hold_object(context)
        for name in (*part.inputs, *part.outputs):
            if list(engine.get_tensor_shape(name)) != list(shape := specs[name][0]):
                raise StaleEngineError(f"the engine's {name} is not of shape {shape}")
            if not context.set_tensor_address(name, self._buffers.device[name]):
                raise BackendError(f"TensorRT refused the buffer for {name}")

    def _enqueue_context(self, context_index: int, stream: int) -> None:
        if not self._trt_objects[context_index].execute_async_v3(stream):
            raise BackendError("TensorRT could not run the engine")

    def _estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        self._launch_part(ESTIMATE_PART, frame, controls, state)
        self._buffers.synchronize_stream()
        frame.stages.record_stage("network")
        host = self._buffers.host
        correction, haze, *others = (host[name].copy() for name in ESTIMATE_PART.outputs)
        return HazeEstimate(correction, haze.item(), *others)

    def _apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Array:
        self._launch_part(APPLY_PART, frame, controls, estimate.correction, estimate.next_state)
        image = self._buffers.download_pooled_output()
        frame.stages.record_stage("restore")
        return image

    def _launch_part(self, part: GraphPart, frame: BackendInput, *small_inputs: Any) -> None:
        host = self._buffers.host
        if frame.uploaded_to is not self:
            host["frame"][:] = frame.samples.view(np.uint8).reshape(host["frame"].shape)
            self._buffers.upload_tensor("frame")
            frame.uploaded_to = self
            frame.stages.record_stage("copy in")
        for name, value in zip(part.inputs[1:], small_inputs, strict=True):
            host[name][:] = value
        self._buffers.launch_graph(self._graphs[part])
