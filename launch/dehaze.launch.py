"""Dehazes RGB cameras, polarization cameras, or both."""

from launch import LaunchDescription

from didh_ros.ros.launching import actions
from didh_ros.ros.launching.plan import plan_nodes


def generate_launch_description() -> LaunchDescription:
    return actions.build_launch_description(
        lambda arguments: actions.create_node_actions(plan_nodes(arguments))
    )
