"""Runs a function of tensors as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from didh_ros.backends.buffer_pool import PinnedBufferPool
from didh_ros.imaging.arrays import Array

_WARM_UP_RUNS = 3
_UPLOAD_CHUNK_COUNT = 4  # so that one chunk travels to the GPU while the next is copied
_MIN_CHUNKED_BYTES = 1 << 20


class CapturedCall:
    """A function of GPU tensors, captured once. Its first argument and result are the large ones.

    Args:
        function: From a frame and small inputs to a sequence of tensors.
        examples: Arrays with the shapes and dtypes of its arguments.
        frame_owner: Another call, whose frame buffer and CUDA stream this one shares.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[torch.Tensor]],
        examples: Sequence[Array],
        frame_owner: CapturedCall | None = None,
    ) -> None:
        self._small_inputs = [torch.from_numpy(array).pin_memory() for array in examples[1:]]
        self._pinned_frame: torch.Tensor = (
            frame_owner._pinned_frame if frame_owner else torch.from_numpy(examples[0]).pin_memory()  # noqa: SLF001
        )
        self.frame: torch.Tensor = frame_owner.frame if frame_owner else self._pinned_frame.cuda()
        self.stream: torch.cuda.Stream = frame_owner.stream if frame_owner else torch.cuda.Stream()
        self._device_inputs = [tensor.cuda() for tensor in self._small_inputs]
        self._graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())

        def compute_outputs() -> list[torch.Tensor]:
            for on_device, pinned in zip(self._device_inputs, self._small_inputs, strict=True):
                on_device.copy_(pinned, non_blocking=True)
            return [result.contiguous() for result in function(self.frame, *self._device_inputs)]

        with torch.no_grad(), torch.cuda.stream(self.stream):
            for _ in range(_WARM_UP_RUNS):
                large, *small = compute_outputs()
            self._small_outputs = [tensor.cpu().pin_memory() for tensor in small]
            with torch.cuda.graph(
                self._graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self._result, *small = compute_outputs()
                for pinned, result in zip(self._small_outputs, small, strict=True):
                    pinned.copy_(result, non_blocking=True)
        shape, dtype = large.shape, large.dtype
        self._pool = PinnedBufferPool(
            lambda: torch.empty(shape, dtype=dtype, pin_memory=True).numpy()
        )

    def __call__(self, frame: Array, *small_inputs: Array) -> list[Any]:
        """Upload `frame`, and return the function's outputs as arrays."""
        self.upload_frame(frame)
        return self.run_graph(*small_inputs)

    def upload_frame(self, frame: Any) -> None:
        """Enqueue a copy of an array, or of a tensor on the GPU, into the frame buffer."""
        if isinstance(frame, torch.Tensor):
            self.frame.copy_(frame)  # on the caller's stream, after whatever computes the frame
            self.stream.wait_stream(torch.cuda.current_stream())
            return
        step = -(-len(frame) // (_UPLOAD_CHUNK_COUNT if frame.nbytes > _MIN_CHUNKED_BYTES else 1))
        with torch.cuda.stream(self.stream):
            for rows in (slice(top, top + step) for top in range(0, len(frame), step)):
                self._pinned_frame.numpy()[rows] = frame[rows]
                self.frame[rows].copy_(self._pinned_frame[rows], non_blocking=True)

    def run_graph(self, *small_inputs: Array, keep_on_gpu: bool = False) -> list[Any]:
        """Run on the uploaded frame, and wait. With `keep_on_gpu` the first output is a tensor."""
        for pinned, array in zip(self._small_inputs, small_inputs, strict=True):
            pinned.numpy()[:] = array
        if keep_on_gpu:
            # The result is allocated on the caller's stream, where it will be used and freed.
            result: Any = torch.empty_like(self._result)
            self.stream.wait_stream(torch.cuda.current_stream())
        else:
            result = self._pool.acquire_buffer()
        with torch.cuda.stream(self.stream):
            self._graph.replay()
            torch.as_tensor(result).copy_(self._result, non_blocking=True)
        self.stream.synchronize()
        result = result if keep_on_gpu else self._pool.release_to_caller(result)
        return [result, *(tensor.numpy().copy() for tensor in self._small_outputs)]
