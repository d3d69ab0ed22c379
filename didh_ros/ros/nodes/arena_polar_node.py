"""`arena_node` and `polar_node` in one process, so that a mosaic never passes through DDS."""

from __future__ import annotations

from rclpy.node import Node

from didh_ros import settings
from didh_ros.ros.nodes.arena_node import ArenaNode
from didh_ros.ros.nodes.dehaze_node import SingleCameraNode


def create_nodes() -> list[Node]:
    """Return the nodes of this executable."""
    dehazer = SingleCameraNode("polar_node", settings.POLAR_NODE, is_in_process=True)
    try:
        return [ArenaNode(dehazer.cameras[0].inject_frame), dehazer]
    except BaseException:
        dehazer.destroy_node()
        raise
