"""The hardware and versions behind a report."""

from __future__ import annotations

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path

import cv2

from didh_ros.backends import selection
from didh_ros.version import __version__

_REPORTED_PACKAGES = (
    "numpy",
    "openvino",
    "tensorrt",
    "torch",
    "transformers",
    "ros-rclpy",
    "polanalyser",
)


def describe_system() -> dict[str, str]:
    """Return the hardware, the operating system and the relevant package versions."""
    cpu_info = dict(
        re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    )
    model = ", ".join(
        f"{key} {cpu_info[key]}" for key in ("cpu family", "model") if key in cpu_info
    )
    versions = {
        (distribution.metadata["Name"] or "").replace("_", "-"): distribution.version
        for distribution in distributions()
    }
    return {
        "cpu": f"{cpu_info.get('model name', platform.machine())} {model}".strip(),
        "cores": str(len(os.sched_getaffinity(0))),
        "gpu": _get_gpu_name(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "didh_ros": __version__,
        "opencv": cv2.__version__,
        **{name: versions[name] for name in _REPORTED_PACKAGES if name in versions},
        **({"ros": os.environ["ROS_DISTRO"]} if "ROS_DISTRO" in os.environ else {}),
    }


def _get_gpu_name() -> str:
    if selection.get_gpu_unavailable_reason():
        return "none"
    try:
        from didh_ros.backends.tensorrt.cuda import get_gpu_name
    except ImportError:
        return "an NVIDIA GPU"
    return get_gpu_name()
