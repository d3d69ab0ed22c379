"""RGGB debayering that suppresses red and blue fringes on thin structures.

Chroma varies slowly, so it is estimated once per 2x2 quad. Detail is common to the channels, so
each sample adds its residual to all three.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.tone import BALANCE_LIMITS

SITES = ((0, 0), (0, 1), (1, 0), (1, 1))
COLOUR_OF_SITE = (0, 1, 1, 2)
TO_CENTRE = ((0.0, 0.75, 0.25), (0.25, 0.75, 0.0))
"""Kernels that shift a quad's first and second row, or column, to the quad's centre."""
MEAN_COLOUR_WINDOW = 5
QUAD_SHARPENING = 1.5
"""Detail gain that compensates for the blur of resampling a quad-resolution image."""
_BORDER_MODE = cv2.BORDER_REPLICATE


def estimate_balance(sites: Sequence[Array]) -> list[float]:
    """Return grey-world (R, G, B) gains, which equalize detail amplitude across channels.

    `sites` are the four H x W planes, in the order of `SITES`.
    """
    red, green, other_green, blue = (cv2.mean(plane)[0] + 1e-6 for plane in sites)
    gains = np.clip([(green + other_green) / 2 / mean for mean in (red, blue)], *BALANCE_LIMITS)
    return [float(gains[0]), 1.0, float(gains[1])]


def debayer_sites(
    sites: Sequence[Array], balance: Sequence[float], sharpening: float = 1.0, bgr: bool = False
) -> Array:
    """Debayer four H x W float32 planes into a 2H x 2W x 3 float32 image.

    Args:
        sites: The planes, in the order of `SITES`.
        balance: (R, G, B) gains from `estimate_balance`. The output is not white-balanced.
        sharpening: The gain applied to detail.
        bgr: Whether the output is BGR instead of RGB.
    """
    colours = _compute_quad_colours(sites, balance)
    height, width = colours[0].shape
    detail = np.empty((2 * height, 2 * width), np.float32)
    for (row, column), colour, plane in zip(SITES, COLOUR_OF_SITE, sites, strict=True):
        expected = _shift_plane(colours[colour], 1 - row, 1 - column)
        gain = balance[colour] * sharpening
        detail[row::2, column::2] = cv2.addWeighted(plane, gain, expected, -gain, 0)
    order = -1 if bgr else 1
    smooth = cv2.resize(cv2.merge(colours[::order]), detail.shape[::-1])
    channel_details = [
        detail / np.float32(gain) if gain != 1 else detail for gain in balance[::order]
    ]
    return cv2.accumulate(cv2.merge(channel_details), smooth)


def debayer_quads(sites: Sequence[Array], balance: Sequence[float], bgr: bool) -> Array:
    """Like `debayer_sites`, but return H x W x 3, with one pixel per quad."""
    colours = _compute_quad_colours(sites, balance)
    detail = np.zeros_like(colours[0])
    for colour, plane in zip(COLOUR_OF_SITE, sites, strict=True):
        weight = balance[colour] * QUAD_SHARPENING / 4
        cv2.scaleAdd(cv2.subtract(plane, colours[colour]), weight, detail, detail)
    sharp = [
        cv2.scaleAdd(detail, 1 / gain, plane) for gain, plane in zip(balance, colours, strict=True)
    ]
    return cv2.merge(sharp[:: -1 if bgr else 1])


def _compute_quad_colours(sites: Sequence[Array], balance: Sequence[float]) -> list[Array]:
    red, green, other_green, blue = (
        _shift_plane(plane, *site) for plane, site in zip(sites, SITES, strict=True)
    )
    # A thin line covers red and one green, or blue and the other green. The difference between
    # the greens thus bounds the false colour, and the deviation from the local mean chroma is
    # removed up to that bound.
    tint = cv2.addWeighted(red, balance[0], blue, -balance[2], 0)
    tint -= cv2.blur(tint, (MEAN_COLOUR_WINDOW,) * 2, borderType=_BORDER_MODE)
    max_fringe = cv2.absdiff(green, other_green)
    fringe = cv2.max(cv2.min(tint, max_fringe), -max_fringe)
    return [
        cv2.scaleAdd(fringe, -0.5 / balance[0], red),
        cv2.addWeighted(green, 0.5, other_green, 0.5, 0),
        cv2.scaleAdd(fringe, 0.5 / balance[2], blue),
    ]


def _shift_plane(plane: Array, row: int, column: int) -> Array:
    kernel = np.outer(TO_CENTRE[row], TO_CENTRE[column]).astype(np.float32)
    return cv2.filter2D(plane, cv2.CV_32F, kernel, borderType=_BORDER_MODE)
