"""The single declaration of every setting, used by nodes, launch files, commands and docs."""

from __future__ import annotations

import numbers
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from didh_ros.imaging.sensors import MOSAIC_SENSORS, RGB, SENSORS

Value = TypeVar("Value", bool, int, float, str)
AUTO_SENSOR = "auto"
LAUNCH_PREFIX = "launch_arguments."
"""The name prefix of a parameter that is set by a launch argument."""


@dataclass(frozen=True)
class Setting(Generic[Value]):
    """A setting's name, default and constraints. Its type is that of `default`."""

    name: str
    default: Value
    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    live: bool = False
    """Whether the value can change while a node runs."""
    allows_zero: bool = False
    """Whether 0, meaning automatic, is valid in addition to `limits`."""

    @property
    def constraint_text(self) -> str:
        """The valid values, as a phrase for help text and error messages."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.limits:
            kind = "a number" if isinstance(self.default, float) else "an integer"
            return (
                f"{kind} from {self.limits[0]:.10g} to {self.limits[1]:.10g}"
                + ", or 0" * self.allows_zero
            )
        return "true or false" if isinstance(self.default, bool) else "text"

    def validate_value(self, value: Any) -> Any:
        """Return `value` converted to the setting's type, so that 1 and 1.0 are equivalent.

        Raises:
            ValueError: `value` has the wrong type or violates `limits` or `choices`.
        """
        if self.limits:
            valid = (
                isinstance(value, numbers.Real)
                and not isinstance(value, bool)
                and (
                    self.limits[0] <= float(value) <= self.limits[1]
                    or (self.allows_zero and not value)
                )
                and type(self.default)(value) == value  # type: ignore[call-overload]
            )
        else:
            valid = isinstance(value, type(self.default)) and value in (self.choices or [value])
        if not valid:
            raise ValueError(f"{self.name} must be {self.constraint_text}, not {value!r}")
        return type(self.default)(value)

    def parse_value(self, text: str) -> Any:
        """Parse command-line or launch argument `text`. Raise ValueError if invalid."""
        value: Any = text
        if isinstance(self.default, bool):
            value = {"true": True, "false": False}.get(text.lower(), text)
        elif self.limits:
            with suppress(ValueError):  # `validate_value` reports the error.
                value = float(text)
        return self.validate_value(value)


CAMERA = Setting("camera", RGB.name, "The sensor type.", choices=tuple(SENSORS))
MODEL = Setting("model", "", "An exported model's directory. Empty selects the shipped model.")
BACKEND = Setting(
    "backend",
    "auto",
    "The inference back end. `auto` selects the fastest available.",
    choices=("auto", "tensorrt", "torch", "cpu"),
)
PRESET = Setting(
    "preset",
    "auto",
    "`fast` applies the maps. `balanced` adds a detail filter, and `accurate` the refinement "
    "network. `auto` is `accurate` on a GPU and `fast` on the CPU.",
    choices=("auto", "fast", "balanced", "accurate"),
)
STRENGTH = Setting("strength", 1.0, "The fraction of the haze to remove.", (0, 1), live=True)
MAX_GAIN = Setting(
    "max_gain", 10.0, "The maximum gain of contrast, and so of noise.", (1, 32), live=True
)
THREADS = Setting("threads", 0, "CPU threads for the network. 0 uses up to four.", (0, 256))
DENSE_HAZE = Setting(
    "dense_haze",
    0.75,
    "The minimum haze level at which visibility is `dense`.",
    (0.2, 1),
    live=True,
)
FREEZE_TIMEOUT = Setting(
    "freeze_timeout",
    0.8,
    "Seconds without change before a camera counts as frozen. 0 turns the check off.",
    (0, 3600),
    live=True,
)
OUTPUT_WIDTH = Setting(
    "output_width",
    0,
    "The output's width in pixels, preserving the aspect ratio. 0 keeps the input width.",
    (0, 16384),
)
DEHAZER: tuple[Setting[Any], ...] = (
    MODEL,
    BACKEND,
    PRESET,
    STRENGTH,
    MAX_GAIN,
    THREADS,
    OUTPUT_WIDTH,
)

BITS = Setting(
    "bits",
    0,
    "The number of significant low bits in a 16-bit sample. 0 estimates it from the data.",
    (8, 16),
    allows_zero=True,
)

SENSOR = Setting(
    "camera",
    AUTO_SENSOR,
    "The sensor. `auto` selects the IMX250MYR for Bayer encodings and the IMX250MZR for mono.",
    choices=(AUTO_SENSOR, *MOSAIC_SENSORS),
)
LINEAR = Setting("linear", False, "Keep the image linear: no white balance and no sRGB curve.")
BLACK_LEVEL = Setting("black_level", 0.0, "The sample value of black.", (0, 65534), live=True)
OFFSET_X = Setting("offset_x", 0, "The ROI's first column on the sensor.", (0, 65535))
OFFSET_Y = Setting("offset_y", 0, "The ROI's first row on the sensor.", (0, 65535))
RED_GAIN = Setting(
    "red_gain", 0.0, "White balance gain relative to green. 0 is automatic.", (0, 8), live=True
)
BLUE_GAIN = Setting(
    "blue_gain", 0.0, "White balance gain relative to green. 0 is automatic.", (0, 8), live=True
)
LINEAR_INPUT = Setting(
    "linear_input",
    False,
    "A non-mosaic camera's samples are linear: apply black level, white balance and sRGB.",
    live=True,
)
TONE: tuple[Setting[Any], ...] = (BLACK_LEVEL, RED_GAIN, BLUE_GAIN)
MOSAIC: tuple[Setting[Any], ...] = (LINEAR, OFFSET_X, OFFSET_Y)
CHECK_MOSAIC = Setting(
    "check_mosaic", True, "Warn when the detected filter pattern is for the other node."
)
AUTOSTART = Setting("autostart", True, "When false, the node waits to be configured and activated.")

ENABLED = Setting("enabled", True, "When false, frames are forwarded undehazed.", live=True)
IMAGE_TRANSPORT = Setting(
    "image_transport",
    "raw",
    "`compressed` subscribes to `image_raw/compressed`.",
    choices=("raw", "compressed"),
)
JPEG_QUALITY = Setting("jpeg_quality", 90, "The quality of JPEG output.", (1, 100), live=True)
_COMMON_SETTINGS = (
    *DEHAZER,
    DENSE_HAZE,
    FREEZE_TIMEOUT,
    BITS,
    ENABLED,
    IMAGE_TRANSPORT,
    JPEG_QUALITY,
    CHECK_MOSAIC,
    *TONE,
)
CAMERA_SETTINGS = (*_COMMON_SETTINGS, LINEAR_INPUT, SENSOR, *MOSAIC)
"""The settings that are fields of `DehazeConfig`."""
DEHAZE_NODE = (*_COMMON_SETTINGS, LINEAR_INPUT, AUTOSTART)
POLAR_NODE = (*_COMMON_SETTINGS, SENSOR, *MOSAIC, AUTOSTART)

RGB_TOPIC = Setting("rgb_topic", "", "Image topics, separated by commas.")
POLAR_TOPIC = Setting("polar_topic", "", "Mosaic topics, separated by commas.")
SYNC_TOLERANCE = Setting(
    "sync_tolerance",
    0.02,
    "The maximum stamp difference, in seconds, within a synchronized set.",
    (0, 1),
)
RIG_NODE = (*CAMERA_SETTINGS, RGB_TOPIC, POLAR_TOPIC, SYNC_TOLERANCE, AUTOSTART)

ARENA_NODE: tuple[Setting[Any], ...] = (
    Setting("serial", "", "The camera's serial number. Empty selects the only connected camera."),
    Setting(
        "pixel_format",
        "auto",
        "`auto` selects the sensor's native 8-bit mosaic.",
        choices=(
            "auto",
            "PolarizeMono8",
            "PolarizeMono12",
            "PolarizeMono12p",
            "PolarizeMono12Packed",
            "PolarizeMono16",
            "Mono8",
            "Mono16",
            "BayerRG8",
            "BayerRG16",
        ),
    ),
    Setting("exposure_us", 0.0, "Exposure time in microseconds. 0 is automatic.", (0, 10_000_000)),
    Setting("gain_db", 0.0, "Analogue gain in decibels.", (0, 48)),
    Setting("frame_rate", 0.0, "Frames per second. 0 is the link's maximum.", (0, 1000)),
    Setting("frame_id", "camera", "The coordinate frame in published headers."),
    Setting("calibration", "", "A camera_calibration YAML file, for `camera_info`."),
    AUTOSTART,
)


@dataclass(frozen=True)
class CameraValues:
    """One camera's value for each of `CAMERA_SETTINGS`. `DehazeConfig` validates them."""

    camera: str = CAMERA.default
    """A sensor's name, or `auto` for whichever polarization sensor each frame's encoding says."""
    model: str = MODEL.default
    backend: str = BACKEND.default
    preset: str = PRESET.default
    strength: float = STRENGTH.default
    max_gain: float = MAX_GAIN.default
    threads: int = THREADS.default
    output_width: int = OUTPUT_WIDTH.default
    dense_haze: float = DENSE_HAZE.default
    freeze_timeout: float = FREEZE_TIMEOUT.default
    check_mosaic: bool = CHECK_MOSAIC.default
    linear_input: bool = LINEAR_INPUT.default
    bits: int = BITS.default
    enabled: bool = ENABLED.default
    image_transport: str = IMAGE_TRANSPORT.default
    jpeg_quality: int = JPEG_QUALITY.default
    linear: bool = LINEAR.default
    black_level: float = BLACK_LEVEL.default
    offset_x: int = OFFSET_X.default
    offset_y: int = OFFSET_Y.default
    red_gain: float = RED_GAIN.default
    blue_gain: float = BLUE_GAIN.default
