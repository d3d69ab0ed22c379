"""Applies small maps to a full frame in one pass over its pixels.

Upsampling the maps to the frame's size would cost several times the rest of the work. They are
upsampled horizontally only, at the edges of each band of rows. The interpolation down a band, the
multiply-add and the rounding are element-wise, and OpenVINO fuses them into one vectorized loop.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from didh_ros.backends.cpu.runtime import Request, create_polynomial, create_scalar, ops, ov
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.tone import SRGB_KNEE, SRGB_TOE_SLOPE, encode_srgb_above_knee

_BAND_COUNT = 72
_SRGB_BAND_COUNT = 128  # the curve amplifies a band's error at a sharp corner of a map
_ROUNDING = 0.5  # The cast to uint8 truncates; adding this first makes it round.
_BLACK = 1e-6  # A maximum with this is 7% faster than a ReLU, and gives the same levels.
_LINEAR_HALF_BITS = 11
_HALF_STEP = 2.0**-24
_MAX_CACHED_KERNELS = 32
# A kernel takes some 50 ms to compile, so a new frame size gets its own only once it repeats.
_FRAMES_BEFORE_COMPILING = 4
_PADDED_BAND_COUNT = 16

Ceiling = tuple[tuple[float, float], ...]
"""A (slope, intercept) for each channel, or one for all."""


def to_float16(frame: Array, white: int) -> tuple[Array, float]:
    """Return (uint16 `frame` as float16, the factor that converts it back to samples).

    OpenVINO fuses a conversion from float16 into the loop, but not one from uint16, and numpy's is
    slow. The bit patterns below 2**11 are evenly spaced float16 values, so a shift is enough; a
    GPU's half precision keeps as many bits.
    """
    shift = max(white.bit_length() - _LINEAR_HALF_BITS, 0)
    clipped = frame if white == np.iinfo(np.uint16).max else np.minimum(frame, white)
    shifted = np.right_shift(clipped, shift, out=None if clipped is frame else clipped)
    # Scaled so that black and white stay exact.
    return shifted.view(np.float16), white / (white >> shift) / _HALF_STEP


class _BandLayout(NamedTuple):
    band_height: int
    sections: list[tuple[slice, slice]]
    """The bands and the rows of the whole bands, then of the partial one if there is any."""
    map_rows: Array
    map_fractions: Array
    """Each band edge lies this fraction of the way from its map row to the next."""


class _Kernel:
    """The loop for bands x rows x samples of `shape`. Only the pixels are bound on each call."""

    def __init__(
        self,
        threads: int,
        shape: tuple[int, int, int],
        dtype: Any,
        output_dtype: Any,
        srgb: bool,
        is_uniform: bool,
    ) -> None:
        band_count, row_count, row_length = self._shape = shape
        ceiling_length = 1 if is_uniform else row_length  # scalars stay in the loop's registers
        self._request = _compile_kernel(threads, shape, dtype, ceiling_length, srgb, output_dtype)
        self.edges = np.zeros((2, band_count + 1, 1, row_length), np.float32)
        """The gain and offset at each band edge, which the caller fills."""
        self._ceiling = np.zeros((2, 1, 1, ceiling_length), np.float32)
        self._fractions = np.zeros((1, row_count, 1), np.float32)
        self._constants: tuple[Ceiling, int] | None = None
        inputs = (*self.edges[:, :-1], *self.edges[:, 1:], *self._ceiling, self._fractions)
        for index, array in enumerate(inputs, 1):
            self._request.bind_input(index, array)

    def restore_bands(self, bands: Array, ceiling: Ceiling, band_height: int, out: Array) -> None:
        if self._constants != (ceiling, band_height):
            self._constants, length = (ceiling, band_height), self._ceiling.shape[3]
            repeats = -(-length // len(ceiling))
            self._ceiling[:, 0, 0] = np.tile(np.transpose(ceiling), repeats)[:, :length]
            self._fractions[0, :, 0] = np.arange(bands.shape[1]) / band_height
        self._request.bind_input(0, bands)
        self._request.bind_output(0, out)
        self._request.run()

    def restore_in_strips(
        self, bands: Array, edges: Array, ceiling: Ceiling, band_height: int, out: Array
    ) -> None:
        """Restore `bands` of another shape, padded to this one. `edges` are not yet upsampled."""
        (band_count, row_count, row_length), shape = bands.shape, self._shape
        strip, restored = np.zeros(shape, bands.dtype), np.empty(shape, out.dtype)
        wide_edges = np.empty((2, band_count + 1, 1, row_length), np.float32)
        _upsample_edges(edges, wide_edges)
        for first in range(0, band_count, shape[0]):
            count = min(shape[0], band_count - first)
            strip[:count, :row_count, :row_length] = bands[first : first + count]
            self.edges[:, : count + 1, :, :row_length] = wide_edges[:, first : first + count + 1]
            self.restore_bands(strip, ceiling, band_height, restored)
            out[first : first + count] = restored[:count, :row_count, :row_length]


class Restorer:
    """Compiles and caches the kernels. Padded and exact ones give the same pixels."""

    def __init__(self, threads: int) -> None:
        self._get_kernel = lru_cache(_MAX_CACHED_KERNELS)(partial(_Kernel, threads))
        self._compiled_shapes: set[tuple[int, ...]] = set()
        self._last_shape: tuple[int, ...] = ()
        self._repeat_count = 0

    def apply_maps(
        self,
        frame: Array,
        maps: Array,
        ceiling: Ceiling = ((0.0, 255.0),),
        srgb: bool = False,
        dtype: Any = np.uint8,
    ) -> Array:
        """Return gain * frame + offset, computed on a scale of 255, at full scale in `dtype`.

        Args:
            frame: H x W x channels, contiguous, in uint8, float16 or float32.
            maps: (gain, offset) x channels x rows x columns, in float32.
            ceiling: The result is at most slope * frame + intercept.
            srgb: Whether to apply the sRGB curve.
            dtype: uint8, uint16 or float32.
        """
        height, width, channels = frame.shape
        layout = _get_band_layout(height, maps.shape[2], srgb)
        rounding = 0.0 if srgb else _ROUNDING
        edges = _interpolate_band_edges(maps, layout, rounding)
        ceiling = tuple((slope, intercept + rounding) for slope, intercept in ceiling)
        variant = (frame.dtype, np.dtype(dtype), srgb, len(set(ceiling)) == 1)
        is_exact, band_height = self._should_compile(frame.shape), layout.band_height
        image = np.empty(frame.shape, dtype)
        for bands, rows in layout.sections:
            shape = (bands.stop - bands.start, -1, width * channels)
            source, destination = (pixels[rows].reshape(shape) for pixels in (frame, image))
            section_edges = edges[:, bands.start : bands.stop + 1]
            if is_exact:
                kernel = self._get_kernel(source.shape, *variant)
                _upsample_edges(section_edges, kernel.edges)
                kernel.restore_bands(source, ceiling, band_height, destination)
            else:
                kernel = self._get_kernel(_get_strip_shape(band_height, shape[2]), *variant)
                kernel.restore_in_strips(source, section_edges, ceiling, band_height, destination)
        return image

    def _should_compile(self, shape: tuple[int, ...]) -> bool:
        self._repeat_count = self._repeat_count + 1 if shape == self._last_shape else 1
        self._last_shape = shape
        if not self._compiled_shapes or self._repeat_count >= _FRAMES_BEFORE_COMPILING:
            self._compiled_shapes.add(shape)
        return shape in self._compiled_shapes


def _get_strip_shape(band_height: int, row_length: int) -> tuple[int, ...]:
    """Return a shape that is padded to powers of two, so that many frame sizes share a kernel."""
    return _PADDED_BAND_COUNT, *(1 << (n - 1).bit_length() for n in (band_height, row_length))


@lru_cache(16)
def _get_band_layout(height: int, map_height: int, srgb: bool) -> _BandLayout:
    max_height = max(1, height // (_SRGB_BAND_COUNT if srgb else _BAND_COUNT))
    candidates = range(max_height, max_height * 2 // 3, -1)
    band_height = next((rows for rows in candidates if height % rows == 0), max_height)
    count, remainder = divmod(height, band_height)
    sections = [(slice(0, count), slice(0, height - remainder))]
    if remainder:
        sections.append((slice(count, count + 1), slice(height - remainder, height)))
    edges = (np.arange(count + len(sections)) * band_height + 0.5) * map_height / height - 0.5
    edges = edges.clip(0, map_height - 1)
    map_rows = np.minimum(edges.astype(int), map_height - 2)
    fractions = (edges - map_rows).astype(np.float32)[:, None]
    return _BandLayout(band_height, sections, map_rows, fractions)


def _interpolate_band_edges(maps: Array, layout: _BandLayout, bias: float) -> Array:
    """Return (gain, offset + `bias`) x edges x map columns x channels."""
    channels, map_width = maps.shape[1], maps.shape[3]
    above = maps.take(layout.map_rows, 2)
    at_edges = above + (maps.take(layout.map_rows + 1, 2) - above) * layout.map_fractions
    at_edges[1] += bias
    interleaved = cv2.merge(list(at_edges.swapaxes(0, 1).reshape(channels, -1, map_width)))
    return interleaved.reshape(2, -1, map_width, channels)


def _upsample_edges(edges: Array, out: Array) -> None:
    """Upsample `edges` horizontally into `out`, whose rows hold width x channels values."""
    narrow = edges.reshape(-1, *edges.shape[2:])  # the rows of gain, then of offset, as one image
    wide = out.reshape(len(narrow), -1, narrow.shape[2])
    cv2.resize(narrow, wide.shape[1::-1], wide)


def _compile_kernel(
    threads: int,
    shape: tuple[int, int, int],
    dtype: Any,
    ceiling_length: int,
    srgb: bool,
    output_dtype: Any,
) -> Request:
    band_count, row_count, row_length = shape
    frame = ops.parameter(shape, dtype)
    edges = [ops.parameter((band_count, 1, row_length), np.float32) for _ in range(4)]
    ceiling = [ops.parameter((1, 1, ceiling_length), np.float32) for _ in range(2)]
    fractions = ops.parameter((1, row_count, 1), np.float32)
    samples = ops.convert(frame, "f32")
    top, bottom, limit = (samples * a + b for a, b in (edges[:2], edges[2:], ceiling))
    value = ops.minimum(top + (bottom - top) * fractions, limit)
    value = ops.maximum(value, create_scalar(_BLACK))
    if dtype != np.uint8:  # only these samples can exceed white, and so raise `limit` past it
        value = ops.minimum(value, create_scalar(255.0 if srgb else 255 + _ROUNDING))
    value = _encode_srgb(value) if srgb else value
    if output_dtype == np.uint16:
        value = ops.clamp(value * create_scalar(257) - create_scalar(256 * _ROUNDING), 0.0, 65535.0)
    elif output_dtype == np.float32:
        value = ops.clamp((value - create_scalar(_ROUNDING)) / create_scalar(255), 0.0, 1.0)
    result = ops.convert(value, output_dtype)
    return Request(ov.Model([result], [frame, *edges, *ceiling, fractions]), threads)


def _encode_srgb(value: Any) -> Any:
    """Within 0.3 of a level: a polynomial in the square root, since powers do not vectorize."""
    roots = np.linspace(SRGB_KNEE**0.5, 1, 200)
    coefficients = np.polyfit(roots, 255 * encode_srgb_above_knee(roots**2) + _ROUNDING, 5)
    root = ops.sqrt(ops.maximum(value * create_scalar(1 / 255), create_scalar(SRGB_KNEE)))
    toe = value * create_scalar(SRGB_TOE_SLOPE) + create_scalar(_ROUNDING)
    curve = ops.minimum(toe, create_polynomial(coefficients, root))
    return ops.minimum(curve, create_scalar(255 + _ROUNDING))
