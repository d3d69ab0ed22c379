"""`polar_node`: subscribes to a mosaic, and publishes dehazed images and polarization planes."""

from __future__ import annotations

from rclpy.node import Node

from didh_ros import settings
from didh_ros.ros.nodes.dehaze_node import SingleCameraNode


def create_nodes() -> list[Node]:
    """Return the nodes of this executable."""
    return [SingleCameraNode("polar_node", settings.POLAR_NODE)]
