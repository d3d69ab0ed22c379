"""The `torch` back end: the frame graph in FP16 under CUDA graphs, for a GPU with no TensorRT."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from didh_ros.backends.base import Backend, BackendInput, HazeEstimate
from didh_ros.backends.torch.capture import CapturedCall
from didh_ros.errors import BackendError
from didh_ros.imaging.arrays import Array
from didh_ros.model.contract import APPLY_PART, ESTIMATE_PART, Controls, FrameFormat
from didh_ros.model.presets import resolve_preset
from didh_ros.model.storage import Model
from didh_ros.networks.frame_path import FramePath


def get_unavailable_reason() -> str:
    """Return why PyTorch cannot use the GPU, or an empty string."""
    return "" if torch.cuda.is_available() else f"PyTorch {torch.__version__} has no CUDA"


def create_backend(model: Model, preset: str, threads: int, allow_fallback: bool) -> Backend:
    """Return the PyTorch back end for `model`. It never falls back."""
    return TorchBackend(model, preset)


class TorchBackend(Backend):
    """A frame that is a tensor on the GPU gives an image that is one too."""

    name = "torch"

    def __init__(self, model: Model, preset: str) -> None:
        self.preset, self._model = resolve_preset(preset, model, is_gpu=True), model
        self.graph_preset = self.preset
        self._get_calls = lru_cache(1)(self._capture_calls)
        with self._report_failure():
            self._path = FramePath.from_model(model, torch.float16).cuda()

    def estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        with self._report_failure():
            call = self._upload_frame(frame)[0]
            correction, haze, *others = call.run_graph(np.array(controls, np.float32), state)
        frame.stages.record_stage("network")
        return HazeEstimate(correction, haze.item(), *others)

    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Any:
        inputs = (np.array(controls, np.float32), estimate.correction, estimate.next_state)
        with self._report_failure():
            call = self._upload_frame(frame)[1]
            [image] = call.run_graph(*inputs, keep_on_gpu=isinstance(frame.samples, torch.Tensor))
        frame.stages.record_stage("restore")
        return image

    def prepare_format(self, frame_format: FrameFormat) -> None:
        with self._report_failure():
            self._get_calls(frame_format)

    def close(self) -> None:
        self._get_calls.cache_clear()

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.close()
            raise BackendError(f"PyTorch failed: {error}") from error

    def _upload_frame(self, frame: BackendInput) -> tuple[CapturedCall, CapturedCall]:
        """Return the calls for `frame`, with its bytes in the device buffer that they share."""
        frame_format = self.get_frame_format(frame)
        calls = self._get_calls(frame_format)
        if frame.uploaded_to is not calls:
            byte = torch.uint8 if isinstance(frame.samples, torch.Tensor) else np.uint8
            calls[0].upload_frame(frame.samples.view(byte).reshape(frame_format.shape))
            frame.uploaded_to = calls
            frame.stages.record_stage("copy in")
        return calls

    def _capture_calls(self, frame_format: FrameFormat) -> tuple[CapturedCall, CapturedCall]:
        specs = frame_format.get_tensor_specs(self._model.sensor, self._model.head)
        estimate_inputs, apply_inputs = (
            [np.zeros(*specs[name]) for name in part.inputs] for part in (ESTIMATE_PART, APPLY_PART)
        )
        run_apply_part = partial(self._path.run_apply_part, frame_format)
        estimate = CapturedCall(self._path.run_estimate_part, estimate_inputs)
        apply = CapturedCall(lambda *inputs: [run_apply_part(*inputs)], apply_inputs, estimate)
        return estimate, apply
