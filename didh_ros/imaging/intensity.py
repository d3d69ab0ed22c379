"""The unpolarized intensity image of a mosaic: the mean of the four angles."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging import debayer, tone
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.linear_camera import estimate_white_balance
from didh_ros.imaging.resizing import Size, resize_image

SHARPENING = 1.25
"""Detail gain that compensates for upsampling the colour sensor's half-resolution image."""
_TENT = np.array([0.25, 0.5, 0.25], np.float32)
_RAMP = np.linspace(0, 1, 255 * 16 + 1)
_SRGB = tone.encode_srgb(_RAMP)


def is_block_resolution_sufficient(mosaic_width: int, output_width: int, colour: bool) -> bool:
    """Return whether one pixel per polarizer block (`colour`: per quad) covers `output_width`."""
    return output_width * (3.5 if colour else 2) <= mosaic_width


def compute_intensity(
    mosaic: Array, colour: bool, bgr: bool = False, size: Size | None = None
) -> Array:
    """Return the float32 intensity, with a channel axis, in mosaic units.

    It is not rounded, because dehazing and the sRGB curve both amplify quantization steps.

    Args:
        mosaic: H x W or H x W x 1, aligned to the sensor.
        colour: Whether the sensor has colour filters. The result then has 3 channels, else 1.
        bgr: Whether a colour result is BGR instead of RGB.
        size: The output (width, height). Defaults to the mosaic's, or half of it with `colour`.
    """
    mosaic = mosaic.reshape(len(mosaic), -1)
    is_coarse = size is not None and is_block_resolution_sufficient(
        mosaic.shape[1], size[0], colour
    )
    if colour:
        sites = [plane for row in (0, 1) for plane in _compute_block_means(mosaic, row, colours=2)]
        balance = debayer.estimate_balance(sites)
        if is_coarse:
            image = debayer.debayer_quads(sites, balance, bgr)
        else:
            image = debayer.debayer_sites(sites, balance, SHARPENING, bgr)
    elif is_coarse:
        (image,) = _compute_block_means(mosaic)
    else:
        image = cv2.sepFilter2D(mosaic, cv2.CV_32F, _TENT, _TENT)
    return np.atleast_3d(resize_image(image, size) if size else image)


def _compute_block_means(mosaic: Array, row: int = 0, colours: int = 1) -> list[Array]:
    """Return the 2x2 polarizer block means in `row` of the colour pattern, one plane per colour."""
    step = 2 * colours
    upper, lower = mosaic[2 * row :: step], mosaic[2 * row + 1 :: step]
    sums = np.add(upper, lower, dtype=np.uint16 if mosaic.itemsize == 1 else np.float32)
    return [
        np.multiply(sums[:, left::step] + sums[:, left + 1 :: step], 0.25, dtype=np.float32)
        for left in range(0, step, 2)
    ]


def tone_map_to_uint8(
    samples: Array,
    levels: tuple[float, float],
    linear: bool,
    balance: tuple[float, float, float] | None,
) -> Array:
    """Apply levels, white balance and the sRGB curve, and return uint8.

    Args:
        samples: Linear H x W x 1 grey or H x W x 3 BGR. A grey result is H x W.
        levels: The (black, white) sample values.
        linear: Whether to skip white balance and the sRGB curve.
        balance: (R, G, B) gains, or None to estimate them.
    """
    black, white = levels
    gains = np.ones(samples.shape[2])
    if samples.shape[2] == 3 and not linear:
        gains = (
            np.array(balance[::-1]) if balance else estimate_white_balance(samples, black, white)
        )
    gains = gains * (len(_RAMP) - 1) / (white - black)
    steps = cv2.transform(samples, np.c_[np.diag(gains), 0.5 - gains * black]).astype(np.int32)
    curve = np.rint(255 * (_RAMP if linear else _SRGB)).astype(np.uint8)
    return curve.take(steps, mode="clip")
