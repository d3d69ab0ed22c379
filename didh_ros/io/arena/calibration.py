"""Calibration files, as ROS's camera_calibration writes them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

_MATRICES = {
    "k": ("camera_matrix", 9),
    "r": ("rectification_matrix", 9),
    "p": ("projection_matrix", 12),
}


def read_calibration(location: str) -> dict[str, Any]:
    """Return `CameraInfo` fields from a path or file:// URL. Raise ValueError if it is invalid."""
    path = Path(location.removeprefix("file://")).expanduser()
    try:
        stored = yaml.safe_load(path.read_bytes())
        fields = {
            "width": int(stored["image_width"]),
            "height": int(stored["image_height"]),
            "distortion_model": str(stored.get("distortion_model", "plumb_bob")),
            "d": [float(value) for value in stored["distortion_coefficients"]["data"]],
        }
        for field, (name, length) in _MATRICES.items():
            fields[field] = values = [float(value) for value in stored[name]["data"]]
            if len(values) != length:
                raise ValueError(f"{name} needs {length} numbers, and has {len(values)}")
    except KeyError as error:
        raise ValueError(f"the calibration {path} lacks {error}") from error
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a camera_calibration YAML file: {error}") from error
    return fields
