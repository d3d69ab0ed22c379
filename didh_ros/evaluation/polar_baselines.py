"""Baselines for polarization cameras."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.demosaic import Planes, demosaic
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import ANGLES

_MIN_TRANSMISSION, _REMOVED_FRACTION, _AIRLIGHT_FRACTION, _BLUR_SIGMA = 0.1, 0.97, 0.02, 3.0


def dehaze_closed_form(planes: Planes) -> Array:
    """Schechner, Narasimhan and Nayar, 2001: the radiance at half size, like `planes.intensity`.

    The airlight is estimated from the pixels with the most polarized light. Transmitted light is
    assumed to be unpolarized.
    """
    total, s1, s2 = (
        cv2.resize(part / 2, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for part in planes.stokes
    )
    s1, s2 = (
        np.atleast_3d(cv2.GaussianBlur(part, (0, 0), _BLUR_SIGMA)).mean(2) for part in (s1, s2)
    )
    total, polarized = np.atleast_3d(total), np.hypot(s1, s2)
    sky = polarized >= np.quantile(polarized, 1 - _AIRLIGHT_FRACTION)
    a_inf, sky_s1, sky_s2 = (part[sky].mean(0) for part in (total, s1, s2))
    haze = _REMOVED_FRACTION * (s1 * sky_s1 + s2 * sky_s2) / (sky_s1**2 + sky_s2**2 + 1e-6)
    transmission = (1 - haze).clip(_MIN_TRANSMISSION, 1)[..., None]
    return (total - a_inf * (1 - transmission)) / transmission


def compute_didh_planes(frame: Frame) -> tuple[Array, Array, Array]:
    """Return the angles, DoLP and AoLP of `frame`, with this package's demosaicing."""
    planes = demosaic(frame.pixels, frame.sensor.name, bits=frame.bits)
    return planes.angles, planes.dolp, planes.aolp


def compute_polanalyser_angles(frame: Frame) -> list[Array]:
    """Return the angles of `frame` by polanalyser's bilinear mode, as BGR if in colour."""
    import polanalyser

    is_colour = frame.sensor.has_colour_filters
    mode = polanalyser.COLOR_PolarRGB if is_colour else polanalyser.COLOR_PolarMono
    return polanalyser.demosaicing(frame.pixels, mode)


def compute_polanalyser_planes(frame: Frame) -> tuple[list[Array], Array, Array]:
    """Return the angles, DoLP and AoLP of `frame`, with polanalyser."""
    import polanalyser

    angles = compute_polanalyser_angles(frame)
    stokes = polanalyser.calcLinearStokes(angles, np.deg2rad(ANGLES))
    with np.errstate(divide="ignore", invalid="ignore"):
        return angles, polanalyser.cvtStokesToDoLP(stokes), polanalyser.cvtStokesToAoLP(stokes)
