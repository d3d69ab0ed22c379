"""The shipped polarization network: physics where the airlight is polarized, else an RGB model."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.imaging.sensors import RGB
from didh_ros.imaging.visibility import HAZY_THRESHOLD
from didh_ros.model.contract import compute_gate
from didh_ros.model.heads import RGB_MAPS
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.heads import rgb
from didh_ros.networks.heads.polar import Physics, create_stokes_weights
from didh_ros.networks.heads.single_image import Cells, SrgbCells
from didh_ros.networks.heads.stokes_features import compute_airlight_weights
from didh_ros.networks.heads.two_stages import TwoStages
from didh_ros.networks.stages import limits
from didh_ros.settings import MAX_GAIN

TRUSTED_DOLP = (0.03, 0.045)
"""The airlight's DoLP over which the physics takes over. Below it, the scene's own is as strong."""
_POLARIZED_SCENE = (0.045, 0.06)
"""Likewise for the whole frame's DoLP. Fog dims it, so a frame this polarized has a signal too."""
# The haze probability falls to the gate's lower end as the measured haze falls to clear.
_LOGIT_AT_HAZY, _LOGIT_PER_HAZE = -1.8, 60.0
_SCENE_DARK_CHANNEL = 0.05  # the part of a hazy frame's dark channel that is the scene's own
_GREY = (0.25, 0.5, 0.25)  # every site of the mosaic counts alike, which gives the least noise


class FusedNetwork(nn.Module):
    """Takes the mosaic's 16 sites as planes: N x 16 x 128 x 128, from 0 to 1.

    Its RGB model is never trained here, so it keeps what it learned through the detector.
    """

    stokes: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.sensor, self.cell = config.sensor, config.kind.cell
        colours, *polarized = (
            create_stokes_weights(self.sensor.has_colour_filters).flatten(1).split(3)
        )
        grey = torch.tensor([_GREY])
        weights = [
            colours,
            grey @ colours,
            *(grey @ weight_row * config.polarization for weight_row in polarized),
        ]
        self.register_buffer("stokes", torch.cat(weights), persistent=False)
        for_rgb = replace(config, camera=RGB.name, head=RGB_MAPS.name)  # type: ignore[arg-type]
        self.single_image = rgb.MapNetwork(for_rgb).requires_grad_(False)
        self.physics = TwoStages(config)

    def forward(self, planes: Tensor) -> Estimate:
        return blend_estimates(*self.estimate_branches(planes))

    def estimate_branches(self, planes: Tensor) -> tuple[Estimate, Estimate, Tensor]:
        """Return (the RGB model's estimate, the physics estimate, the weight of the latter)."""
        stokes, light, srgb = self._read_stokes(planes)
        features, frame_mean = self._compute_features(srgb)
        physical, physics = self.physics(stokes, light, features)
        rgb_estimate = self.single_image.estimate(features, frame_mean, srgb.cells.mean)

        max_gain = planes.new_full((), MAX_GAIN.default)
        rgb_estimate = limits.limit_gain(
            limits.preserve_brightness(rgb_estimate, RGB_MAPS), max_gain, RGB, RGB_MAPS
        )
        rgb_estimate = srgb.to_linear_light(
            rgb_estimate._replace(transmission=limits.get_transmission(rgb_estimate, RGB_MAPS))
        )
        weight = torch.maximum(
            limits.compute_ramp(physics.p_a, TRUSTED_DOLP),
            limits.compute_ramp(_compute_frame_dolp(stokes), _POLARIZED_SCENE),
        )
        physical = _apply_haze_floor(_suppress_thin_haze(physical), light, physical.hazy_logit)
        return rgb_estimate, physical, weight

    def estimate_physics(
        self, planes: Tensor, true_t: Tensor | None = None
    ) -> tuple[Estimate, Physics]:
        """The physics alone, for training. With `true_t`, stage 2 starts from that."""
        stokes, light, srgb = self._read_stokes(planes)
        return self.physics(stokes, light, self._compute_features(srgb)[0], true_t)

    def _read_stokes(self, planes: Tensor) -> tuple[Tensor, Cells, SrgbCells]:
        """The first result is grey: intensity, S1 / 2 and S2 / 2."""
        with torch.autocast(planes.device.type, enabled=False):
            read = (self.stokes @ planes.flatten(2)).unflatten(2, planes.shape[2:])
        light = Cells.from_image(read[:, :3], self.cell)
        return read[:, 3:], light, SrgbCells(light)

    def _compute_features(self, srgb: SrgbCells) -> tuple[list[Tensor], Tensor]:
        return rgb.compute_features(*srgb.cells, self.single_image.has_transmission)


def _compute_frame_dolp(stokes: Tensor) -> Tensor:
    """The mean over blocks that are large enough for noise and edges to cancel."""
    grey, s1, s2 = F.avg_pool2d(stokes, 8).split(1, dim=1)
    return ((s1 * s1 + s2 * s2).sqrt() / (grey + 0.02)).mean((2, 3), keepdim=True)


def _suppress_thin_haze(estimate: Estimate) -> Estimate:
    assert estimate.transmission is not None
    haze = 1 - estimate.transmission.mean((1, 2, 3))
    max_logit = _LOGIT_AT_HAZY + _LOGIT_PER_HAZE * (haze - HAZY_THRESHOLD)
    return estimate._replace(hazy_logit=torch.minimum(estimate.hazy_logit, max_logit))


def _apply_haze_floor(estimate: Estimate, light: Cells, hazy_logit: Tensor) -> Estimate:
    """Scale the transmission so that the haze level is at least the dark channel's.

    Polarization misses airlight that is polarized like the scene. The dark channel also reads a
    clear sky as haze, so it counts only as far as `hazy_logit` says that there is any.
    """
    assert estimate.transmission is not None
    weights = compute_airlight_weights(light.mean, light.darkest)
    airlight = (light.mean * weights).mean((2, 3), keepdim=True) + 1e-3
    dark_channel = -F.max_pool2d(-(light.darkest / airlight).amin(1, keepdim=True), 4)
    veil = dark_channel.clamp(0, 1).mean((2, 3), keepdim=True) - _SCENE_DARK_CHANNEL
    max_mean = 1 - veil * compute_gate(torch.sigmoid(hazy_logit)).view(-1, 1, 1, 1)
    mean = estimate.transmission.mean((2, 3), keepdim=True) + 1e-3
    return estimate._replace(transmission=estimate.transmission * (max_mean / mean).clamp(max=1))


def blend_estimates(single_image: Estimate, physics: Estimate, weight: Tensor) -> Estimate:
    """Interpolate between the branches. `weight`, N x 1 x 1 x 1, is that of `physics`."""
    assert single_image.transmission is not None
    assert physics.transmission is not None

    def interpolate_part(start: Tensor, end: Tensor, end_weight: Tensor = weight) -> Tensor:
        return start + (end - start) * end_weight

    return Estimate(
        gain=interpolate_part(single_image.gain, physics.gain),
        offset=interpolate_part(single_image.offset, physics.offset),
        hazy_logit=interpolate_part(single_image.hazy_logit, physics.hazy_logit, weight.flatten()),
        seen=single_image.seen,
        transmission=interpolate_part(single_image.transmission, physics.transmission),
    )
