"""The supported sensor types, and the pixel layout of the polarization sensors."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Sensor:
    """A sensor type. Other modules branch on these fields, never on `name`."""

    name: str
    default_size: tuple[int, int]
    """(width, height) in pixels."""
    period: int = 1
    """The side of the repeating pixel block."""
    is_linear: bool = False
    """Whether samples are proportional to light, so that the image needs a tone curve."""
    has_colour_filters: bool = False
    """Whether the mosaic has RGGB filters, and therefore uses Bayer encodings."""

    @property
    def is_mosaic(self) -> bool:
        return self.period > 1

    @property
    def layout(self) -> str:
        """The layout's name. Sensors with the same layout share downsampling and restoration."""
        if not self.is_mosaic:
            return "picture"
        return "colour_mosaic" if self.has_colour_filters else "mono_mosaic"

    def get_image_channels(self, frame_channels: int) -> int:
        """Return the output image's channel count for an input with `frame_channels`."""
        return 3 if self.has_colour_filters else frame_channels


PERIOD = 4
"""The mosaic period in pixels: 2x2 polarizers, optionally under RGGB filters."""

RGB = Sensor("rgb", (1920, 1080))
SENSORS = {
    sensor.name: sensor
    for sensor in (
        RGB,
        Sensor("imx250mzr", (2448, 2048), PERIOD, is_linear=True),
        Sensor("imx250myr", (2448, 2048), PERIOD, is_linear=True, has_colour_filters=True),
    )
}
MOSAIC_SENSORS = {name: sensor for name, sensor in SENSORS.items() if sensor.is_mosaic}

ANGLES = (0, 45, 90, 135)
ANGLE_SITES = ((1, 1), (0, 1), (0, 0), (1, 0))
"""The (row, column) of each of ANGLES in a 2x2 block, which reads [90 45; 135 0]."""


def get_default_mosaic_sensor(has_colour_filters: bool) -> Sensor:
    """Return the sensor to assume when the encoding gives only `has_colour_filters`."""
    sensors = MOSAIC_SENSORS.values()
    return next(sensor for sensor in sensors if sensor.has_colour_filters == has_colour_filters)


def get_site(row: int, column: int) -> tuple[int, int]:
    """Return (index into `ANGLES`, RGB channel) of the colour sensor's pixel (`row`, `column`)."""
    return ANGLE_SITES.index((row % 2, column % 2)), row // 2 % 2 + column // 2 % 2
