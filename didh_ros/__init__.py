"""Dehazing for robots and vehicles. Importing this loads neither ROS nor PyTorch."""

from didh_ros.core.processor import Result
from didh_ros.dehazer import Dehazer
from didh_ros.errors import BackendError, FrameError, ModelError
from didh_ros.imaging.demosaic import Planes, demosaic
from didh_ros.version import __version__

__all__ = [
    "BackendError",
    "Dehazer",
    "FrameError",
    "ModelError",
    "Planes",
    "Result",
    "__version__",
    "demosaic",
]
