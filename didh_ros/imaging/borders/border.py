"""A frame's complete border, removed before dehazing and restored afterwards."""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.borders.bars import Bars, find_bars
from didh_ros.imaging.borders.surround import Surround, find_surround

_MIN_SIDE = 48


@dataclass(frozen=True)
class Border:
    """The bars and surround of H x W x C frames. The default instance is empty and falsy."""

    bars: Bars = field(default_factory=Bars)
    surround: Surround | None = None

    def __bool__(self) -> bool:
        return bool(self.surround or any(self.bars))

    def update_border(self, frame: Array, white: float) -> Border:
        """Return the border of `frame` with white level `white`. `self` is the previous one."""
        if min(frame.shape[:2]) < _MIN_SIDE:
            return Border()
        bars = find_bars(frame, white / 255, self.bars)
        previous = self.surround if bars == self.bars else None
        return Border(bars, find_surround(bars.crop_frame(frame), white / 255, previous))

    def remove_border(self, frame: Array) -> Array:
        """Return `frame` with the bars cropped and the surround filled by mirroring."""
        image = np.ascontiguousarray(self.bars.crop_frame(frame))
        return self.surround.fill_by_mirroring(image) if self.surround else image

    def restore_border(self, image: Array, frame: Array, black: float, white: float) -> Array:
        """Return the dehazed `image` with the border of the original `frame`.

        The border is rescaled from the levels `black` and `white` to the full range of `image`. The
        surround is written into `image` in place.
        """
        if not self:
            return image
        scale = np.iinfo(image.dtype).max / (white - black)
        if frame.dtype != image.dtype or scale != 1:
            depth = cv2.CV_8U if image.dtype == np.uint8 else cv2.CV_16U
            scaled = cv2.addWeighted(frame, scale, frame, 0, -black * scale, dtype=depth)
            frame = scaled.reshape(frame.shape)
        if self.surround:
            cv2.copyTo(self.bars.crop_frame(frame), self.surround.mask, image)
        if not any(self.bars):
            return image
        padded = frame.copy()
        self.bars.crop_frame(padded)[:] = image
        return padded

    def pad_map(self, values: Array, shape: tuple[int, ...]) -> Array:
        """Fit the square map `values`, of the area inside the bars, to a frame of `shape`.

        The result has the shape of `values`, and is 0 on the bars.
        """
        if not any(self.bars):
            return values
        fractions = np.divide(self.bars, (shape[0], shape[0], shape[1], shape[1]))
        padded = np.zeros_like(values)
        inside = Bars(*(fractions * len(values)).astype(int).tolist()).crop_frame(padded)
        inside[:] = cv2.resize(values, inside.shape[::-1])
        return padded
