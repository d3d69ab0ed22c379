"""Pinned buffers, a stream and a CUDA graph, through the driver API. For one thread only."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from didh_ros.backends.buffer_pool import PinnedBufferPool
from didh_ros.errors import BackendError
from didh_ros.imaging.arrays import Array

TensorSpecs = Mapping[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each tensor, by name."""


def call_driver(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Call the driver and return its result, if any. Raise BackendError on a failure status."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def get_gpu_name() -> str:
    """Return a name such as `Orin sm87`. CUDA_VISIBLE_DEVICES selects among several GPUs."""
    call_driver(driver.cuInit, 0)
    device = call_driver(driver.cuDeviceGet, 0)
    name = call_driver(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
    major, minor = (
        call_driver(driver.cuDeviceGetAttribute, attribute, device)
        for attribute in (
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return f"{name} sm{major}{minor}"


class CudaBuffers:
    """Device and pinned buffers for `specs`, a stream, and CUDA graphs that work on them.

    `pooled_output` names the large output, which has no fixed `host` buffer. Every resource is
    released, in reverse order, when `cleanup` closes.
    """

    def __init__(self, specs: TensorSpecs, pooled_output: str, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        call_driver(driver.cuInit, 0)
        device = call_driver(driver.cuDeviceGet, 0)
        # TensorRT and PyTorch use the primary context. It is set, never pushed.
        context = call_driver(driver.cuDevicePrimaryCtxRetain, device)
        cleanup.callback(call_driver, driver.cuDevicePrimaryCtxRelease, device)
        call_driver(driver.cuCtxSetCurrent, context)
        non_blocking = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        self.stream = self._acquire_resource(
            driver.cuStreamCreate, driver.cuStreamDestroy, non_blocking
        )
        self.host: dict[str, Array] = {}
        self.device: dict[str, int] = {}
        for name, (shape, dtype) in specs.items():
            size = math.prod(shape) * np.dtype(dtype).itemsize
            self.device[name] = int(
                self._acquire_resource(driver.cuMemAlloc, driver.cuMemFree, size)
            )
            if name != pooled_output:
                self.host[name] = self._allocate_pinned(shape, dtype)
        self._pooled_output = pooled_output
        self._pool = PinnedBufferPool(partial(self._allocate_pinned, *specs[pooled_output]))

    def capture_graph(
        self, inputs: Collection[str], enqueue: Callable[[int], None], outputs: Collection[str]
    ) -> Any:
        """Return a graph that uploads `inputs`, runs `enqueue(stream)` and downloads `outputs`."""

        def enqueue_all() -> None:
            for name in inputs:
                self.upload_tensor(name)
            enqueue(int(self.stream))
            for name in outputs:
                if name != self._pooled_output:
                    self._download_tensor(name, self.host[name])

        # TensorRT finishes initializing on its first run, which therefore cannot be captured.
        enqueue_all()
        self.synchronize_stream()
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call_driver(driver.cuStreamBeginCapture, self.stream, mode)
        try:
            enqueue_all()
        finally:
            graph = self._acquire_resource(
                driver.cuStreamEndCapture, driver.cuGraphDestroy, self.stream
            )
        return self._acquire_resource(
            driver.cuGraphInstantiate, driver.cuGraphExecDestroy, graph, 0
        )

    def upload_tensor(self, name: str) -> None:
        """Enqueue a copy from `host[name]` to `device[name]`."""
        source = self.host[name]
        arguments = (self.device[name], source.ctypes.data, source.nbytes, self.stream)
        call_driver(driver.cuMemcpyHtoDAsync, *arguments)

    def launch_graph(self, graph: Any) -> None:
        """Enqueue a graph from `capture_graph`."""
        call_driver(driver.cuGraphLaunch, graph, self.stream)

    def synchronize_stream(self) -> None:
        """Wait for everything that was enqueued."""
        call_driver(driver.cuStreamSynchronize, self.stream)

    def download_pooled_output(self) -> Array:
        """Wait for the stream, and return `pooled_output` in an array that the caller may keep."""
        buffer = self._pool.acquire_buffer()
        self._download_tensor(self._pooled_output, buffer)
        self.synchronize_stream()
        return self._pool.release_to_caller(buffer)

    def _download_tensor(self, name: str, destination: Array) -> None:
        arguments = (destination.ctypes.data, self.device[name], destination.nbytes, self.stream)
        call_driver(driver.cuMemcpyDtoHAsync, *arguments)

    def _allocate_pinned(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Return pinned pages that Python owns, so that an array stays valid once unpinned."""
        memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
        pages = np.frombuffer(memory, dtype).reshape(shape)
        call_driver(driver.cuMemHostRegister, pages.ctypes.data, pages.nbytes, 0)
        # The callback holds the pages, so that they are never unmapped while they are pinned.
        self._cleanup.callback(lambda: call_driver(driver.cuMemHostUnregister, pages.ctypes.data))
        return pages

    def _acquire_resource(self, acquire: Any, release: Any, *arguments: Any) -> Any:
        handle = call_driver(acquire, *arguments)
        self._cleanup.callback(call_driver, release, handle)
        return handle
