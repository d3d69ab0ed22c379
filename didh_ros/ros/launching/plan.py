"""Conversion of launch arguments to a list of nodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from didh_ros import settings
from didh_ros.core.config import DehazeConfig, route_settings
from didh_ros.io.messages import topics
from didh_ros.ros.nodes.runner import STARTUP_FAILURE_STATUS
from didh_ros.settings import Setting

_DEFAULT_TOPIC = "camera/image_raw"
_DEFAULT_POLAR_TOPIC = "polar/image_raw"

_ARENA = Setting("arena", False, "Take the polar topic's frames from a LUCID camera.")
_SIM_TIME = Setting("use_sim_time", False, "Follow /clock.")
_LAUNCH_SETTINGS: tuple[Setting[Any], ...] = (
    Setting("namespace", "", "The prefix of relative topics."),
    Setting("params_file", "", "A ROS parameter file. Launch arguments override it."),
    Setting("synchronized", False, "Serve all the cameras in one process, as synchronized sets."),
    _ARENA,
    _SIM_TIME,
)
ARGUMENTS = tuple(dict.fromkeys((*_LAUNCH_SETTINGS, *settings.RIG_NODE, *settings.ARENA_NODE)))
"""Each defaults to empty, so that the parameter file and the nodes' own defaults apply."""
_TOPIC_ARGUMENTS = ("rgb_topic", "polar_topic")
# A parent file's argument with one of these names has the same meaning here.
_INHERITED = (*_TOPIC_ARGUMENTS, "use_sim_time")
_PASSED_PREFIX = "didh_ros.passed."


@dataclass(frozen=True)
class PlannedNode:
    """One process to launch."""

    executable: str
    namespace: str
    topic: str
    """The input topic. For a rig, that of the first camera."""
    params_file: str
    parameters: dict[str, Any]
    image_out: str = ""
    """The dehazed image topic of `topic`."""

    @property
    def names(self) -> list[str]:
        """The fully qualified names of the nodes in the process."""
        is_composite = self.executable == "arena_polar_node"
        names = ["arena_node", "polar_node"] if is_composite else [self.executable]
        return [f"{self.namespace.rstrip('/')}/{name}" for name in names]


class StartupFailureHandler:
    """Aborts the launch when a node rejects its settings, because a respawn cannot fix that.

    After its first exit, a node is respawned on any status: its GPU or disk may recover.
    """

    def __init__(self, node: PlannedNode) -> None:
        self._node, self._has_exited_before = node, False

    def __call__(self, event: Any, _context: Any) -> None:
        is_first, self._has_exited_before = not self._has_exited_before, True
        if is_first and event.returncode == STARTUP_FAILURE_STATUS:
            raise RuntimeError(
                f"{self._node.executable} for {self._node.topic} refused to start: "
                "its FATAL line above gives the cause"
            )


def plan_nodes(arguments: Mapping[str, str]) -> list[PlannedNode]:
    """Return the nodes for launch `arguments`. The nodes validate the content of `params_file`.

    Relative topics resolve under `namespace`, and a relative `namespace` under `ros_namespace`,
    which `PushRosNamespace` sets.

    Raises:
        ValueError: An argument is invalid.
        ModelError: `model` cannot be opened, or fits none of the cameras.
    """
    parsed = {
        setting.name: setting.parse_value(arguments[setting.name])
        for setting in ARGUMENTS
        if arguments.get(setting.name)
    }
    params_file = parsed.get("params_file", "")
    if params_file:
        params_file = str(Path(params_file).expanduser())
        if not Path(params_file).is_file():
            raise ValueError(f"params_file {params_file} does not exist")
    base_namespace = str(
        PurePosixPath("/", arguments.get("ros_namespace", ""), parsed.get("namespace", ""))
    )
    rgb, polar = (
        topics.parse_topic_list(parsed.get(name, ""), base_namespace) for name in _TOPIC_ARGUMENTS
    )
    if parsed.get("arena"):
        polar = polar or topics.parse_topic_list(_DEFAULT_POLAR_TOPIC, base_namespace)
        if len(polar) > 1:
            raise ValueError("arena:=true drives one camera, so it takes one polar_topic")
    if not rgb and not polar:
        rgb = topics.parse_topic_list(_DEFAULT_TOPIC, base_namespace)
    names, rig = rgb + polar, [False] * len(rgb) + [True] * len(polar)
    topics.check_rig(names)
    routed = {is_mosaic: route_settings(parsed, is_mosaic, rig) for is_mosaic in set(rig)}
    if not params_file:
        for values in routed.values():
            DehazeConfig.from_values(values)

    def plan_node(
        executable: str, topic: str, declared: Sequence[Setting], values: Mapping[str, Any]
    ) -> PlannedNode:
        parameters = {
            setting.name: values[setting.name]
            for setting in (*declared, _SIM_TIME)
            if setting.name in values
        }
        image_out = topics.get_output_topic(topic, topics.IMAGE_OUT, names)
        namespace = image_out.removesuffix(topics.IMAGE_OUT).rstrip("/")
        if executable == "rig_node":
            namespace = base_namespace
        elif topic.endswith(topics.COMPRESSED):
            parameters["image_transport"] = "compressed"
        topic = topic.removesuffix(topics.COMPRESSED)
        return PlannedNode(executable, namespace or "/", topic, params_file, parameters, image_out)

    nodes = [
        *(plan_node("dehaze_node", topic, settings.DEHAZE_NODE, routed[False]) for topic in rgb),
        *(plan_node("polar_node", topic, settings.POLAR_NODE, routed[True]) for topic in polar),
    ]
    if parsed.get("synchronized"):
        listed = {"rgb_topic": ",".join(rgb), "polar_topic": ",".join(polar)}
        nodes = [plan_node("rig_node", names[0], settings.RIG_NODE, parsed | listed)]
    if parsed.get("arena") and parsed.get("synchronized"):
        nodes.append(plan_node("arena_node", polar[0], settings.ARENA_NODE, parsed))
    elif parsed.get("arena"):
        both = (*settings.POLAR_NODE, *settings.ARENA_NODE)
        nodes[-1] = plan_node("arena_polar_node", polar[0], both, routed[True])
    return nodes


def filter_arguments(
    configurations: Mapping[str, str], passed: Collection[str] | None
) -> dict[str, str]:
    """Return the launch `configurations` that apply to one include of a launch file.

    Configurations are global, so they also hold a parent's own `model` and the arguments of earlier
    includes. `passed` names this include's arguments, or is None if they are unknown.
    """
    excluded_names = {setting.name for setting in ARGUMENTS} - {*_INHERITED}
    return {
        name: value
        for name, value in configurations.items()
        if passed is None
        or name in passed
        or (name not in excluded_names and configurations.get(_PASSED_PREFIX + name) != value)
    }


def build_passed_markers(
    configurations: Mapping[str, str], passed: Collection[str] | None
) -> dict[str, str]:
    """Return configurations that stop later includes from inheriting this include's topics."""
    return {
        _PASSED_PREFIX + name: configurations[name]
        for name in _TOPIC_ARGUMENTS
        if name in (passed or ())
    }


def check_distinct_outputs(nodes: Sequence[PlannedNode], earlier: Sequence[PlannedNode]) -> None:
    """Raise ValueError if one of `nodes` has the output topic of an `earlier` include's node."""
    for topic in {node.image_out for node in nodes} & {node.image_out for node in earlier}:
        raise ValueError(
            f"two includes would publish {topic}: pass each its own rgb_topic and polar_topic "
            "(empty for none), or its own namespace"
        )


def build_replay_arguments(arguments: Mapping[str, str]) -> dict[str, str]:
    """Return `arguments` for replaying `bag`. If no topic is given, use the bag's cameras."""
    path = Path(arguments["bag"]).expanduser()
    if not arguments["bag"] or not path.exists():
        raise ValueError(f"the bag {str(path)!r} does not exist: give bag:=PATH")
    if path.suffix == ".bag":
        raise ValueError("ROS 2 cannot play a ROS 1 bag: use rosbags-convert, or `didh dehaze`")
    replay = {**arguments, "bag": str(path), "use_sim_time": "true"}
    if not (arguments.get("rgb_topic") or arguments.get("polar_topic")):
        from didh_ros.io.bags.cameras import find_cameras
        from didh_ros.io.bags.reader import Bag

        with closing(Bag(path)) as bag:
            cameras = find_cameras(bag)
        names = topics.deduplicate_topics([camera.name for camera in cameras])
        for name, is_mosaic in (("rgb_topic", False), ("polar_topic", True)):
            replay[name] = ",".join(
                c.name for c in cameras if c.name in names and c.is_mosaic == is_mosaic
            )
    return replay


def build_player_command(arguments: Mapping[str, str]) -> list[str]:
    """Return the `ros2 bag play` command for the arguments `bag`, `rate` and `loop`."""
    rate = Setting("rate", 1.0, "", (0.01, 100)).parse_value(arguments["rate"])
    loop = Setting("loop", False, "").parse_value(arguments["loop"])
    # The delay lets the nodes start and match the player before its first frame.
    options = ["--clock", "100", "--delay", "3", "--rate", str(rate), *["--loop"] * loop]
    # By default it reads 1,000 messages ahead, which is gigabytes of raw frames.
    options += ["--read-ahead-queue-size", "50"]
    return ["ros2", "bag", "play", arguments["bag"], *options]


def get_rviz_remappings(node: PlannedNode) -> list[tuple[str, str]]:
    """Return the remappings of the two RViz panels to the input and output of `node`."""
    return [("/before", node.topic), ("/after", node.image_out)]
