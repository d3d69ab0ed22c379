"""The command that starts yolo_ros on a dehazed topic."""

from __future__ import annotations

from pathlib import Path

import yaml

_DEFAULT_PARAMETERS = "config/yolo.yaml"
_NODE_NAME = "/yolo/yolo_node"
_DEPTH_PLUGIN = "detection3d"
_RELIABLE = 1


def build_launch_command(
    share_directory: Path, image_topic: str, device: str, parameters_path: Path
) -> list[str]:
    """Return the `ros2 launch` command for the yolo_bringup installed in `share_directory`.

    Version 4 takes `image_topic` as a launch argument. Version 5 silently ignores that argument and
    reads a parameter file, which is written to `parameters_path`. Raises ValueError if its default
    parameter file has an unknown structure.
    """
    command = ["ros2", "launch", "yolo_bringup", "yolo.launch.py", f"device:={device}"]
    defaults_path = share_directory / _DEFAULT_PARAMETERS
    if not defaults_path.is_file():
        return [*command, f"input_image_topic:={image_topic}"]
    document = yaml.safe_load(defaults_path.read_bytes())
    try:
        parameters = document[_NODE_NAME]["ros__parameters"]
        [camera] = parameters["cameras"]
        # The default camera also has depth topics, without which no frame would be processed.
        parameters[camera] = {"rgb": {"topic": image_topic, "reliability": _RELIABLE}}
        parameters["plugins"] = [name for name in parameters["plugins"] if name != _DEPTH_PLUGIN]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{defaults_path} is not in the format of yolo_ros 5: {error!r}"
        ) from error
    parameters.pop(_DEPTH_PLUGIN, None)
    parameters_path.write_text(yaml.safe_dump(document), "utf-8")
    # `provider` overrides the prefix of `device`, and the default file sets it to cuda.
    provider = device.partition(":")[0]
    provider_arguments = [f"provider:={provider}"] if provider.isalpha() else []
    return [*command, f"params_file:={parameters_path}", *provider_arguments]
