"""The contract of the frame graph, which every back end runs.

The graph has two parts. `ESTIMATE_PART` downsamples `frame` and gives the smoothed, limited
`correction`: gain less one, then offset. `APPLY_PART` gates that and applies it to `frame`.
`WHOLE_GRAPH` joins them. `frame` is uint8, H x W x channels x bytes a sample, low byte first.
A model supplies the nodes from `NETWORK_INPUT` to `NETWORK_OUTPUTS`, and perhaps a refiner.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.intensity import is_block_resolution_sufficient
from didh_ros.imaging.mosaic import get_aligned_shape
from didh_ros.imaging.resizing import Size, compute_block_side, compute_output_size
from didh_ros.imaging.sensors import Sensor
from didh_ros.model.heads import MAP_SIZE, Head
from didh_ros.model.presets import ACCURATE, BALANCED, FAST


class GraphPart(NamedTuple):
    """The tensor names at which a part of the frame graph is cut."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


WHOLE_GRAPH = GraphPart(
    ("frame", "controls", "state"), ("image", "haze", "next_state", "transmission")
)
ESTIMATE_PART = GraphPart(WHOLE_GRAPH.inputs, ("correction", "haze", "next_state", "transmission"))
APPLY_PART = GraphPart(("frame", "controls", "correction", "next_state"), ("image",))

NETWORK_INPUT = "network_input"
NETWORK_OUTPUTS = ("gain", "offset", "hazy_logit", "seen")
REFINER_INPUTS, REFINER_OUTPUT = ("refiner_image", "refiner_log_gain"), "refiner_residual"
TRANSMISSION, RAW_TRANSMISSION = "transmission", "raw_transmission"
"""A further output of some networks, and the estimate from the gain that it replaces."""
BRANCHES = ("single_image", "physics")
BLENDED = ("gain", "offset", "hazy_logit", TRANSMISSION)
PHYSICS_WEIGHT = "physics_share"
"""A `fused` network also outputs this weight, and each branch's `BLENDED` tensors, named as
`physics/gain`. Where the weight is 0 or 1, a back end may skip the other branch."""

# The stages hold every variant of their two ends. `didh_ros.model.graph` selects among them.
LIGHT = ("light_to_downsample", "light_to_restore")
LIGHT_OF_BYTES = ("bytes_to_downsample", "bytes_to_restore")
"""The frame with 1 for white: from 16-bit samples, and from 8-bit ones."""
LEVELS, RESIZED_LEVELS = "levels", ("resized_levels", "coarse_levels")
"""The image before its cast to uint8, and its resized variants by `Resizing.is_coarse`."""
PRESET_IMAGES = {FAST: "image", BALANCED: "filtered_image", ACCURATE: "refined_image"}
RESIZING_INPUTS = ("block", "width", "height")
REFINER_SIZE_INPUTS = ("refiner_block", "refiner_width", "refiner_height")
HIGHLIGHT_SLOPE = "highlight_slope"

SMOOTHING_GRID = 8
STATE_SHAPE = (1, 10, SMOOTHING_GRID, SMOOTHING_GRID)
IMAGE_CHANNELS_IN_STATE, HAZE_PROBABILITY_CHANNEL = slice(4, 7), 7
"""The channels of the state that hold the time-averaged coarse image and haze probability."""
GATE = (0.15, 0.55)
"""The probabilities over which the correction fades in. Missed fog costs more than false alarms."""
REFINER_MAX_SIDE, REFINER_ALIGNMENT = 640, 32
"""The refiner and the detail filter work at a detector's resolution. The refiner's input is padded
to a multiple of its total stride."""
DETAIL_GAIN = 0.55
"""The detail filter's gain on the luma less its local mean. It was selected on validation AP."""
DETAIL_HEADROOM_FRACTION = 0.24
"""The fraction of a pixel's headroom that it may use. Above 0.25, level 253 could round up."""


def compute_gate(haze_probability: Any) -> Any:
    """Return the correction's weight, from 0 to 1, for a float, numpy or PyTorch probability."""
    weight = (haze_probability - GATE[0]) / (GATE[1] - GATE[0])
    return min(max(weight, 0.0), 1.0) if isinstance(weight, float) else weight.clip(0, 1)


class Controls(NamedTuple):
    """The values that may change between frames without compiling the graph again."""

    strength: float = 1.0
    max_gain: float = 10.0
    carry: float = 0.0
    """The weight of the previous state in the smoothed maps: 0 for a still."""
    black: float = 0.0
    scale: float = 1 / 255
    """Light, from 0 to 1, is (sample - black) * scale."""
    bgr: float = 0.0
    srgb: float = 0.0
    auto_balance: float = 0.0
    red: float = 1.0
    green: float = 1.0
    blue: float = 1.0
    min_haze_probability: float = 0.0
    """A lower bound on the haze probability, by which the cameras of a rig share one gate."""

    @property
    def white(self) -> int:
        """The sample value of white."""
        return round(self.black + 1 / self.scale)


class Resizing(NamedTuple):
    """An antialiased resize: the mean of each `block` x `block` pixels, then bilinear."""

    is_coarse: bool
    """Whether a mosaic's intensity image is computed at half of its default size."""
    block: int
    width: int
    height: int

    @classmethod
    def from_sizes(cls, size: Size, target_size: Size, is_coarse: bool = False) -> Resizing:
        return cls(is_coarse, compute_block_side(size, target_size), *target_size)

    @classmethod
    def from_image_to_refiner(cls, size: Size) -> Resizing:
        """Return the resize from an image of `size` to the refiner's resolution."""
        scale = min(REFINER_MAX_SIDE / max(size), 1)
        width, height = (max(round(side * scale), 1) for side in size)
        return cls.from_sizes(size, (width, height))


@dataclass(frozen=True)
class FrameFormat:
    """The sizes and options that a compiled graph is fixed to."""

    width: int
    height: int
    channels: int = 3
    sample_bytes: int = 1
    output_width: int = 0
    preset: str = FAST
    """Any but `auto`."""

    @classmethod
    def from_frame(cls, frame: Array, output_width: int = 0, preset: str = FAST) -> FrameFormat:
        """Return the format of an H x W x channels `frame`."""
        height, width, channels = frame.shape
        output_width *= output_width != width
        return cls(width, height, channels, frame.itemsize, output_width, preset)

    @classmethod
    def from_camera(
        cls,
        sensor: Sensor,
        layout: tuple[int, int, int, int],
        output_width: int,
        offset: tuple[int, int] = (0, 0),
        preset: str = FAST,
    ) -> FrameFormat:
        """Return the format after preprocessing, which pads a mosaic at `offset` to whole periods.

        `layout` is the camera's (width, height, channels, sample_bytes).
        """
        width, height, channels, sample_bytes = layout
        if sensor.is_mosaic:
            rows, columns = get_aligned_shape((height, width), offset)
            if (rows, columns) != (height, width):
                return cls(columns, rows, 1, sample_bytes, preset=preset)
            channels = 1
        output_width *= output_width != width
        return cls(width, height, channels, sample_bytes, output_width, preset)

    @property
    def output_size(self) -> Size:
        return compute_output_size((self.width, self.height), self.output_width)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of the graph's `frame`."""
        return self.height, self.width, self.channels, self.sample_bytes

    def get_resizing(self, sensor: Sensor) -> Resizing | None:
        """Return the resize to `output_width`, which precedes the maps, or None for no resize."""
        if not self.output_width:
            return None
        is_colour = sensor.has_colour_filters
        is_coarse = sensor.is_mosaic and is_block_resolution_sufficient(
            self.width, self.output_width, is_colour
        )
        divisor = 2 ** (is_coarse + is_colour)
        intensity_size = (self.width // divisor, self.height // divisor)
        return Resizing.from_sizes(intensity_size, self.output_size, is_coarse)

    def get_tensor_specs(
        self, sensor: Sensor, head: Head
    ) -> dict[str, tuple[tuple[int, ...], str]]:
        """Return the shape and dtype of each input and output of every `GraphPart`."""
        channels = sensor.get_image_channels(self.channels)
        map_shape = (self.height, self.width) if head.is_full_size else (MAP_SIZE, MAP_SIZE)
        return {
            "frame": (self.shape, "uint8"),
            "controls": ((len(Controls._fields),), "float32"),
            "state": (STATE_SHAPE, "float32"),
            "correction": ((1, 2 * channels, *map_shape), "float32"),
            "image": ((*self.output_size[::-1], channels), "uint8"),
            "haze": ((1,), "float32"),
            "next_state": (STATE_SHAPE, "float32"),
            "transmission": ((MAP_SIZE, MAP_SIZE), "float32"),
        }

    def __str__(self) -> str:
        suffix = f"-to{self.output_width}" * bool(self.output_width)
        suffix += f"-{self.preset}" * (self.preset != FAST)
        return f"{self.width}x{self.height}x{self.channels}-{8 * self.sample_bytes}bit{suffix}"
