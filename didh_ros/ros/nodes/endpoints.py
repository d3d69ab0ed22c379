"""Subscriptions that match their publisher's QoS, and image publishers."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription
from sensor_msgs.msg import Image

from didh_ros.imaging.frames import Frame
from didh_ros.io.messages.encoding import Fields, build_image_fields

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

_HAS_SEQUENCE_NUMBERS = hasattr(Subscription, "CallbackType")  # False on Humble.
_CLAMPED_LOSS_COUNT = 2**31 - 1


class MatchedSubscription:
    """Subscribes with the reliability that the publishers offer, and again if it changes.

    No fixed QoS works: a reliable subscriber is incompatible with a best-effort camera, and a
    best-effort one loses nearly every large frame of a reliable camera.
    """

    def __init__(
        self,
        node: Node,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        depth: int = 1,
        latched: bool = False,
    ) -> None:
        """`topic` is fully resolved. With `latched`, transient-local messages are received too."""
        self._node, self._type, self._callback = node, message_type, callback
        self._depth, self._latched = depth, latched
        self.topic = topic
        self.publishers: list[Any] = []
        self.lost = 0
        self._sequence_gap_count, self._last_number = 0, None
        self._subscription: Any = None
        self._active_qos: tuple[bool, bool] | None = None
        self.refresh_qos()

    @property
    def overwritten(self) -> int:
        """The number of messages that newer ones replaced in the DDS queue."""
        return max(self._sequence_gap_count - self.lost, 0)

    def refresh_qos(self) -> None:
        """Update `publishers`, and resubscribe if their QoS has changed."""
        self.publishers = self._node.get_publishers_info_by_topic(self.topic)
        if self._subscription and not self.publishers:
            return
        offers = [publisher.qos_profile for publisher in self.publishers]
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        is_transient_local = {offer.durability for offer in offers} == {
            DurabilityPolicy.TRANSIENT_LOCAL
        }
        if (reliable, is_transient_local and self._latched) == self._active_qos:
            return
        self._active_qos = (reliable, is_transient_local and self._latched)
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._last_number = None
        qos = QoSProfile(depth=self._depth)
        if not reliable:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        if is_transient_local and self._latched:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        # The next refresh fixes a mismatch, so rclpy's incompatible-QoS warning is disabled.
        events = SubscriptionEventCallbacks(message_lost=self._on_lost, use_default_callbacks=False)
        self._subscription = self._node.create_subscription(
            self._type,
            self.topic,
            self._on_message_with_info if _HAS_SEQUENCE_NUMBERS else self._callback,
            qos,
            event_callbacks=events,
        )

    def _on_message_with_info(self, message: Any, info: Any) -> None:
        if not self.publishers:  # A new camera's first frame can precede the next refresh.
            self.publishers = self._node.get_publishers_info_by_topic(self.topic)
        number = info["publication_sequence_number"] if len(self.publishers) == 1 else None
        if number and self._last_number:
            self._sequence_gap_count += max(number - self._last_number - 1, 0)
        self._last_number = number
        self._callback(message)

    def _on_lost(self, event: Any) -> None:
        self.lost += correct_loss_count(event.total_count_change)


def correct_loss_count(reported_count: int) -> int:
    """Return the number of lost messages in a `message_lost` event's `total_count_change`.

    When a small message follows an incomplete large one, Fast DDS underflows and adds 2**31 - 1 to
    an int32 total. Two such additions wrap to -2, which rmw reports as unsigned.
    """
    signed_count = (reported_count + 2**30) % 2**32 - 2**30
    return max(signed_count - _CLAMPED_LOSS_COUNT * (signed_count >= 2**30), 0)


def create_output(node: Node, message_type: type, topic: str) -> Publisher:
    """Return a reliable publisher of depth 1 that accepts `qos_overrides` parameters."""
    overrides = QoSOverridingOptions.with_default_policies()
    return node.create_publisher(message_type, topic, 1, qos_overriding_options=overrides)


def get_message_class(message_type: str) -> type:
    """Import the class named by `message_type`, such as `sensor_msgs/msg/Image`."""
    module, _, name = message_type.replace("/", ".").rpartition(".")
    return getattr(import_module(module), name)


def build_message(message_type: type, fields: Fields) -> Any:
    """Return a `message_type` with `fields`, whose `data` may be a uint8 array."""
    if not isinstance(fields.get("data"), np.ndarray):
        return message_type(**fields)
    message = message_type(**{name: value for name, value in fields.items() if name != "data"})
    # Assigning to `data` would check every byte in Python: a quarter of a second at 1080p.
    message.data.frombytes(fields["data"].data)
    return message


def build_image_message(frame: Frame, header: Any) -> Any:
    """Return `frame` as a `sensor_msgs/Image` with `header`."""
    return build_message(Image, {"header": header, **build_image_fields(frame)})
