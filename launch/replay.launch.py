"""Plays a bag through the nodes on simulated time, with an optional RViz side-by-side."""

from pathlib import Path
from typing import Any

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, Shutdown
from launch.conditions import IfCondition
from launch_ros.actions import Node

from didh_ros.ros.launching import actions
from didh_ros.ros.launching.plan import (
    build_player_command,
    build_replay_arguments,
    get_rviz_remappings,
    plan_nodes,
)


def _create_actions(launch_arguments: dict[str, str]) -> list[Any]:
    arguments = build_replay_arguments(launch_arguments)
    nodes = plan_nodes(arguments)
    player = ExecuteProcess(
        cmd=build_player_command(arguments),
        additional_env=actions.get_profile_environment(),
        output="screen",
        on_exit=Shutdown(reason="the bag has ended"),
    )
    viewer = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", str(Path(__file__).with_name("side_by_side.rviz"))],
        remappings=get_rviz_remappings(nodes[0]),
        parameters=[{"use_sim_time": True}],
        condition=IfCondition(arguments["rviz"]),
    )
    return [*actions.create_node_actions(nodes), player, viewer]


def generate_launch_description() -> LaunchDescription:
    return actions.build_launch_description(
        _create_actions,
        DeclareLaunchArgument("bag", description="A rosbag2 directory or file."),
        DeclareLaunchArgument("rate", default_value="1.0", description="Playback speed."),
        DeclareLaunchArgument("loop", default_value="false", description="Repeat the bag."),
        DeclareLaunchArgument("rviz", default_value="false", description="Show input and output."),
    )
