"""Estimation of the number of significant low bits in 16-bit samples."""

from __future__ import annotations

import logging
from collections import Counter, deque

import numpy as np

from didh_ros.imaging.arrays import Array

_DEPTHS = (10, 12, 14, 16)
_SUBSAMPLE_COUNT = 4096
_ROW_STRIDE = 4  # Rows this far apart have the same filters on every supported sensor.
# 8-bit samples shifted to 10 or 12 bits also have smaller steps, so those prove nothing.
_STEP_IF_SCALED_UP = {10: 16, 12: 64, 14: 4}
_CONFIRMATION_FRAMES = 3
# A depth that n frames needed is kept for 10 n^2 frames that do not need it: 0.3 s at 30 Hz after
# one corrupt first frame, and 5 minutes after a second of daylight.
_HOLD_FACTOR, _MAX_HOLD_FRAMES = 10, 18_000
_STARTUP_FRAMES = 15
_MAX_WHITE_RATIO = 1.06  # Between consecutive frames.
_log = logging.getLogger("didh_ros")


def estimate_bit_depth(samples: Array) -> int:
    """Return 8 for uint8 `samples`, else the minimum of 10, 12, 14 or 16 bits that fits them.

    Hot pixels and up to four rows of embedded metadata are ignored.
    """
    return 8 if samples.itemsize == 1 else _measure_frame(samples)[0]


def _measure_frame(samples: Array) -> tuple[int, int]:
    """Return (bit depth, the minimum white level that avoids clipping) of uint16 `samples`."""
    # A step of one more than the period visits every row of the filter pattern.
    step = _ROW_STRIDE + 1 if len(samples) > _ROW_STRIDE * (_ROW_STRIDE + 2) else 1
    upper, lower = samples[:-_ROW_STRIDE:step], samples[_ROW_STRIDE::step]
    peak = int((np.minimum(upper, lower) if len(samples) >= 2 * _ROW_STRIDE else samples).max())
    min_depth = next(depth for depth in _DEPTHS if peak < 2**depth)
    if min_depth == 16:
        return 16, peak
    # In a dark full-scale frame, the low bits are zero or replicate the high bits.
    subsample = samples.flat[:: max(samples.size // _SUBSAMPLE_COUNT, 1) | 1]
    subsample = subsample[(subsample > 0) & (subsample <= peak)]
    is_replicated = subsample.size and not (subsample % 257).any()
    # A flat frame at a black level such as 240 is a multiple of the step by coincidence.
    is_shifted = (subsample != peak).any() and not (subsample % _STEP_IF_SCALED_UP[min_depth]).any()
    return 16 if is_replicated or is_shifted else min_depth, peak


class BitDepthEstimator:
    """Tracks a stream's bit depth and white level.

    The depth increases when three consecutive frames need it. It decreases after a hold time that
    grows with the number of frames that needed it, so a tunnel does not change it.

    Attributes:
        white_level: The sample value to render as white in the last frame. It converges to
            `2**bits - 1` by at most 6% per frame, so a change of depth causes no brightness step.
    """

    def __init__(self) -> None:
        self.white_level = 255
        self._bits, self._white = 16, 0.0
        self._reset_history()

    def update_bit_depth(self, samples: Array, is_still: bool = False) -> int:
        """Return the bit depth of `samples`, the stream's next frame, and update `white_level`.

        With `is_still`, earlier frames are ignored.
        """
        if samples.itemsize == 1:
            self.white_level = 255
            return 8
        if is_still:
            self._reset_history()
        frame_bits, frame_peak = _measure_frame(samples)
        self._measurements.append((frame_bits, frame_peak))
        confirmed_bits, confirmed_peak = map(min, zip(*self._measurements, strict=True))
        bits = self._record_vote(confirmed_bits)
        if bits != self._bits:
            _log.info("assuming that the 16-bit samples hold %d bits; `bits` overrides this", bits)
        self._bits, white = bits, 2.0**bits - 1
        # At startup, a decrease corrects a corrupt first frame, so it applies immediately.
        min_white = self._white / _MAX_WHITE_RATIO * (self._frame_count > _STARTUP_FRAMES)
        max_white = self._white * _MAX_WHITE_RATIO or white
        self._white = max(min(max(white, min_white), max_white), confirmed_peak)
        # An unconfirmed bright frame affects only its own rendering.
        self.white_level = max(round(self._white), frame_peak)
        return max(bits, next(depth for depth in _DEPTHS if frame_peak < 2**depth))

    def _reset_history(self) -> None:
        self._measurements: deque[tuple[int, int]] = deque(maxlen=_CONFIRMATION_FRAMES)
        self._vote_counts: Counter[int] = Counter()
        self._expiry_frames: dict[int, int] = {}
        self._frame_count, self._white = 0, 0.0

    def _record_vote(self, bits: int) -> int:
        """Record that the stream needs at least `bits`. Return the maximum unexpired depth."""
        self._frame_count += 1
        for depth in _DEPTHS:
            if depth <= bits:
                self._vote_counts[depth] += 1
                hold_frames = min(_HOLD_FACTOR * self._vote_counts[depth] ** 2, _MAX_HOLD_FRAMES)
                self._expiry_frames[depth] = self._frame_count + hold_frames
            elif self._frame_count > self._expiry_frames.get(depth, 0):
                del self._vote_counts[depth]
        return max(self._vote_counts)
