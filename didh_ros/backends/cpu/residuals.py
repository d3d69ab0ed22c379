"""Signed residuals, stored with a bias: OpenCV upsamples and adds unsigned samples fastest."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import convert_samples, get_full_scale
from didh_ros.imaging.resizing import resize_image


def get_residual_bias(dtype: Any) -> float:
    """Return the sample value of `dtype` that represents a residual of 0."""
    return 128 * get_full_scale(dtype) / 255


def add_residual(image: Array, residual: Array) -> Array:
    """Return `image` plus biased `residual`, which may differ from it in size and dtype."""
    residual = convert_samples(resize_image(residual, image.shape[1::-1]), image.dtype)
    bias = get_residual_bias(image.dtype)
    result = cv2.addWeighted(image, 1, residual, 1, -bias).reshape(image.shape)
    return result.clip(0, 1, out=result) if image.dtype == np.float32 else result
