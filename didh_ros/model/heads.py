"""The kinds of network, as data: the input of each, and the limits on its output."""

from __future__ import annotations

from dataclasses import dataclass

from didh_ros.imaging.sensors import Sensor

MAP_SIZE = 64


@dataclass(frozen=True)
class Head:
    name: str
    reads_mosaics: bool
    input_side: int | None = None
    """The side of its downsampled input. None is the frame's own size."""
    has_gain: bool = True
    """If not, it redraws the image, and its whole output is the offset."""
    shadow_kept: float = 0.0
    """The minimum fraction of a cell's brightness that is kept at a gain of 1, or 0."""
    preserves_brightness: bool = False
    min_gain: float = 1.0

    @property
    def is_full_size(self) -> bool:
        return self.input_side is None

    @property
    def cell(self) -> int:
        """The pixels of its input, along each side, for one cell of its maps."""
        return (self.input_side or MAP_SIZE) // MAP_SIZE


RGB_SMALL, POLAR_SMALL = 256, 128
RGB_MAPS = Head("maps", False, RGB_SMALL, shadow_kept=0.4, preserves_brightness=True)
RGB_FULL_SIZE = Head("picture", False, has_gain=False)
POLAR_MAPS = Head("maps", True, POLAR_SMALL, shadow_kept=0.4)
POLAR_FULL_SIZE = Head("picture", True)
# It measures the airlight, so it may darken more than an RGB estimate. Where its RGB model darkens
# the image, a gain of 1 after the sRGB curve is less than 1 before it.
POLAR_FUSED = Head("fused", True, POLAR_SMALL, shadow_kept=0.15, min_gain=0.3)
HEADS = (RGB_MAPS, RGB_FULL_SIZE, POLAR_MAPS, POLAR_FULL_SIZE, POLAR_FUSED)


def get_heads(sensor: Sensor) -> dict[str, Head]:
    """Return the heads that `sensor` supports, by name."""
    return {head.name: head for head in HEADS if head.reads_mosaics == sensor.is_mosaic}
