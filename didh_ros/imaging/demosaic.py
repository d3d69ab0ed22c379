"""Interpolation of the four polarizer angles at every pixel, and the derived planes.

A mosaic is the intensity plus two carriers, alternating by column and by row, whose amplitudes
encode the polarization. Polarization varies far more slowly than intensity, so narrow-band filters
extract the carriers, and the remainder is the intensity at full sensor resolution. Each angle thus
includes the detail sampled by the other three.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import cv2
import numpy as np

from didh_ros import settings
from didh_ros.imaging import debayer
from didh_ros.imaging import mosaic as mosaics
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import get_white_level, to_samples
from didh_ros.imaging.sensors import MOSAIC_SENSORS, PERIOD

_SMOOTH = np.array([1, 6, 15, 20, 15, 6, 1], np.float32) / 64
_ALTERNATING = _SMOOTH * np.array([-1, 1, -1, 1, -1, 1, -1], np.float32)
_MARGIN = len(_SMOOTH) // 2
_BAYER_MARGIN = 4 * PERIOD
_STRIP_SAMPLES = 160_000


class Planes:
    """H x W float32 planes (x 3, RGB, in colour), in mosaic units minus the black level.

    Derived planes are computed on first access and cached.
    """

    def __init__(self, intensity: Array, half_s1: Array, half_s2: Array, white: float) -> None:
        self.intensity = intensity
        """The mean of the four angles."""
        self.white = white
        """The value of a saturated pixel."""
        self._half_s1, self._half_s2 = half_s1, half_s2

    @cached_property
    def in_grey(self) -> Planes:
        """The planes converted to greyscale, which gives one DoLP and one AoLP per pixel."""
        if self.intensity.ndim == 2:
            return self
        parts = (self.intensity, self._half_s1, self._half_s2)
        intensity, half_s1, half_s2 = (cv2.cvtColor(part, cv2.COLOR_RGB2GRAY) for part in parts)
        return Planes(intensity, half_s1, half_s2, self.white)

    @cached_property
    def angles(self) -> Array:
        """4 x H x W: the intensity behind polarizers at 0, 45, 90 and 135 degrees."""
        angles = np.empty((4, *self.intensity.shape), np.float32)

        def fill_strip(rows: slice) -> None:
            for index, half in enumerate((self._half_s1, self._half_s2)):
                for angle, combine in ((index, np.add), (index + 2, np.subtract)):
                    plane = combine(self.intensity[rows], half[rows], out=angles[angle, rows])
                    plane.clip(0, self.white, out=plane)

        _process_strips(fill_strip, self.intensity)
        return angles

    @cached_property
    def stokes(self) -> Array:
        """3 x H x W: S0 = I0 + I90, S1 = I0 - I90 and S2 = I45 - I135."""
        return 2 * np.stack([self.intensity, self._half_s1, self._half_s2])

    @cached_property
    def dolp(self) -> Array:
        """The degree of linear polarization, from 0 to 1."""
        dolp = np.empty_like(self.intensity)

        def fill_strip(rows: slice) -> None:
            plane = cv2.magnitude(self._half_s1[rows], self._half_s2[rows])
            plane /= np.maximum(self.intensity[rows], 0.5)
            plane.clip(0, 1, out=dolp[rows])

        _process_strips(fill_strip, dolp)
        return dolp

    @cached_property
    def aolp(self) -> Array:
        """The angle of linear polarization: 0 to pi, counter-clockwise from horizontal."""
        aolp = np.empty_like(self.intensity)

        def fill_strip(rows: slice) -> None:
            doubled = cv2.phase(self._half_s1[rows], self._half_s2[rows])
            np.multiply(doubled, 0.5, out=aolp[rows])

        _process_strips(fill_strip, aolp)
        return aolp


def demosaic(
    mosaic: Array,
    camera: str = "imx250mzr",
    *,
    bits: int | None = None,
    black_level: float = 0.0,
    offset: Sequence[int] = (0, 0),
    packing: str | None = None,
) -> Planes:
    """Interpolate all four angles at every pixel of a polarization camera's raw frame.

    Args:
        mosaic: H x W uint8 or uint16; with `packing`, H x 1.5W bytes.
        camera: The sensor's name.
        bits: The number of significant low bits in a 16-bit sample. None estimates it.
        black_level: The sample value of black.
        offset: The (x, y) of the frame's first pixel on the sensor.
        packing: `12p` or `12packed`, for rows of packed 12-bit samples.

    Raises:
        FrameError: The frame is not a raw mosaic.
        ValueError: A setting is out of range.

    Example:
        >>> demosaic(np.full((8, 8), 100, np.uint8)).angles.shape
        (4, 8, 8)
    """
    if camera not in MOSAIC_SENSORS:
        raise ValueError(f"camera must be one of {', '.join(MOSAIC_SENSORS)}, not {camera!r}")
    mosaic = to_samples(mosaic)
    if packing:
        mosaic, bits = mosaics.unpack_12_bit(mosaic, packing), 12
    black = settings.BLACK_LEVEL.validate_value(black_level)
    white = get_white_level(mosaic, bits, black) - black
    aligned, inside = mosaics.align_mosaic(mosaic, mosaics.check_offset(offset))
    samples = (
        _interpolate_colours(aligned) if MOSAIC_SENSORS[camera].has_colour_filters else aligned
    )
    intensity, half_s1, half_s2 = np.empty((3, *samples.shape), np.float32)
    extra_axes = (1,) * (samples.ndim - 2)
    column_signs = np.resize(np.array([1, -1], np.float32), samples.shape[1]).reshape(
        -1, *extra_axes
    )
    column_signs = np.ascontiguousarray(np.broadcast_to(column_signs, samples.shape[1:]))

    def separate_strip(rows: slice) -> None:
        top = max(rows.start - _MARGIN, 0)
        strip = np.subtract(samples[top : rows.stop + _MARGIN], black, dtype=np.float32)
        inner_rows = slice(rows.start - top, rows.stop - top)
        by_column = cv2.sepFilter2D(strip, -1, _ALTERNATING, _SMOOTH)[inner_rows]
        by_row = cv2.sepFilter2D(strip, -1, _SMOOTH, _ALTERNATING)[inner_rows]
        unmodulated = strip[inner_rows]
        unmodulated -= by_column
        unmodulated -= by_row
        unmodulated.clip(0, white, out=intensity[rows])
        by_column *= column_signs
        by_row[::2] *= -1
        np.subtract(by_row, by_column, out=half_s1[rows])
        by_row += by_column
        np.negative(by_row, out=half_s2[rows])

    _process_strips(separate_strip, intensity)
    return Planes(intensity[inside], half_s1[inside], half_s2[inside], white)


def _interpolate_colours(mosaic: Array) -> Array:
    """Return H x W x 3: a full polarization mosaic per colour. Each angle is a Bayer image."""
    colours = np.empty((*mosaic.shape, 3), np.float32)
    balance = debayer.estimate_balance(_split_sites(mosaic[::2, ::2]))

    def fill_strip(rows: slice) -> None:
        top = max(rows.start - _BAYER_MARGIN, 0)
        strip = mosaic[top : rows.stop + _BAYER_MARGIN]
        inner_rows = slice((rows.start - top) // 2, (rows.stop - top) // 2)
        for row in range(2):
            left, right = (
                debayer.debayer_sites(_split_sites(strip[row::2, column::2]), balance)[inner_rows]
                for column in range(2)
            )
            colours[rows][row::2] = cv2.merge([left, right]).reshape(-1, mosaic.shape[1], 3)

    _process_strips(fill_strip, mosaic, 4 * _STRIP_SAMPLES)  # taller, to amortize wide margins
    return colours


def _split_sites(rggb: Array) -> list[Array]:
    return [rggb[row::2, column::2].astype(np.float32) for row, column in debayer.SITES]


def _process_strips(
    process_strip: Callable[[slice], None], array: Array, samples_per_strip: int = _STRIP_SAMPLES
) -> None:
    """Call `process_strip` in parallel on row slices of `array`, aligned to `PERIOD`.

    Strips are small enough that intermediate results stay in the CPU cache.
    """
    rows = PERIOD * math.ceil(samples_per_strip / array[0].size / PERIOD)
    strips = [slice(top, min(top + rows, len(array))) for top in range(0, len(array), rows)]
    with ThreadPoolExecutor(max(cv2.getNumThreads(), 1)) as pool:
        list(pool.map(process_strip, strips))
