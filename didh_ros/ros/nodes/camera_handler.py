"""One camera's frame handling and diagnostics within a node. It does not import rclpy."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from didh_ros.core.config import DehazeConfig
from didh_ros.errors import FrameError
from didh_ros.imaging.airlight import WEAK_DOLP
from didh_ros.imaging.visibility import HAZY_THRESHOLD
from didh_ros.io.messages.decoding import convert_stamp_to_seconds
from didh_ros.outputs import Output
from didh_ros.pipeline import FrameContext, Pipeline
from didh_ros.ros.nodes.health import ERROR, WARN, HealthMonitor, Report

_DOLP_INTERVAL_SECONDS = 0.5
_VISIBILITY_WARNINGS = {
    "dense": "visibility is dense: thick haze reduces the detector's range",
    "none": "visibility is none: a whiteout, a covered lens or a frozen camera",
}
_log = logging.getLogger("didh_ros")


class CameraSink(Protocol):
    """The destination of a camera's outputs."""

    def get_subscribed_outputs(self) -> list[Output]:
        """Return the outputs that have a subscriber."""

    def publish_content(self, output: Output, content: Any) -> None:
        """Publish `content`, which is a message or a dictionary of its fields."""

    def get_time(self) -> float:
        """Return the current time in seconds, on the clock of the header stamps."""

    def trigger_diagnostics(self) -> None:
        """Request a diagnostic report now."""


class ReceivedFrame(NamedTuple):
    """An image message that is waiting to be processed."""

    camera: CameraHandler
    message: Any
    time: float
    """The arrival time in seconds, on the monotonic clock."""
    has_subscribers: bool
    """If false, the frame only updates visibility."""


class CameraHandler:
    """Runs the messages of `topic` through a `Pipeline` into `sink`, and records their health.

    Raises:
        ModelError, BackendError: The model or the back end of `config` cannot be opened.
    """

    def __init__(self, config: DehazeConfig, topic: str, sink: CameraSink) -> None:
        self.topic, self.health, self._sink = topic, HealthMonitor(topic), sink
        self._info: tuple[Any, float] | None = None
        self._logged_model: Path | None = None
        self._is_loaded, self._visibility, self._dolp_due = False, "", 0.0
        self._dolp: float | None = None
        self._open_pipeline(config)

    def load_model(self) -> None:
        """Reopen the pipeline after `release_model`, with the current settings and calibration."""
        if not self._is_loaded:
            self._open_pipeline(self.pipeline.config)

    def release_model(self) -> None:
        """Free the model and its GPU memory. No frame may be in progress."""
        if self._is_loaded:
            self._is_loaded = False
            self.pipeline.close()

    def receive_message(self, message: Any, now: float) -> ReceivedFrame:
        """Count an image `message` that arrived at `now`, and return it as a `ReceivedFrame`."""
        self.health.record_received()
        return ReceivedFrame(self, message, now, bool(self._sink.get_subscribed_outputs()))

    def update_camera_info(self, info: Any, now: float) -> Any | None:
        """Return the output's `camera_info`. If `info` is invalid, report it and return None."""
        try:
            resized = self.pipeline.update_camera_info(info, now)
        except FrameError as error:
            self._report_error(
                f"camera_info of {self.topic} is {info.width}x{info.height}, which cannot be "
                f"resized to output_width {self.pipeline.config.output_width}: {error}"
            )
            return None
        self._info = (info, now)
        return resized

    def create_context(self, received_frame: ReceivedFrame) -> FrameContext | None:
        """Decode `received_frame`. On failure, report or forward it and return None."""
        pipeline, message = self.pipeline, received_frame.message
        try:
            return pipeline.create_context(
                pipeline.decode_message(message), message.header, received_frame.time
            )
        except Exception as error:  # A corrupt frame must not stop the worker or other cameras.
            if pipeline.config.enabled:
                self._drop_frame(error)
            else:
                self._forward_message(received_frame)
            return None

    def publish_frame(self, context: FrameContext, received_frame: ReceivedFrame) -> None:
        """Publish the subscribed outputs of `context`, and update visibility. Report any error."""
        try:
            if received_frame.has_subscribers:
                outputs = self._sink.get_subscribed_outputs()
                self._publish_contents(context.iter_contents(outputs), received_frame)
            context.update_visibility()
            if context.frame.sensor.is_mosaic and received_frame.time >= self._dolp_due:
                self._dolp_due = received_frame.time + _DOLP_INTERVAL_SECONDS
                self._dolp = context.estimate_airlight_dolp()
        except Exception as error:  # As in `create_context`.
            self._drop_frame(error)
        self._log_model_terms()  # With `camera=auto`, a frame can select another model.
        latest = self.pipeline.latest_result
        previous, self._visibility = self._visibility, latest.visibility if latest else ""
        if (
            self._visibility != previous
            and {previous, self._visibility} & _VISIBILITY_WARNINGS.keys()
        ):
            self._sink.trigger_diagnostics()

    def build_report(self, publisher_types: list[str], expected_type: str) -> Report:
        """Return the diagnostics since the last call. See `HealthMonitor.build_report`."""
        pipeline = self.pipeline
        latest = None if self.health.is_silent else pipeline.latest_result
        warnings = [pipeline.processor.warning]
        if latest:
            warnings += [
                pipeline.camera_stream.warning,
                _VISIBILITY_WARNINGS.get(latest.visibility, ""),
            ]
            if latest.haze > HAZY_THRESHOLD and self._dolp is not None and self._dolp < WEAK_DOLP:
                warnings.append(
                    f"the polarization signal is too weak (DoLP {self._dolp:.3f}), so dehazing "
                    "uses intensity only: check that gamma is off and the sky is not saturated"
                )
        for warning in filter(None, warnings):
            self.health.record_problem(warning, WARN)
        report = self.health.build_report(publisher_types, expected_type)
        report.values |= {
            "haze": f"{latest.haze:.3f}" if latest else "",
            "visibility": latest.visibility if latest else "none",
            "backend": pipeline.processor.backend,
            "preset": pipeline.processor.preset,
            "enabled": str(pipeline.config.enabled).lower(),
        }
        if pipeline.config.is_mosaic:
            report.values["airlight_dolp"] = "" if self._dolp is None else f"{self._dolp:.3f}"
        return report

    def _open_pipeline(self, config: DehazeConfig) -> None:
        self.pipeline = Pipeline(config, self._on_inference_failure)
        self._is_loaded = True
        if self._info:  # A latched `camera_info` is not sent again.
            self.pipeline.update_camera_info(*self._info)
        self._log_model_terms()

    def _log_model_terms(self) -> None:
        model = self.pipeline.processor.model
        if model.directory != self._logged_model:
            self._logged_model, provenance = model.directory, model.provenance
            _log.info("model %s (%s): %s", model.directory, provenance.licence, provenance.terms)

    def _publish_contents(
        self, contents: Iterable[tuple[Output, Any]], received_frame: ReceivedFrame
    ) -> None:
        for output, content in contents:
            self._sink.publish_content(output, content)
        self.health.record_published(
            time.monotonic() - received_frame.time,
            self._sink.get_time() - convert_stamp_to_seconds(received_frame.message.header.stamp),
        )

    def _forward_message(self, received_frame: ReceivedFrame) -> None:
        self.pipeline.latest_result = None
        try:
            content = self.pipeline.get_passthrough_output(received_frame.message)
            self._publish_contents([content], received_frame)
        except Exception as error:  # As in `create_context`.
            self._drop_frame(error)

    def _drop_frame(self, error: Exception) -> None:
        self.pipeline.latest_result = None
        cause = str(error) if isinstance(error, FrameError) else repr(error)
        self._report_error(f"dropped a frame from {self.topic}: {cause}", is_bad_frame=True)

    def _on_inference_failure(self, error: Exception) -> None:
        self._report_error(f"publishing {self.topic} undehazed: {error}")

    def _report_error(self, message: str, is_bad_frame: bool = False) -> None:
        if self.health.record_problem(message, ERROR, is_bad_frame):
            _log.error(message)
