"""Conversion of planned nodes to launch actions. Only launch files import this."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    SetLaunchConfiguration,
    TimerAction,
)
from launch.logging import get_logger
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from didh_ros.io.messages import topics
from didh_ros.ros import dds
from didh_ros.ros.launching.parameter_file import find_unmatched_sections
from didh_ros.ros.launching.plan import (
    ARGUMENTS,
    PlannedNode,
    StartupFailureHandler,
    build_passed_markers,
    check_distinct_outputs,
    filter_arguments,
)
from didh_ros.settings import LAUNCH_PREFIX

_RESPAWN_SECONDS = 0.5
_SECTION_CHECK_DELAY_SECONDS = 1.0
_PLANNED_NODES_KEY = "didh_ros_planned_nodes"


def build_launch_description(
    create_actions: Callable[[dict[str, str]], list[Any]], *extra_arguments: Any
) -> LaunchDescription:
    """Return a description that declares `ARGUMENTS` and `extra_arguments`.

    At launch, `create_actions` receives the filtered arguments and returns the actions to run.
    """

    def on_launch(context: LaunchContext) -> list[Any]:
        passed = _find_include_arguments(context)
        return create_actions(filter_arguments(context.launch_configurations, passed))

    def mark_passed_topics(context: LaunchContext) -> list[Any]:
        passed = _find_include_arguments(context)
        markers = build_passed_markers(context.launch_configurations, passed)
        return [SetLaunchConfiguration(name, value) for name, value in markers.items()]

    # The group keeps the empty defaults out of the parent's scope. The markers are outside it,
    # because launch puts an include's arguments in the parent's scope.
    group = GroupAction(
        [*extra_arguments, *_declare_arguments(), OpaqueFunction(function=on_launch)]
    )
    return LaunchDescription([group, OpaqueFunction(function=mark_passed_topics)])


def _find_include_arguments(context: LaunchContext) -> set[str] | None:
    """Return the argument names of the action that includes this file, or None if there is none.

    Launch merges them with the parent's own configurations and has no API for the current include,
    so only the call stack distinguishes a parent's `model` from one that is passed to this file.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        for value in list(frame.f_locals.values()):
            if isinstance(value, IncludeLaunchDescription):
                names = (
                    normalize_to_list_of_substitutions(name) for name, _ in value.launch_arguments
                )
                return {perform_substitutions(context, name) for name in names}
    return None


def _declare_arguments() -> list[Any]:
    return [
        DeclareLaunchArgument(
            setting.name,
            default_value="",
            description=setting.description
            + (
                f" Takes {setting.constraint_text}; if empty, {setting.default}."
                if setting.default != ""
                else ""
            ),
        )
        for setting in ARGUMENTS
    ]


def get_profile_environment() -> Mapping[str, str]:
    """Return the environment that gives a launched process the shared-memory profile."""
    return dds.get_profile_environment(os.environ)


def create_node_actions(planned: Sequence[PlannedNode]) -> list[Any]:
    """Return the actions that check and start the `planned` nodes."""
    nodes = [
        Node(
            package="didh_ros",
            executable=node.executable,
            namespace=node.namespace,
            remappings=[(topics.IMAGE_IN, node.topic)],
            parameters=[
                *([node.params_file] if node.params_file else []),
                # The explicit type stops text such as a serial number from being parsed as YAML.
                {
                    LAUNCH_PREFIX + name: ParameterValue(value, value_type=type(value))
                    for name, value in node.parameters.items()
                },
            ],
            additional_env=get_profile_environment(),
            on_exit=StartupFailureHandler(node),
            respawn=True,
            respawn_delay=_RESPAWN_SECONDS,
            output="screen",
        )
        for node in planned
    ]
    return [OpaqueFunction(function=_register_nodes, args=[planned]), *nodes]


def _register_nodes(context: LaunchContext, planned: Sequence[PlannedNode]) -> list[Any]:
    """Add `planned` to the nodes of the whole launch, which the checks need across includes."""
    find_unmatched_sections(planned)  # Invalid YAML must abort the launch before a node starts.
    all_nodes = context.get_locals_as_dict().get(_PLANNED_NODES_KEY, [])
    check_distinct_outputs(planned, all_nodes)
    is_first_include = not all_nodes
    all_nodes.extend(planned)
    context.extend_globals({_PLANNED_NODES_KEY: all_nodes})
    if not is_first_include:
        return []
    # The timer fires after the remaining includes have added their nodes to the same list.
    check = OpaqueFunction(function=_warn_of_unmatched_sections, args=[all_nodes])
    return [TimerAction(period=_SECTION_CHECK_DELAY_SECONDS, actions=[check])]


def _warn_of_unmatched_sections(_: LaunchContext, nodes: Sequence[PlannedNode]) -> None:
    for warning in find_unmatched_sections(nodes):
        get_logger("didh_ros").warning(warning)
