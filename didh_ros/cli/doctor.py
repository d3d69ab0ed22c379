"""`didh doctor`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from didh_ros.backends import selection
from didh_ros.backends.tensorrt import engine_cache
from didh_ros.errors import ModelError
from didh_ros.imaging.sensors import SENSORS
from didh_ros.model.storage import SHIPPED_MODELS, open_model
from didh_ros.ros import dds
from didh_ros.system.commands import Options, add_command
from didh_ros.system.resources import DDS_PROFILE

_MIB = 1 << 20
_MIN_SHARED_MEMORY_BYTES = 50 * _MIB


class Finding(NamedTuple):
    """One line of the report."""

    level: Literal["ok", "note", "FAULT"]
    subject: str
    text: str


def add_commands(commands: Any) -> None:
    """Register `doctor` with the subparsers `commands`."""
    add_command(commands, "doctor", run_doctor)


def run_doctor(_: Options) -> int:
    """Check the installation, and print a remedy for each problem."""
    checks = (
        _check_models,
        _check_ros,
        _check_backends,
        _check_engines,
        _check_shared_memory,
        _check_dds_profile,
    )
    findings = [finding for check in checks for finding in check()]
    for finding in findings:
        print(f"{finding.level:5}  {finding.subject:14} {finding.text}")
    return int(any(finding.level == "FAULT" for finding in findings))


def _check_models() -> Iterator[Finding]:
    for name in dict.fromkeys((*SENSORS, *SHIPPED_MODELS)):
        try:
            # An empty name selects a sensor's default model, even if its manifest is missing.
            model = (
                open_model(None, SENSORS[name])
                if name in SENSORS
                else open_model(name, *SENSORS.values())
            )
        except ModelError as error:
            yield Finding("FAULT", "model", str(error))
            continue
        provenance = model.provenance
        yield Finding("ok", "model", f"{name}: {model.directory}")
        yield Finding("ok", "", f"{provenance.licence}: {provenance.terms}")


def _check_ros() -> Iterator[Finding]:
    missing = [name for name in ("rclpy", "sensor_msgs", "diagnostic_msgs") if not find_spec(name)]
    if missing:
        remedy = "source your ROS's setup.bash, or install the [ros] extra to try it out"
        yield Finding("note", "ROS", f"the nodes need {', '.join(missing)}: {remedy}")
        return
    yield Finding("ok", "ROS", os.environ.get("ROS_DISTRO") or f"rclpy in {sys.prefix}")
    if not find_spec("launch_ros"):
        remedy = "install ROS from apt, or run `python -m didh_ros.ros.nodes.runner dehaze_node`"
        yield Finding("note", "ros2 launch", f"launch_ros is missing: {remedy}")


def _check_backends() -> Iterator[Finding]:
    no_gpu = selection.get_gpu_unavailable_reason()
    yield Finding("note", "GPU", no_gpu) if no_gpu else Finding("ok", "GPU", "CUDA is available")
    for name, library in (("tensorrt", "tensorrt"), ("torch", "torch"), ("cpu", "openvino")):
        if unavailable_reason := selection.get_unavailable_reason(name):
            reason = "needs an NVIDIA GPU" if unavailable_reason == no_gpu else unavailable_reason
            yield Finding("FAULT" if name == "cpu" else "note", name, reason)
        else:
            import_module(f"didh_ros.backends.{name}.backend")
            yield Finding("ok", name, f"{library} {import_module(library).__version__}")


def _check_engines() -> Iterator[Finding]:
    entries = sorted(engine_cache.get_cache_directory().glob("*.engine"))
    if not entries:
        remedy = "on a GPU, `didh build --size WxH` avoids a build at first start"
        yield Finding("note", "engines", f"none is built yet: {remedy}")
    for entry in entries:
        if engine_cache.read_engine(entry) is None:
            yield Finding("note", "engines", f"{entry} is damaged: `didh build` replaces it")
        else:
            yield Finding("ok", "engines", str(entry))


def _check_shared_memory() -> Iterator[Finding]:
    free = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0
    text = f"{free // _MIB} MiB free in /dev/shm"
    if free < _MIN_SHARED_MEMORY_BYTES:
        remedy = "run `fastdds shm clean`; in Docker, pass --ipc=host or --shm-size=256m"
        yield Finding(
            "FAULT", "shared memory", f"{text}, too little for a camera and a node: {remedy}"
        )
    else:
        yield Finding("ok", "shared memory", text)


def _check_dds_profile() -> Iterator[Finding]:
    middleware = os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"
    if "fastrtps" not in middleware:
        remedy = "for large frames, raise net.core.rmem_max and its receive buffer to 32 MB"
        yield Finding("note", "DDS profile", f"{middleware} does not use it: {remedy}")
        return
    exports = f"export {dds.get_profile_variable(os.environ)}={DDS_PROFILE}"
    profile_paths = {os.environ.get(name, "") for name in dds.PROFILE_VARIABLES} - {""}
    if not profile_paths:
        remedy = f"the nodes set their own, but the camera driver needs: {exports}"
        yield Finding("note", "DDS profile", f"none is set; {remedy}")
    for path in sorted(profile_paths):
        try:
            has_segment_size = ElementTree.parse(path).find(".//{*}segment_size") is not None
        except (OSError, ElementTree.ParseError) as error:
            yield Finding("FAULT", "DDS profile", f"{path} cannot be read ({error}): {exports}")
            continue
        if has_segment_size:
            yield Finding("ok", "DDS profile", path)
        else:
            remedy = f"copy the SHM transport from {DDS_PROFILE}"
            yield Finding("note", "DDS profile", f"{path} sets no segment_size: {remedy}")
