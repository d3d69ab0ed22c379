"""`rig_node`: several cameras in one process, dehazed as synchronized sets."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from rclpy.node import Node

from didh_ros import settings
from didh_ros.core.config import DehazeConfig
from didh_ros.io.messages import topics
from didh_ros.io.messages.decoding import convert_stamp_to_seconds
from didh_ros.outputs import Output
from didh_ros.ros.nodes.camera_handler import ReceivedFrame
from didh_ros.ros.nodes.camera_node import CameraNode
from didh_ros.ros.nodes.camera_topics import CameraTopics
from didh_ros.ros.nodes.diagnostics import create_steady_timer
from didh_ros.ros.nodes.frame_synchronizer import FrameSynchronizer
from didh_ros.ros.nodes.health import WARN

_RELEASE_INTERVAL_SECONDS = 0.05


def create_nodes() -> list[Node]:
    """Return the nodes of this executable."""
    return [RigNode()]


class RigNode(CameraNode):
    """Serves `rgb_topic` and `polar_topic`. Raises ValueError if both are empty."""

    def __init__(self) -> None:
        super().__init__("rig_node", settings.RIG_NODE)
        rgb, polar = (
            topics.parse_topic_list(self.values[setting.name], self.get_namespace())
            for setting in (settings.RGB_TOPIC, settings.POLAR_TOPIC)
        )
        names, rig = rgb + polar, [False] * len(rgb) + [True] * len(polar)
        if not names:
            raise ValueError("rig_node has no cameras: set rgb_topic or polar_topic")
        topics.check_rig(names)
        for name, is_mosaic in zip(names, rig, strict=True):
            config = DehazeConfig.from_values(self.values).select_for_camera(is_mosaic, rig)
            if name.endswith(topics.COMPRESSED):
                config = replace(config, image_transport="compressed")
            image_topic = name.removesuffix(topics.COMPRESSED)
            camera = CameraTopics(
                self, config, image_topic, partial(_get_output_topic, name, names)
            )
            camera.subscribe_inputs(topics.list_info_topics(image_topic))
            self.cameras.append(camera)
        self._synchronizer: FrameSynchronizer[ReceivedFrame] = FrameSynchronizer(
            [camera.handler for camera in self.cameras], self.values["sync_tolerance"]
        )
        create_steady_timer(self, _RELEASE_INTERVAL_SECONDS, self._release_expired_sets)

    def on_frame(self, received_frame: ReceivedFrame) -> None:
        """Add `received_frame` to the synchronizer, and submit the sets that it releases."""
        camera, now = received_frame.camera, received_frame.time
        stamp = convert_stamp_to_seconds(received_frame.message.header.stamp)
        self.submit_frame_sets(self._synchronizer.add_frame(camera, stamp, now, received_frame))
        if warning := self._synchronizer.get_warning(camera, now):
            camera.health.record_problem(warning, WARN)

    def _release_expired_sets(self) -> None:
        self.submit_frame_sets(self._synchronizer.release_sets(time.monotonic()))


def _get_output_topic(camera: str, rig: list[str], output: Output) -> str:
    return topics.get_output_topic(camera, output.topic, rig)
