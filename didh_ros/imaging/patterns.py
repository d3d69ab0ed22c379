"""Detection of a raw frame's filter array from its pixels."""

from __future__ import annotations

from typing import Literal

import numpy as np

from didh_ros.imaging.arrays import Array

Pattern = Literal["colour_mosaic", "mono_mosaic", "bayer", "plain", "ambiguous", "unknown"]
_TILE_SIDE, _TILES_PER_SIDE = 32, 6
_PERIOD_2_BIN, _PERIOD_4_BIN = _TILE_SIDE // 2, _TILE_SIDE // 4  # FFT bins of a tile
_WINDOW = np.outer(*[np.hanning(_TILE_SIDE + 1)[:-1]] * 2)
_NEIGHBOUR_OFFSET = 3  # In bins: just outside the window's main lobe.
_MIN_PEAK_RATIO = 3.0
_MIN_SIGNAL_TO_NOISE = 4.0  # Noise exceeds 4 times its median amplitude in one bin of 65,000.
# The following amplitudes are fractions of a tile's mean.
_PRESENT_AMPLITUDE, _ABSENT_AMPLITUDE = 0.008, 0.002
_MIN_BAYER_AMPLITUDE = 0.03  # A polarization sensor's two diagonals differ by up to 2%.
_MAX_NOISE_AMPLITUDE = 0.005  # More noise than this can hide colour filters.
# As a fraction of the white level: a mono sensor's odd and even columns can differ by 3 of 255.
_MAX_COLUMN_OFFSET_AMPLITUDE = 0.006


def detect_pattern(raw: Array, white: float) -> Pattern:
    """Classify the H x W frame `raw`, whose saturation value is `white`.

    A filter array shows as a sharp spectral peak in most tiles. Returns `unknown` if the frame is
    too small, dark, saturated or noisy, and `ambiguous` if it has no colour polarization mosaic,
    but could be from either a mono polarization sensor or a plain one.
    """
    if min(raw.shape) < _TILE_SIDE:
        return "unknown"
    tops, lefts = (
        np.linspace(0, side - _TILE_SIDE, _TILES_PER_SIDE).astype(int) for side in raw.shape
    )
    tiles = np.array(
        [raw[y : y + _TILE_SIDE, x : x + _TILE_SIDE] for y in tops for x in lefts], np.float32
    )
    means = tiles.mean((1, 2))
    # Dark tiles are mostly noise, and saturated tiles are flat under any filter array.
    tiles = tiles[(means > 0.04 * white) & (means < 0.95 * white)]
    if len(tiles) < _TILES_PER_SIDE:
        return "unknown"
    spectra = np.abs(np.fft.fft2(tiles * _WINDOW))
    spectra /= spectra[:, :1, :1]
    noise = np.median(spectra, (1, 2))

    def measure_peak(row: int, column: int) -> Array:
        """Return each tile's amplitude at this bin, or 0 unless it dominates the noise."""
        step = np.sign([row, column]) * _NEIGHBOUR_OFFSET
        neighbours = np.maximum(
            *(spectra[:, row + n * step[0], column + n * step[1]] for n in (-1, 1))
        )
        threshold = np.maximum(_MIN_PEAK_RATIO * neighbours, _MIN_SIGNAL_TO_NOISE * noise)
        return spectra[:, row, column] * (spectra[:, row, column] > threshold)

    # Stripes and JPEG blocks are periodic along one axis of a tile; colour filters along both.
    both_axes = np.minimum(measure_peak(0, _PERIOD_4_BIN), measure_peak(_PERIOD_4_BIN, 0))
    colours = np.maximum(both_axes, measure_peak(_PERIOD_4_BIN, _PERIOD_4_BIN))
    if np.quantile(colours, 0.75) > _ABSENT_AMPLITUDE:
        return "colour_mosaic"
    polarizers = np.maximum(measure_peak(0, _PERIOD_2_BIN), measure_peak(_PERIOD_2_BIN, 0))
    # Polarizers have almost no checkerboard component; a Bayer filter's green is a checkerboard.
    checkerboard = np.median(measure_peak(_PERIOD_2_BIN, _PERIOD_2_BIN))
    if checkerboard > max(_MIN_BAYER_AMPLITUDE, np.median(polarizers) / 2):
        return "bayer"
    means = tiles.mean((1, 2))
    min_amplitudes = np.maximum(_PRESENT_AMPLITUDE, _MAX_COLUMN_OFFSET_AMPLITUDE * white / means)
    if np.median(polarizers - min_amplitudes) > 0:
        return "mono_mosaic"
    if np.median(noise) > _MAX_NOISE_AMPLITUDE:
        return "unknown"
    period_2_amplitudes = np.maximum(spectra[:, 0, _PERIOD_2_BIN], spectra[:, _PERIOD_2_BIN, 0])
    is_smooth = np.median(period_2_amplitudes) < _ABSENT_AMPLITUDE
    has_scene_contrast = means.std() > 0.05 * means.mean()
    has_peaks = np.median(polarizers) or checkerboard
    return "plain" if is_smooth and has_scene_contrast and not has_peaks else "ambiguous"
