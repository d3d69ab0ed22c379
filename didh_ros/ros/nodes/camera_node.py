"""The base of the dehazing nodes: cameras, a worker thread, live settings and diagnostics."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rclpy.lifecycle import TransitionCallbackReturn

from didh_ros.core.exposure_compensation import ExposureCompensator
from didh_ros.errors import BackendError, ModelError
from didh_ros.ros.nodes import parameters
from didh_ros.ros.nodes.camera_handler import ReceivedFrame
from didh_ros.ros.nodes.camera_topics import CameraTopics
from didh_ros.ros.nodes.diagnostics import create_steady_timer, publish_diagnostics
from didh_ros.ros.nodes.frame_sets import (
    FrameSet,
    merge_frame_sets,
    needs_processing,
    process_frame_set,
)
from didh_ros.ros.nodes.health import OK, Report
from didh_ros.ros.nodes.latest_value_worker import LatestValueWorker
from didh_ros.settings import Setting

_QOS_REFRESH_SECONDS = 0.25


class CameraNode(parameters.NodeWithSettings):
    """A lifecycle node that serves `cameras`, which a subclass fills."""

    def __init__(self, name: str, declared: Sequence[Setting]) -> None:
        self.cameras: list[CameraTopics] = []  # With autostart, the base calls `on_configure`.
        super().__init__(name, declared)
        self.trigger_diagnostics = publish_diagnostics(self, self._collect_reports)
        self._compensator, self._processing_lock = ExposureCompensator(), threading.Lock()
        self._worker = LatestValueWorker(self._process_frame_sets, merge_frame_sets)
        parameters.register_parameter_callback(self, declared, self._apply_settings)
        create_steady_timer(self, _QOS_REFRESH_SECONDS, self._match_publishers)

    def on_frame(self, received_frame: ReceivedFrame) -> None:
        """Submit `received_frame` as a set of one."""
        self.submit_frame_sets([[received_frame]])

    def submit_frame_sets(self, frame_sets: list[FrameSet]) -> None:
        """Queue `frame_sets` for the worker, which keeps only each camera's newest frame."""
        if self.is_active and (needed := list(filter(needs_processing, frame_sets))):
            self._worker.submit_item(merge_frame_sets([], needed))

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        """Reload the models that `on_cleanup` released. Fail if one cannot be opened."""
        try:
            for camera in self.cameras:
                camera.handler.load_model()
        except (ModelError, BackendError) as error:
            self.get_logger().error(f"cannot configure: {error}")
            self._release_models()
            return TransitionCallbackReturn.FAILURE
        return super().on_configure(state)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        """Free the models and their GPU memory."""
        self._release_models()
        return super().on_cleanup(state)

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        """Stop processing, and free the models."""
        result = super().on_shutdown(state)
        self._release_models()
        return result

    def destroy_node(self) -> None:
        """Stop the worker and free the models before the publishers are destroyed."""
        self._worker.stop()
        self._release_models()
        super().destroy_node()

    def _release_models(self) -> None:
        with self._processing_lock:
            for camera in self.cameras:
                camera.handler.release_model()

    def _process_frame_sets(self, frame_sets: list[FrameSet]) -> None:
        with self._processing_lock:
            for frame_set in frame_sets:
                if self.is_active:
                    process_frame_set(frame_set, self._compensator)

    def _collect_reports(self) -> dict[str, Report]:
        if self.is_active:
            return {camera.handler.topic: camera.build_report() for camera in self.cameras}
        message = "inactive: configure and activate it with `ros2 lifecycle set`"
        report = Report(OK, message, {"visibility": "none"})
        return {camera.handler.topic: report for camera in self.cameras}

    def _match_publishers(self) -> None:
        for camera in self.cameras:
            camera.match_publishers()

    def _apply_settings(self, changes: dict[str, Any]) -> None:
        self.values |= changes
        # The two gains are set one at a time, and white balance is automatic until both are set.
        if changes.keys() & {"red_gain", "blue_gain"}:
            has_both_gains = bool(self.values["red_gain"] and self.values["blue_gain"])
            changes |= {
                name: self.values[name] * has_both_gains for name in ("red_gain", "blue_gain")
            }
        for pipeline in (camera.handler.pipeline for camera in self.cameras):
            pipeline.config = replace(pipeline.config, **changes)
