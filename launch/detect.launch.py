"""An example: the dehazer with a detector behind it. It takes dehaze.launch.py's arguments."""

import tempfile
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from didh_ros import detection
from didh_ros.backends.selection import get_gpu_unavailable_reason
from didh_ros.detection import yolo_ros
from didh_ros.detection.onnx_file import read_detector_file
from didh_ros.io.messages import topics
from didh_ros.ros.launching import actions
from didh_ros.ros.launching.plan import PlannedNode, StartupFailureHandler, plan_nodes

_ARGUMENTS = {
    "detector": "yolo_ros, FILE.onnx, FILE.py:FACTORY, a Hugging Face model, or empty for DETR.",
    "labels": detection.LABELS_DESCRIPTION,
    "min_score": "The minimum score of a published detection. If empty, 0.5.",
    "device": "For yolo_ros. Empty selects the GPU if there is one.",
}


def _create_actions(arguments: dict[str, str]) -> list[Any]:
    nodes = plan_nodes(arguments)
    is_yolo_ros = arguments["detector"] == "yolo_ros"
    create_detector = _create_yolo_ros_process if is_yolo_ros else _create_detector_node
    return [*actions.create_node_actions(nodes), create_detector(nodes[0].image_out, arguments)]


def _create_yolo_ros_process(image_topic: str, arguments: dict[str, str]) -> ExecuteProcess:
    """It gets a launch process of its own, because it too has an argument named params_file."""
    share_directory = Path(get_package_share_directory("yolo_bringup"))
    device = arguments["device"] or ("cpu" if get_gpu_unavailable_reason() else "cuda:0")
    directory = tempfile.TemporaryDirectory(prefix="didh-yolo-")

    def on_exit(event: Any, context: Any) -> None:
        directory.cleanup()
        if not context.is_shutdown:  # `ros2 launch` exits with 0 even if its node failed.
            raise RuntimeError(f"yolo_ros exited with status {event.returncode}: see its log above")

    command = yolo_ros.build_launch_command(
        share_directory, image_topic, device, Path(directory.name, "yolo.yaml")
    )
    return ExecuteProcess(cmd=command, output="screen", on_exit=on_exit)


def _create_detector_node(image_topic: str, arguments: dict[str, str]) -> Node:
    if detection.is_onnx(arguments["detector"]):
        labels = detection.parse_labels(arguments["labels"])
        read_detector_file(Path(arguments["detector"]).expanduser(), labels).check_not_fused()
    namespace = image_topic.removesuffix(f"/{topics.IMAGE_OUT}") or "/"
    parameters = {
        name: ParameterValue(value_type(arguments[name]), value_type=value_type)
        for name, value_type in (("detector", str), ("labels", str), ("min_score", float))
        if arguments[name]
    }
    planned = PlannedNode("detector_node", namespace, image_topic, "", parameters)
    return Node(
        package="didh_ros",
        executable=planned.executable,
        namespace=namespace,
        parameters=[parameters],
        additional_env=actions.get_profile_environment(),
        on_exit=StartupFailureHandler(planned),
        output="screen",
    )


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in _ARGUMENTS.items()
    ]
    return actions.build_launch_description(_create_actions, *declarations)
