"""The `tensorrt` back end: selects each frame's engine, and falls back while it is built."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import tensorrt as trt

from didh_ros.backends.base import Backend, BackendInput, HazeEstimate
from didh_ros.backends.cpu import backend as cpu_backend
from didh_ros.backends.tensorrt import cuda, engine_cache
from didh_ros.backends.tensorrt.engine import Engine, StaleEngineError
from didh_ros.backends.tensorrt.engine_builder import EngineBuild
from didh_ros.errors import BackendError
from didh_ros.imaging.arrays import Array
from didh_ros.model.contract import Controls, FrameFormat
from didh_ros.model.presets import resolve_preset
from didh_ros.model.storage import Model

_MIN_VERSION = (10, 3)
_RETRY_SECONDS = 30.0
_log = logging.getLogger("didh_ros")


def get_unavailable_reason() -> str:
    """Return why the installed TensorRT cannot be used, or an empty string."""
    if tuple(map(int, trt.__version__.split(".")[:2])) < _MIN_VERSION:
        return f"TensorRT is {trt.__version__}: upgrade to 10.3 or later (JetPack 6.1)"
    return ""


def create_backend(model: Model, preset: str, threads: int, allow_fallback: bool) -> Backend:
    """With `allow_fallback`, the CPU serves after a failure, as well as during a build."""
    return TensorRtBackend(model, preset, threads, allow_fallback)


class TensorRtBackend(Backend):
    """`name` and `preset` are those of the fallback while it serves."""

    name = "tensorrt"

    def __init__(self, model: Model, preset: str, threads: int, allow_fallback: bool) -> None:
        self._model, self._threads, self._allow_fallback = model, threads, allow_fallback
        self._requested_preset = preset
        self.preset = self.graph_preset = resolve_preset(preset, model, is_gpu=True)
        self._gpu_name = cuda.get_gpu_name()
        self._format: FrameFormat | None = None
        self._engine: Engine | None = None
        self._build: EngineBuild | None = None
        self._failure, self._retry_time = "", 0.0

    def estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        return self._run_with_fallback(frame, lambda on: on.estimate_maps(frame, controls, state))

    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Array:
        return self._run_with_fallback(frame, lambda on: on.apply_maps(frame, estimate, controls))

    def prepare_format(self, frame_format: FrameFormat) -> None:
        try:
            self._get_engine(frame_format, wait=True)
        except BackendError as error:
            self._select_fallback(self._handle_failure(error))

    def close(self) -> None:
        engine, build, self._engine, self._build = self._engine, self._build, None, None
        if build:
            build.stop()
        if engine:
            engine.close()

    @cached_property
    def _fallback(self) -> Backend:
        return cpu_backend.create_backend(self._model, self._requested_preset, self._threads, False)

    def _run_with_fallback(
        self, frame: BackendInput, run: Callable[[Engine | Backend], Any]
    ) -> Any:
        try:
            if engine := self._get_engine(self.get_frame_format(frame), wait=False):
                result = run(engine)
                self.name, self.preset, self.warning = "tensorrt", self.graph_preset, ""
                return result
            reason = f"building a TensorRT engine for {self._format}"
        except BackendError as error:
            reason = self._handle_failure(error)
        return run(self._select_fallback(reason))

    def _select_fallback(self, reason: str) -> Backend:
        self.name, self.preset = self._fallback.name, self._fallback.preset
        self.warning = f"{reason}; falling back to the CPU"
        return self._fallback

    def _get_engine(self, frame_format: FrameFormat, wait: bool) -> Engine | None:
        """Return the engine for `frame_format`, or None while it is being built."""
        if frame_format != self._format:
            self.close()
            self._format, self._retry_time = frame_format, 0.0
        if self._engine:
            return self._engine
        if time.monotonic() < self._retry_time:
            raise BackendError(self._failure)
        model = self._model
        path = engine_cache.get_entry_path(model, frame_format, trt.__version__, self._gpu_name)
        specs = frame_format.get_tensor_specs(model.sensor, model.head)
        if self._build is None:
            if plans := engine_cache.read_plans(path):
                try:
                    self._engine = Engine(plans, specs)
                    return self._engine
                except StaleEngineError:
                    with suppress(OSError):
                        path.unlink()
            _log.warning("building a TensorRT engine for %s: this can take minutes", frame_format)
            self._build = EngineBuild(model, frame_format, path)
        if self._build.is_finished(wait):
            self._engine = Engine(engine_cache.read_plans(path), specs)
        return self._engine

    def _handle_failure(self, error: BackendError) -> str:
        """Return the reason to fall back, or raise `error` if fallback is not allowed."""
        if time.monotonic() >= self._retry_time:
            # An engine that has run may run again at once; a failed build is costly to repeat.
            delay = _RETRY_SECONDS if self._engine is None else 0.0
            self._failure, self._retry_time = str(error), time.monotonic() + delay
            _log.error("TensorRT failed: %s", error)
            with suppress(BackendError):
                self.close()
        if not self._allow_fallback:
            raise error
        return f"TensorRT failed: {error}"
