"""The `camera_info` of a resized image."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from didh_ros.imaging.resizing import compute_output_size


def resize_camera_info(info: Any, output_width: int) -> Any:
    """Return a copy of `info` for `output_width`, with its ROI and binning folded into K and P.

    Returns `info` itself if `output_width` is 0 or `info` has no size.

    Raises:
        FrameError: The resized image would exceed the maximum frame size.
    """
    roi = info.roi
    roi_size = np.array([roi.width or info.width, roi.height or info.height])
    if not output_width or not roi_size.all():
        return info
    binned_size = np.maximum(roi_size // np.maximum([info.binning_x, info.binning_y], 1), 1)
    size = compute_output_size(tuple(binned_size.tolist()), output_width)
    scale = size / roi_size
    # Coordinate (0, 0) is the centre of the first pixel, so the corner is at (-0.5, -0.5).
    shift = (0.5 - np.array([roi.x_offset, roi.y_offset])) * scale - 0.5
    transform = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])
    resized = copy.deepcopy(info)
    for name in ("k", "p") if hasattr(info, "k") else ("K", "P"):  # ROS 1 uses upper case.
        setattr(resized, name, (transform @ np.reshape(getattr(info, name), (3, -1))).ravel())
    (resized.width, resized.height), resized.binning_x, resized.binning_y = size, 0, 0
    resized.roi.x_offset = resized.roi.y_offset = resized.roi.width = resized.roi.height = 0
    return resized
