"""Selection of the Fast DDS shared-memory profile, which large images need."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from didh_ros.system.resources import DDS_PROFILE

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")
_OVERRIDE_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
_DEFAULT_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")


def get_profile_variable(environment: Mapping[str, str]) -> str:
    """Return the profile variable of the installed Fast DDS. Version 3 warns about version 2's."""
    if distribution := environment.get("ROS_DISTRO"):
        is_version_2 = distribution in _FAST_DDS_2_DISTRIBUTIONS
    else:  # The community wheels set no ROS_DISTRO. Version 3's wheel is `ros-fastdds`.
        is_version_2 = any(metadata.distributions(name="ros-fastrtps"))
    return PROFILE_VARIABLES[0 if is_version_2 else 1]


def get_profile_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that selects the profile, or nothing if the user has configured DDS."""
    is_overridden = any(
        environment.get(name) for name in (*PROFILE_VARIABLES, *_OVERRIDE_VARIABLES)
    )
    if is_overridden or any(Path(name).is_file() for name in _DEFAULT_FILES):
        return {}
    # Humble restricts itself to localhost by replacing the UDP transport, as a profile also does.
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    profile = (
        DDS_PROFILE.with_name("shared_memory_localhost.xml") if is_localhost_only else DDS_PROFILE
    )
    return {get_profile_variable(environment): str(profile)}
