"""One camera's subscriptions and publishers."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from didh_ros.core.config import DehazeConfig
from didh_ros.io.messages import topics
from didh_ros.outputs import IMAGE_OUTPUT, INFO_OUTPUT, Output
from didh_ros.ros.nodes import endpoints
from didh_ros.ros.nodes.camera_handler import CameraHandler
from didh_ros.ros.nodes.health import Report

if TYPE_CHECKING:
    from didh_ros.ros.nodes.camera_node import CameraNode


class CameraTopics:
    """Connects a `CameraHandler` to ROS topics, and is its `CameraSink`.

    Args:
        node: The owner, which receives each frame through `on_frame`.
        config: The camera's settings.
        image_topic: The resolved input topic, without a transport suffix.
        get_topic: Returns the topic name of an output.

    Raises:
        ValueError: `image_topic` is also the output topic.
    """

    def __init__(
        self,
        node: CameraNode,
        config: DehazeConfig,
        image_topic: str,
        get_topic: Callable[[Output], str],
    ) -> None:
        self._node, self.trigger_diagnostics = node, node.trigger_diagnostics
        is_compressed = config.image_transport == "compressed"
        self._input_type = CompressedImage if is_compressed else Image
        self.handler = CameraHandler(config, image_topic + topics.COMPRESSED * is_compressed, self)
        self._publishers = {
            output: endpoints.create_output(
                node, endpoints.get_message_class(output.message_type), get_topic(output)
            )
            for output in self.handler.pipeline.outputs
        }
        output_topic = self._publishers[IMAGE_OUTPUT].topic_name
        if image_topic == output_topic:
            raise ValueError(f"{image_topic} is both this node's input and its output: remap one")
        self._image_subscription: endpoints.MatchedSubscription | None = None
        self._info_subscriptions: list[endpoints.MatchedSubscription] = []
        self._info_rank = 0
        node.get_logger().info(f"dehazing {self.handler.topic} to {output_topic}")

    def subscribe_inputs(self, info_topics: list[str]) -> None:
        """Subscribe to the images, and use the first of `info_topics` that has ever published."""
        subscribe = partial(endpoints.MatchedSubscription, self._node)
        self._info_rank = len(info_topics)
        self._info_subscriptions = [
            subscribe(CameraInfo, topic, partial(self._on_info, rank), depth=5, latched=True)
            for rank, topic in enumerate(info_topics)
        ]
        self._image_subscription = subscribe(self._input_type, self.handler.topic, self._on_message)

    def inject_frame(self, message: Any, info: CameraInfo) -> None:
        """Accept a frame from a driver in this process, in place of `subscribe_inputs`."""
        self._on_info(0, info)
        self._on_message(message)

    def match_publishers(self) -> None:
        """Resubscribe to each input whose publishers have changed their QoS."""
        for subscription in filter(None, (self._image_subscription, *self._info_subscriptions)):
            subscription.refresh_qos()

    def build_report(self) -> Report:
        """Return the handler's diagnostics, including the transport's counts."""
        publisher_types = [expected_type := f"sensor_msgs/msg/{self._input_type.__name__}"]
        if subscription := self._image_subscription:
            self.handler.health.record_transport_counts(subscription.lost, subscription.overwritten)
            publisher_types = [publisher.topic_type for publisher in subscription.publishers]
        return self.handler.build_report(publisher_types, expected_type)

    def get_subscribed_outputs(self) -> list[Output]:
        """See `CameraSink`."""
        return [
            output
            for output, publisher in self._publishers.items()
            if publisher.get_subscription_count()
        ]

    def publish_content(self, output: Output, content: Any) -> None:
        """See `CameraSink`."""
        publisher = self._publishers[output]
        if isinstance(content, dict):
            content = endpoints.build_message(publisher.msg_type, content)
        publisher.publish(content)

    def get_time(self) -> float:
        """See `CameraSink`."""
        return self._node.get_clock().now().nanoseconds * 1e-9

    def _on_message(self, message: Any) -> None:
        self._node.on_frame(self.handler.receive_message(message, time.monotonic()))

    def _on_info(self, rank: int, info: CameraInfo) -> None:
        if rank <= self._info_rank:
            self._info_rank = rank
            resized = self.handler.update_camera_info(info, time.monotonic())
            publisher = self._publishers[INFO_OUTPUT]
            if resized and self._node.is_active and publisher.get_subscription_count():
                publisher.publish(resized)
