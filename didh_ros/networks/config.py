"""What a network is built from. A model's manifest holds these values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from didh_ros.imaging.sensors import RGB, SENSORS, Sensor
from didh_ros.model.heads import Head, get_heads
from didh_ros.networks.generator import Generator


@dataclass(frozen=True)
class NetworkConfig:
    __pydantic_config__: ClassVar = {"extra": "forbid"}  # for the trainer, which reads it from YAML

    camera: str = RGB.name
    head: Literal["maps", "picture", "fused"] = "maps"
    """`maps` works on a small copy; `picture` works at full size, as in the papers.
    `fused` is for mosaics: polarization where the airlight has some, and an RGB model elsewhere."""
    widths: tuple[int, int, int, int] = (16, 32, 48, 64)
    key_grid: int = 4
    saca: bool = True
    aggregation: bool = True
    finest_saca: bool = True
    """Whether the finest skip has SACA too, where it costs more than on all the others."""
    smooth_shuffle: bool = False
    """Whether a blur follows each pixel shuffle, so that no grid shows in a flat sky."""
    pointwise: bool = False
    """Whether the first convolution and the last two are 1x1, which saves a third of the work."""
    pointwise_decoder: bool = False
    """Whether only the last two are. A 1x1 first convolution costs far more quality."""
    transmission: bool = False
    """Whether an RGB `maps` network estimates the transmission, apart from its correction."""
    residual: bool = True
    """Whether an RGB `picture` network adds to its input, or draws the image from nothing."""
    haze_gate: bool = True
    """Whether the network classifies frames as hazy, so that clear frames pass untouched."""
    polarization: bool = True
    texture: bool = False
    """Whether a polarization network fits P_T to fine texture, and P_A to the farthest cells."""
    one_colour: bool = False
    """Whether a polarization network's airlight has one colour, which avoids blotches."""
    refiner_widths: tuple[int, ...] = ()
    """The four widths of the `accurate` preset's refinement network. Empty means none."""
    highlight_slope: float = 0.0
    """The output is at most 1 - highlight_slope * (1 - input) at each pixel. 0 sets no limit."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))  # JSON gives a list
        object.__setattr__(self, "refiner_widths", tuple(self.refiner_widths))
        if self.camera not in SENSORS:
            raise ValueError(f"camera must be one of {', '.join(SENSORS)}, not {self.camera!r}")
        if self.head not in get_heads(self.sensor):
            raise ValueError(f"the {self.camera} camera has no `{self.head}` head")

    @property
    def sensor(self) -> Sensor:
        return SENSORS[self.camera]

    @property
    def kind(self) -> Head:
        return get_heads(self.sensor)[self.head]

    def copy_kernel_sizes(self, other: NetworkConfig) -> NetworkConfig:
        """Return this configuration with `other`'s choice of 1x1 convolutions."""
        return replace(self, pointwise=other.pointwise, pointwise_decoder=other.pointwise_decoder)

    def generator(self, inputs: int, outputs: int) -> Generator:
        """Build a generator with `inputs` and `outputs` channels."""
        key_grid = self.key_grid if self.kind.is_full_size else None
        switches = (self.saca, self.aggregation, self.finest_saca, self.smooth_shuffle)
        pointwise = (self.pointwise, self.pointwise or self.pointwise_decoder)
        return Generator(inputs, outputs, self.widths, key_grid, *switches, *pointwise)
