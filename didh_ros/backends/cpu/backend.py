"""The `cpu` back end: the networks in OpenVINO, with faster forms of the graph's two ends."""

from __future__ import annotations

from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from didh_ros.backends.base import Backend, BackendInput, HazeEstimate
from didh_ros.backends.cpu.detail import filter_detail
from didh_ros.backends.cpu.downsampling import downsample_image, downsample_mosaic
from didh_ros.backends.cpu.map_estimator import MapEstimator
from didh_ros.backends.cpu.refinement import ImageRefiner
from didh_ros.backends.cpu.renderer import CpuRenderer
from didh_ros.backends.cpu.runtime import Request, core, get_default_thread_count
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import convert_samples
from didh_ros.model.contract import (
    APPLY_PART,
    ESTIMATE_PART,
    STATE_SHAPE,
    Controls,
    FrameFormat,
    GraphPart,
)
from didh_ros.model.graph import build_frame_graph
from didh_ros.model.presets import ACCURATE, FAST, resolve_preset
from didh_ros.model.storage import Model


def create_backend(model: Model, preset: str, threads: int, allow_fallback: bool) -> Backend:
    """Return the CPU back end for `model`. It never falls back."""
    backend_class = FullSizeCpuBackend if model.head.is_full_size else CpuBackend
    return backend_class(model, preset, threads)


class _OpenVinoBackend(Backend):
    name = "cpu"

    def __init__(self, model: Model, preset: str, threads: int) -> None:
        self.preset = self.graph_preset = resolve_preset(preset, model, is_gpu=False)
        self._model, self._threads = model, threads or get_default_thread_count()

    def prepare_format(self, frame_format: FrameFormat) -> None:
        samples = np.zeros(frame_format.shape[:3], f"u{frame_format.sample_bytes}")
        frame = BackendInput(samples, frame_format.output_width)
        controls = Controls(srgb=self._model.sensor.is_linear, min_haze_probability=1.0)
        estimate = self.estimate_maps(frame, controls, np.zeros(STATE_SHAPE, np.float32))
        self.apply_maps(frame, estimate, controls)


class CpuBackend(_OpenVinoBackend):
    """For networks that read a downsampled frame. Each graph is compiled on first use."""

    def __init__(self, model: Model, preset: str, threads: int) -> None:
        super().__init__(model, preset, threads)
        self._renderer = CpuRenderer(model.sensor, self._threads, model.highlight_slope)
        # A mosaic's intensity image takes as long as the network, so it gets a core of its own.
        network_threads = max(self._threads - model.sensor.is_mosaic, 1)
        self._get_estimator = lru_cache(None)(partial(MapEstimator, model, network_threads))
        self._downsample = downsample_mosaic if model.sensor.is_mosaic else downsample_image

    def estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        self._renderer.prefetch_image(frame, controls)
        small = self._downsample(frame.samples)
        frame.stages.record_stage("downsample")
        estimate = self._get_estimator(frame.samples.shape[2]).estimate_maps(small, controls, state)
        frame.stages.record_stage("network")
        return estimate

    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Array:
        image = self._renderer.apply_maps(frame, estimate, controls)
        if self.preset != FAST and (weight := estimate.compute_weight(controls)):
            if self.preset == ACCURATE:
                image = self._refiner.refine_image(image, estimate, controls)
            else:
                image = filter_detail(image, weight, bool(controls.bgr))
            frame.stages.record_stage("refine")
        return image

    def load_network(self) -> None:
        self._get_estimator(1 if self._model.sensor.is_mosaic else 3)

    def close(self) -> None:
        self._renderer.close()
        self._get_estimator.cache_clear()
        vars(self).pop("_refiner", None)

    @cached_property
    def _refiner(self) -> ImageRefiner:
        return ImageRefiner(self._model, self._threads)


class FullSizeCpuBackend(_OpenVinoBackend):
    """For networks that read every pixel. It runs the frame graph as a GPU does."""

    def __init__(self, model: Model, preset: str, threads: int) -> None:
        super().__init__(model, preset, threads)
        self._get_request = lru_cache(2)(self._compile_part)

    def estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        correction, haze, *others = self._run_part(ESTIMATE_PART, frame, controls, state)
        return HazeEstimate(correction, haze.item(), *others)

    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Array:
        inputs = (estimate.correction, estimate.next_state)
        [image] = self._run_part(APPLY_PART, frame, controls, *inputs)
        return convert_samples(image, frame.output_dtype)

    def _run_part(
        self, part: GraphPart, frame: BackendInput, controls: Controls, *inputs: Array
    ) -> list[Any]:
        samples = frame.samples
        if samples.dtype == np.float32:
            samples = convert_samples(samples, np.uint16)
            controls = controls._replace(scale=1 / np.iinfo(np.uint16).max)
        frame_format = FrameFormat.from_frame(samples, frame.output_width, self.preset)
        request = self._get_request(frame_format, part)
        request.run(samples.view(np.uint8).reshape(frame_format.shape), controls, *inputs)
        return [output.copy() for output in request.outputs]

    def _compile_part(self, frame_format: FrameFormat, part: GraphPart) -> Request:
        graph = core.read_model(build_frame_graph(self._model, frame_format, part))
        return Request(graph, self._threads)
