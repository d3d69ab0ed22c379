"""Black level, exposure, white balance and sRGB encoding for linear non-mosaic cameras."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from didh_ros.imaging import tone
from didh_ros.imaging.arrays import Array

_BALANCE_GRID = (8, 8)
_TABLE_BITS = 12
_MAX_SDR_WHITE = 4095  # A deeper camera keeps headroom for highlights, so it needs exposure gain.
_MID_GREY = 0.18
_METERING_SIDE = 64
_METERED_FRAMES = 3  # Their median is smoothed, so that one corrupt frame changes no exposure.
_HIGHLIGHT_QUANTILE = 0.95
_SHOULDER_START = 0.5


def estimate_white_balance(image: Array, black: float, white: float) -> Array:
    """Return three grey-world gains, in the channel order of the H x W x 3 `image`.

    `black` and `white` are its sample levels.
    """
    subsample = np.minimum(image[::8, ::8].astype(np.float32), np.float32(white))
    coarse = cv2.resize(subsample, _BALANCE_GRID, interpolation=cv2.INTER_AREA)
    light = (coarse - black).clip(0).transpose(2, 0, 1)[None] / (white - black)
    return tone.compute_grey_world_gains(light, light.max(1, keepdims=True)).ravel()


class LinearInputEncoder:
    """Encodes linear frames as sRGB, and smooths exposure and white balance over time."""

    def __init__(self) -> None:
        self._balance = np.ones(3)
        self._log_scene_level = 0.0
        self._metered_log_levels: deque[float] = deque(maxlen=_METERED_FRAMES)

    def encode_frame(
        self, frame: Array, levels: tuple[float, float], gains: Sequence[float] | None, carry: float
    ) -> Array:
        """Return `frame` as full-scale sRGB: H x W x C, with the same dtype.

        A frame of over 12 bits is exposed for its scene, and its highlights are compressed.

        Args:
            frame: Linear uint8 or uint16, H x W or H x W x C.
            levels: The (black, white) sample values.
            gains: White balance in the frame's channel order, or None to estimate it.
            carry: The weight of the previous estimate, from 0 to 1.
        """
        (black, white), frame = levels, np.atleast_3d(frame)
        exposure = self._update_exposure(frame, levels, carry)
        balance = np.ones(1) if frame.shape[2] == 1 else np.array(gains or ())
        if not balance.size:
            current = estimate_white_balance(frame, black, black + (white - black) / exposure)
            balance = self._balance = current + (self._balance - current) * carry
        dropped_bits = max(int(white / exposure).bit_length() - _TABLE_BITS, 0)
        table_size = 256 if frame.itemsize == 1 else (int(white) >> dropped_bits) + 1
        samples = np.arange(table_size)[:, None] << dropped_bits
        light = ((samples - black) / (white - black) * balance).clip(0, 1)
        light = _compress_highlights(light * exposure, exposure)
        table = np.rint(tone.encode_srgb(light) * np.iinfo(frame.dtype).max).astype(frame.dtype)
        if frame.itemsize == 1:
            return cv2.LUT(frame, table[:, None]).reshape(frame.shape)
        planes = zip(table.T, cv2.split(frame >> dropped_bits), strict=True)
        return np.atleast_3d(cv2.merge([curve.take(plane, mode="clip") for curve, plane in planes]))

    def _update_exposure(self, frame: Array, levels: tuple[float, float], carry: float) -> float:
        """Return the gain, at least 1, that brings the scene without its lamps to mid grey."""
        black, white = levels
        if white <= _MAX_SDR_WHITE:
            return 1.0
        max_gain = (white / _MAX_SDR_WHITE) ** 2  # 16 at 14 bits, and 256 at 16.
        stride = max(min(frame.shape[:2]) // _METERING_SIDE, 1)
        light = frame[::stride, ::stride].mean(2) - black
        scene_level = np.minimum(light, np.quantile(light, _HIGHLIGHT_QUANTILE)).mean()
        target_level = _MID_GREY * (white - black)
        # The state is in sample units, so it stays valid when the white level changes.
        log_level = math.log(max(scene_level, target_level / max_gain))
        is_continued = bool(carry and self._metered_log_levels)
        self._metered_log_levels.extend([log_level] * (1 if is_continued else _METERED_FRAMES))
        if is_continued:
            log_level = statistics.median(self._metered_log_levels)
            log_level += (self._log_scene_level - log_level) * carry
        self._log_scene_level = log_level
        return min(max(target_level / math.exp(log_level), 1.0), max_gain)


def _compress_highlights(light: Array, max_light: float) -> Array:
    """Map `light` from [0, `max_light`] to [0, 1]. It is the identity if `max_light` is 1.

    Above `_SHOULDER_START`, the curve is equation 4 of Reinhard et al., SIGGRAPH 2002.
    """
    headroom = 1 - _SHOULDER_START
    excess = np.maximum(light - _SHOULDER_START, 0) / headroom
    max_excess = (max_light - _SHOULDER_START) / headroom
    shoulder = excess * (1 + excess / max_excess**2) / (1 + excess)
    return np.minimum(light, _SHOULDER_START) + headroom * shoulder
