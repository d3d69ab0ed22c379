"""`arena_node`: publishes a LUCID polarization camera's raw mosaic."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from types import SimpleNamespace
from typing import Any

from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image, RegionOfInterest
from std_msgs.msg import Header

from didh_ros import settings
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import get_default_mosaic_sensor
from didh_ros.io.arena.calibration import read_calibration
from didh_ros.io.arena.camera import (
    Camera,
    CameraUnavailableError,
    Exposure,
    IncompleteFrameError,
    load_system,
)
from didh_ros.io.arena.clock import ClockMap
from didh_ros.io.messages import topics
from didh_ros.io.messages.encoding import build_image_fields
from didh_ros.ros.nodes import parameters
from didh_ros.ros.nodes.diagnostics import publish_diagnostics
from didh_ros.ros.nodes.endpoints import build_image_message, create_output
from didh_ros.ros.nodes.health import ERROR, OK, WARN, Report

_RETRY_SECONDS = 0.5


def create_nodes() -> list[Node]:
    """Return the nodes of this executable."""
    return [ArenaNode()]


class ArenaNode(parameters.NodeWithSettings):
    """A camera driver. `on_frame` gets each frame and `camera_info`, even with no subscriber."""

    def __init__(self, on_frame: Callable[[Any, CameraInfo], None] | None = None) -> None:
        super().__init__("arena_node", settings.ARENA_NODE)
        self._on_frame = on_frame
        location = self.values["calibration"]
        self._calibration = read_calibration(location) if location else None
        self._system = load_system()
        self._image = create_output(self, Image, topics.IMAGE_IN)
        self._info = create_output(
            self, CameraInfo, topics.get_sibling_topic(self._image.topic_name, topics.INFO_IN)
        )
        self._counts: Counter[str] = Counter()
        self._reported, self._reported_at = self._counts.copy(), time.monotonic()
        self._fault = self._calibration_fault = ""
        try:
            # A rejected setting aborts startup; a disconnected camera is retried.
            camera = Camera(self._system, self.values)
        except CameraUnavailableError:
            camera = None
        publish_diagnostics(
            self, lambda: {self.values["serial"] or "LUCID camera": self._build_report()}
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_reconnect_loop, args=[camera], daemon=True)
        self._thread.start()

    def destroy_node(self) -> None:
        """Stop streaming and close the camera."""
        self._stopping.set()
        self._thread.join()
        super().destroy_node()

    def _run_reconnect_loop(self, camera: Camera | None) -> None:
        while True:
            try:
                with closing(camera or Camera(self._system, self.values)) as opened:
                    self._stream_frames(opened)
            except Exception as error:  # The SDK raises plain Exception for a lost link.
                if str(error) != self._fault:
                    self.get_logger().error(str(error))
                self._fault = str(error)
            camera = None
            if self._stopping.wait(_RETRY_SECONDS):
                return

    def _stream_frames(self, camera: Camera) -> None:
        # Reconnection accepts only this serial number.
        self.values["serial"], self._fault = camera.serial, ""
        self._counts["connections"] += 1
        self.get_logger().info(f"publishing camera {camera.serial} on {self._image.topic_name}")
        clock = ClockMap(camera.read_clock_ns, lambda: self.get_clock().now().nanoseconds)
        while not self._stopping.is_set():
            try:
                if exposure := camera.read_exposure():
                    self._publish_exposure(
                        exposure, clock.to_host_time(exposure.camera_time_ns), camera.is_colour
                    )
            except IncompleteFrameError:
                self._counts["frames_incomplete"] += 1

    def _publish_exposure(self, exposure: Exposure, stamp_ns: int, is_colour: bool) -> None:
        self._counts["frames_received"] += 1
        if not self.is_active:
            return
        stamp = Time(nanoseconds=max(stamp_ns, 0)).to_msg()
        header = Header(stamp=stamp, frame_id=self.values["frame_id"])
        info = CameraInfo(header=header, **self._build_info_fields(exposure))
        frame = Frame(exposure.mosaic, get_default_mosaic_sensor(is_colour))
        if self._on_frame:
            self._on_frame(SimpleNamespace(header=header, **build_image_fields(frame)), info)
        self._info.publish(info)
        if self._image.get_subscription_count():
            self._image.publish(build_image_message(frame, header))

    def _build_info_fields(self, exposure: Exposure) -> dict[str, Any]:
        """Return `camera_info` fields for the whole sensor, with the active region in `roi`."""
        (height, width), (left, top) = exposure.mosaic.shape, exposure.offset
        info = dict(zip(("width", "height"), exposure.sensor_size, strict=True))
        roi = RegionOfInterest(x_offset=left, y_offset=top, width=width, height=height)
        if self._calibration is None:
            return {**info, "roi": roi}
        calibrated = self._calibration["width"], self._calibration["height"]
        if calibrated == exposure.sensor_size:
            return {**self._calibration, "roi": roi}
        if calibrated == (width, height):  # The calibration is for the ROI alone.
            return self._calibration
        self._calibration_fault = (
            "the calibration is for {}x{}, not for the sensor's {}x{}: camera_info is left "
            "uncalibrated".format(*calibrated, *exposure.sensor_size)
        )
        return {**info, "roi": roi}

    def _build_report(self) -> Report:
        counts, now = self._counts.copy(), time.monotonic()
        recent, elapsed = counts - self._reported, now - self._reported_at
        self._reported, self._reported_at = counts, now
        values = {"rate_hz": f"{recent['frames_received'] / elapsed:.1f}"}
        for name in ("frames_received", "frames_incomplete", "connections"):
            values[name] = str(counts[name])
        if self._fault:
            return Report(ERROR, self._fault, values)
        if recent["frames_incomplete"]:
            remedy = "raise the interface's MTU to 9000 and net.core.rmem_max, or lower frame_rate"
            return Report(WARN, f"incomplete frames are dropped: {remedy}", values)
        if not recent["frames_received"]:
            return Report(WARN, "the camera is connected, but no frames arrive", values)
        return Report(
            WARN if self._calibration_fault else OK, self._calibration_fault or "streaming", values
        )
