"""Encoding of frames as the fields of standard messages, except `header`."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from didh_ros.imaging.frames import Frame
from didh_ros.io import codec

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
FLOAT = "std_msgs/msg/Float32"

Fields = dict[str, Any]
_MONO_ENCODING_BY_DTYPE = {"uint8": "mono8", "uint16": "mono16", "float32": "32FC1"}


def build_image_fields(frame: Frame) -> Fields:
    """Return the fields of an `Image`. `data` is a flat uint8 array."""
    height, width = frame.pixels.shape[:2]
    data = np.ascontiguousarray(frame.pixels).reshape(-1).view(np.uint8)
    layout = {"height": height, "width": width, "step": data.size // height}
    return {**layout, "encoding": _get_encoding(frame), "is_bigendian": 0, "data": data}


def build_compressed_fields(frame: Frame, jpeg_quality: int) -> Fields:
    """Return the fields of a JPEG `CompressedImage`, with image_transport's `format` syntax."""
    pixels, encoding = frame.pixels, _get_encoding(frame)
    if encoding == "rgb8":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    format_text = f"{encoding}; jpeg compressed {'mono8' if pixels.ndim == 2 else 'bgr8'}"
    return {"format": format_text, "data": codec.encode_image(pixels, ".jpg", jpeg_quality)}


def _get_encoding(frame: Frame) -> str:
    bits = 8 * frame.pixels.itemsize
    if frame.sensor.has_colour_filters:
        return f"bayer_rggb{bits}"
    if frame.pixels.ndim == 2:
        return _MONO_ENCODING_BY_DTYPE[frame.pixels.dtype.name]
    return f"{'bgr' if frame.bgr else 'rgb'}{bits}"
