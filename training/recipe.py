"""The settings of a training run, read from YAML. Field names are stored in checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from didh_ros.detection.coco import ROAD_USERS
from didh_ros.model.heads import POLAR_FUSED, RGB_MAPS
from didh_ros.model.provenance import Licence
from didh_ros.networks.config import NetworkConfig

CONFIGS_DIRECTORY = Path(__file__).parent / "configs"

Use = Literal["pairs", "transfer", "rehaze", "fog", "clear", "blank", "unpaired", "boxes"]
Probability = Annotated[float, Field(ge=0, le=1)]
Prior = Literal["plain", "low", "high"]
TRUE_TARGET_USES = ("pairs", "transfer", "rehaze", "fog")
"""The uses that give a hazy image with its true reference."""
_IMAGE_LOSSES = (
    "l1", "l2", "rmse", "ssim", "detail", "ripple", "colour", "perceptual", "adversarial",
    "real_fog_l2",
)  # fmt: skip


class Section(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Source(Section):
    """A directory under the data root, its use, and its relative sampling weight, `share`."""

    folder: str = "."
    use: Use
    share: PositiveFloat = 1.0
    credit: str = ""
    licence: str = ""
    """With `credit`, shown on the card. One source states them for its whole directory."""
    onto: list[str] = []
    """Directories of clear images to apply these pairs' haze to, instead of their own."""
    skip: list[str] = []
    """The names of scenes to exclude."""
    only: list[str] = []
    """The names of scenes to include. Empty includes all."""
    weight: PositiveFloat = 1.0
    """A factor on its samples' image losses."""
    plain: Probability = 0.0
    """The fraction of samples with only a slight crop, and no camera effects."""
    thickened: Probability = 0.3
    """The fraction of real fog samples that get additional airlight."""
    linear: Probability = 0.5
    """The fraction of simulated mosaics in linear light, instead of the paper's ranges."""
    simulated: bool = False
    """For `boxes`: whether the images are clear, and get simulated fog with a true target."""

    @model_validator(mode="after")
    def _check_onto(self) -> Source:
        if self.onto and self.use not in ("transfer", "rehaze"):
            raise ValueError("`onto` needs the use `transfer` or `rehaze`")
        return self


class Losses(Section):
    """The weight of each loss, and their options."""

    l1: NonNegativeFloat = 1.0
    rmse: NonNegativeFloat = 0.0
    ssim: NonNegativeFloat = 0.0
    tiled_ssim: bool = True
    """Tiles cost far less than the sliding window of SSIM's definition."""
    detail: NonNegativeFloat = 0.0
    ripple: NonNegativeFloat = 0.0
    colour: NonNegativeFloat = 0.0
    perceptual: NonNegativeFloat = 0.0
    detection: NonNegativeFloat = 0.0
    refinement: NonNegativeFloat = 0.0
    """On the error of the refined crops that have a true target."""
    residual: NonNegativeFloat = 0.0
    """On the refiner's residual in the detector's crops, weighted toward low-frequency chroma."""
    glow: NonNegativeFloat = 0.0
    """On light that is added around a lamp."""
    transmission: NonNegativeFloat = 0.0
    consistency: NonNegativeFloat = 0.0
    jitter: NonNegativeFloat = 0.0
    """On the change in the maps under a small shift, a change of exposure, and noise."""
    imitation: NonNegativeFloat = 0.0
    """On the difference from the starting model's output, for distillation."""
    real_fog: Probability = 1.0
    """The weight of the image losses on real fog, whose target is a model's output."""
    real_fog_l2: NonNegativeFloat = 0.0
    """On the squared distance from that target. Unlike an absolute distance, it does not outweigh
    the detector's gradient near the target."""
    hazy: NonNegativeFloat = 0.02
    false_alarm: PositiveFloat = 1.0
    """Within `hazy`, the weight of a false positive relative to a false negative."""
    l2: NonNegativeFloat = 0.0
    physics: NonNegativeFloat = 0.0
    adversarial: dict[Prior, PositiveFloat] = {}
    stride: PositiveInt = 1
    """The image losses use one pixel of each block of this side."""


class Detection(Section):
    """Training through a detector, on the sources whose use is `boxes`."""

    detector: str = ""
    credit: str = ""
    """The detector's source and licence, for the card."""
    teacher: str = ""
    """Pseudo-labels the images that have no boxes. Empty selects `detector`."""
    labels: list[str] = list(ROAD_USERS)
    """The detector's classes to train on. They are merged into one."""
    class_names: list[str] = []
    """All of the detector's classes in order, for an ONNX file that does not name them."""
    batch: PositiveInt = 4
    """Samples in each step, in addition to the recipe's `batch`."""
    size: PositiveInt = 640
    """The longer side of the detector's input when it is deployed."""
    crop: tuple[PositiveInt, PositiveInt] = (320, 224)
    """The width and height of the crop that the detection loss uses."""


class Refinement(Section):
    """Training the refiner, where the network has one."""

    batch: int = Field(default=0, ge=0)
    """Samples with a true target in each step, in addition to the recipe's `batch`."""
    size: PositiveInt = 448
    """The side at which those are generated."""
    crop: int = Field(default=160, gt=0, multiple_of=32)
    """The side of the crop that is refined."""
    detection_fraction: Probability = 0.75
    """The fraction of the detector's crops that are refined. The rest train the maps alone."""
    rate_factor: PositiveFloat = 1.0
    """The refiner's learning rate, as a multiple of `optimiser.rate`."""


class Optimiser(Section):
    """The optimiser and its learning-rate schedule."""

    name: Literal["adam", "muon"] = "adam"
    rate: PositiveFloat = 1e-4
    discriminator_rate: PositiveFloat = 3e-4
    betas: tuple[float, float] = (0.5, 0.9)
    weight_decay: NonNegativeFloat = 0.0
    warmup_steps: int = Field(default=0, ge=0)
    decay_share: float = Field(default=0.0, ge=0, le=1)


class Augmentation(Section):
    """Geometric and photometric augmentation."""

    glda: float = Field(default=0.0, ge=0, le=1)
    glda_patch: PositiveInt = 50
    horizontal_flips: bool = True
    vertical_flips: float = Field(default=0.0, ge=0, le=1)
    smallest_crop: float = Field(default=0.5, gt=0, le=1)
    camera: bool = True
    twins: int = Field(default=0, ge=0)
    """The number of samples per batch that are duplicated through another camera."""


class Card(Section):
    """The statements on a model's card that training cannot derive."""

    licence: Licence = "unknown"
    """What this recipe's own data allows. A more restrictive ancestor overrides it."""
    terms: str = "The terms of the data apply to the weights."
    known_failures: list[str] = []


class Recipe(Section):
    """Every setting of a training run."""

    network: NetworkConfig = NetworkConfig()
    sources: list[Source] = []
    losses: Losses = Losses()
    detection: Detection = Detection()
    refinement: Refinement = Refinement()
    optimiser: Optimiser = Optimiser()
    augmentation: Augmentation = Augmentation()
    discriminator_width: PositiveInt = 64
    patch: int = Field(default=256, ge=64, multiple_of=16)
    batch: PositiveInt = 16
    steps: PositiveInt = 10_000
    stages_apart: float = Field(default=0.0, ge=0, le=1)
    """The initial fraction of the run in which polarization stage 2 gets the true T."""
    anchored: bool = False
    """Whether the starting model's output is the target on real and simulated fog."""
    target_model: str = ""
    """The RGB model or run whose output is the target on real fog, unless `anchored`. Its terms are
    inherited. Empty selects the starting model."""
    kept_parts: list[str] = []
    """The names of frozen submodules, such as `generator.encoder`."""
    frozen_share: float = Field(default=0.0, ge=0, le=1)
    """The final fraction of the run in which batch normalization uses its running statistics."""
    validation_share: float = Field(default=0.08, ge=0, lt=1)
    validate_every: PositiveInt = 1000
    save_every: PositiveInt = 200
    mixed_precision: bool = True
    compiled: bool = False
    """Whether torch.compile fuses each step. It needs a C++ compiler, and takes minutes."""
    seed: int = Field(default=0, ge=0)
    card: Card = Card()

    @property
    def needs_anchor(self) -> bool:
        """Whether a loss compares with the starting model."""
        return self.anchored or bool(self.losses.imitation)

    @property
    def needs_target_model(self) -> bool:
        """Whether an image loss applies to real fog that `anchored` does not cover."""
        has_real_fog = any(
            source.use == "unpaired" or (source.use == "boxes" and not source.simulated)
            for source in self.sampled_sources
        )
        has_image_loss = any(getattr(self.losses, name) for name in _IMAGE_LOSSES)
        return has_real_fog and has_image_loss and not self.anchored

    @property
    def sampled_sources(self) -> list[Source]:
        """`sources`, without those whose use is `boxes` if there is no detection loss."""
        return [source for source in self.sources if source.use != "boxes" or self.losses.detection]

    @property
    def refined_detection_count(self) -> int:
        """The number of the detector's crops that pass through the refiner in each step."""
        if not (self.losses.detection and self.network.refiner_widths):
            return 0
        return round(self.detection.batch * self.refinement.detection_fraction)

    @property
    def refinement_sample_count(self) -> int:
        """The number of samples for `losses.refinement` in each step.

        With an anchor and no detector it is 0, which freezes the refiner: image losses alone would
        undo its training through a detector.
        """
        is_applicable = (
            self.losses.refinement
            and self.network.refiner_widths
            and self.network.kind == RGB_MAPS
            and any(source.use in TRUE_TARGET_USES for source in self.sources)
            and (self.refined_detection_count or not self.needs_anchor)
        )
        return self.refinement.batch if is_applicable else 0

    def merge_settings(self, **settings: Any) -> Recipe:
        """Return a copy with `settings`. A dict changes only the keys of a section that it has.

        Raises:
            ValueError: The result is invalid.
        """
        return _validate_settings(_merge_values(self.model_dump(), settings), "the recipe")

    @model_validator(mode="after")
    def _check_compatibility(self) -> Recipe:
        network, losses = self.network, self.losses
        head, is_rgb = network.kind, not network.sensor.is_mosaic
        if head.input_side not in (None, self.patch):
            raise ValueError(f"patch must be {head.input_side} for this network, not {self.patch}")
        if not is_rgb and any(
            source.use in ("pairs", "transfer", "unpaired", "boxes") for source in self.sources
        ):
            raise ValueError("polarized haze is simulated, so the sources must be clear images")
        needs_maps = (losses.imitation, losses.jitter, losses.detection, self.augmentation.twins)
        if any(needs_maps) and head != RGB_MAPS:
            raise ValueError(
                "losses.imitation, losses.jitter, losses.detection and augmentation.twins need an "
                "RGB `maps` head"
            )
        for name in ("transmission", "refiner_widths"):
            if getattr(network, name) and head not in (RGB_MAPS, POLAR_FUSED):
                raise ValueError(f"network.{name} needs an RGB `maps` head or a `fused` head")
        if len(network.refiner_widths) not in (0, len(network.widths)):
            raise ValueError("network.refiner_widths must have four values, or none")
        if not 0 <= network.highlight_slope <= 1:
            raise ValueError("network.highlight_slope must be from 0 to 1")
        if self.refined_detection_count and any(side % 32 for side in self.detection.crop):
            raise ValueError("detection.crop must be in multiples of 32 for the refiner")
        if self.refinement.crop > self.refinement.size:
            raise ValueError("refinement.crop must not exceed refinement.size")
        if self.anchored and not is_rgb:
            raise ValueError("`anchored` needs a network for an RGB camera")
        return self


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Load a shipped configuration by `name`, or a YAML file, and apply `overrides`.

    Raises:
        ValueError: The file is missing, extends itself, or has an invalid setting.
    """
    return _validate_settings(_apply_overrides(_read_settings(name), overrides), name)


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Convert strings such as `losses.ssim=0.5` to nested dicts. Raise ValueError if malformed."""
    return _apply_overrides({}, overrides)


def _apply_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise ValueError(f"--set {override!r} must have the form NAME=VALUE")
        value = _parse_yaml(text, override)
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = _merge_values(settings, value)
    return settings


def _validate_settings(settings: dict[str, Any], origin: str) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        messages = (
            ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"]]))
            for detail in error.errors()
        )
        raise ValueError(f"{origin}: {'; '.join(messages)}") from error


def _read_settings(name: str, descendants: Sequence[Path] = ()) -> dict[str, Any]:
    """`descendants` are the files that extend `name`, directly or not."""
    shipped_path = CONFIGS_DIRECTORY / f"{name}.yaml"
    path = (shipped_path if shipped_path.is_file() else Path(name)).resolve()
    if not path.is_file():
        names = ", ".join(sorted(config.stem for config in CONFIGS_DIRECTORY.glob("*.yaml")))
        raise ValueError(f"the configuration {name} is neither a file nor one of {names}")
    if path in descendants:
        cycle = " -> ".join(file.name for file in (*descendants[descendants.index(path) :], path))
        raise ValueError(f"{name} extends itself: {cycle}")
    settings = _parse_yaml(path.read_bytes(), name) or {}
    if not isinstance(settings, dict):
        raise ValueError(f"{name} must contain settings, as `name: value`")
    if base := settings.pop("extends", None):
        return _merge_values(_read_settings(str(base), (*descendants, path)), settings)
    return settings


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(f"{origin} is not valid YAML: {error}") from error


def _merge_values(base: Any, override: Any) -> Any:
    """Merge dicts key by key. An empty dict replaces, so that `adversarial: {}` disables it."""
    if not (isinstance(base, dict) and isinstance(override, dict) and override):
        return override
    return base | {key: _merge_values(base.get(key), value) for key, value in override.items()}
