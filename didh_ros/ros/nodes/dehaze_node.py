"""`dehaze_node`: subscribes to a camera, and publishes dehazed images."""

from __future__ import annotations

from collections.abc import Sequence

from rclpy.node import Node

from didh_ros import settings
from didh_ros.core.config import DehazeConfig
from didh_ros.io.messages import topics
from didh_ros.outputs import IMAGE_OUTPUT, INFO_OUTPUT, Output
from didh_ros.ros.nodes.camera_node import CameraNode
from didh_ros.ros.nodes.camera_topics import CameraTopics


def create_nodes() -> list[Node]:
    """Return the nodes of this executable."""
    return [SingleCameraNode("dehaze_node", settings.DEHAZE_NODE)]


class SingleCameraNode(CameraNode):
    """Serves one camera on relative, remappable topics.

    With `is_in_process`, frames arrive through `CameraTopics.inject_frame`, with no subscription.
    """

    def __init__(
        self, name: str, declared: Sequence[settings.Setting], is_in_process: bool = False
    ) -> None:
        super().__init__(name, declared)
        config = DehazeConfig.from_values(self.values)
        image_topic = self.resolve_topic_name(topics.IMAGE_IN)
        camera = CameraTopics(self, config, image_topic, self._get_output_topic)
        if not is_in_process:
            info_topic = self._get_remapped_topic(topics.INFO_IN)
            camera.subscribe_inputs(
                [info_topic] if info_topic else topics.list_info_topics(image_topic)
            )
        self.cameras.append(camera)

    def _get_output_topic(self, output: Output) -> str:
        """Remaps apply before a suffix or a sibling is derived, as in image_transport."""
        image_out = self.resolve_topic_name(IMAGE_OUTPUT.topic)
        if output == INFO_OUTPUT:
            return self._get_remapped_topic(INFO_OUTPUT.topic) or topics.get_sibling_topic(
                image_out, topics.INFO_IN
            )
        if output.topic.startswith(f"{IMAGE_OUTPUT.topic}/"):
            return image_out + output.topic.removeprefix(IMAGE_OUTPUT.topic)
        return output.topic

    def _get_remapped_topic(self, name: str) -> str | None:
        resolved = self.resolve_topic_name(name)
        return resolved if resolved != self.resolve_topic_name(name, only_expand=True) else None
