"""The CPU's faster form of `didh_ros.networks.stages.detail`."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.backends.cpu.residuals import add_residual, get_residual_bias
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import get_full_scale
from didh_ros.imaging.resizing import resize_image
from didh_ros.model.contract import DETAIL_GAIN, DETAIL_HEADROOM_FRACTION, Resizing


def filter_detail(image: Array, weight: float, bgr: bool) -> Array:
    """Return H x W x channels `image` with `weight` of the filter, in the same dtype."""
    _, _, width, height = Resizing.from_image_to_refiner((image.shape[1], image.shape[0]))
    small = resize_image(image, (width, height))
    filtered = _filter_pixels(small, bgr)
    if small.shape != image.shape:
        bias = get_residual_bias(image.dtype)
        return add_residual(image, cv2.addWeighted(filtered, weight, small, -weight, bias))
    if weight != 1:
        cv2.addWeighted(filtered, weight, image, 1 - weight, 0, filtered)
    return filtered


def _filter_pixels(image: Array, bgr: bool) -> Array:
    height, width, channels = image.shape
    luma = image
    if channels == 3:
        luma = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if bgr else cv2.COLOR_RGB2GRAY)
    half = cv2.resize(luma, ((width + 1) // 2, (height + 1) // 2))
    local_mean = cv2.resize(_blur_planes(half, 5), (width, height))
    bias = get_residual_bias(image.dtype)
    detail = cv2.addWeighted(luma, DETAIL_GAIN, local_mean, -DETAIL_GAIN, bias)
    if channels == 3:
        detail = cv2.cvtColor(detail, cv2.COLOR_GRAY2RGB)
    filtered = add_residual(_blur_planes(image, 3), detail)
    headroom = DETAIL_HEADROOM_FRACTION * get_full_scale(image.dtype)
    ceiling = cv2.addWeighted(image, 1 - DETAIL_HEADROOM_FRACTION, image, 0, headroom)
    return np.minimum(filtered, ceiling, out=filtered).reshape(image.shape)


def _blur_planes(image: Array, side: int) -> Array:
    return cv2.GaussianBlur(image, (side, side), 0, borderType=cv2.BORDER_REPLICATE)
