"""The two-stage network of Zhou et al., NeurIPS 2021, in the notation of their equation 7."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.imaging.sensors import PERIOD, get_site
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.estimate import Estimate, HazyHead, run_generator
from didh_ros.networks.generator import ConvUnit
from didh_ros.networks.heads import texture
from didh_ros.networks.heads.stokes_features import StokesFeatures, extract_stokes_features

POLE_WIDTH = 0.03
MIN_TRANSMISSION = 0.06
_CONTEXT_CHANNELS = 10
_FEATURES = 18
_TEXTURE_FEATURES = 5
_DEFAULT_P_T = 0.08


def compute_transmitted_light(
    i: Tensor, pi: Tensor, p_a: Tensor, p_t: Tensor, pole: float
) -> Tensor:
    """Equation 7a: T = (P I - I P_A) / (P_T - P_A), tending to 0 within `pole` of P_T = P_A."""
    difference = p_t - p_a
    return (pi - i * p_a) * difference / (difference.square() + pole**2)


def compute_radiance_gain(i: Tensor, t: Tensor, a_inf: Tensor, floor: float) -> Tensor:
    """Equation 7b: R / T = A_inf / (A_inf - (I - T)), with the transmission at least `floor`."""
    return 1 / (1 - (i - t) / a_inf).clamp(floor, 1)


def create_stokes_weights(colour: bool) -> Tensor:
    """Return 9 x 16 x 1 x 1 kernels from mosaic sites to the RGB of intensity, S1 / 2 and S2 / 2.

    Without `colour`, the three channels are equal.
    """
    by_angle = torch.tensor([[0.25, 0.25, 0.25, 0.25], [0.5, 0, -0.5, 0], [0, 0.5, 0, -0.5]])
    weights = torch.zeros(3, 3, PERIOD**2)
    for index in range(PERIOD**2):
        angle, filter_colour = get_site(*divmod(index, PERIOD))
        if colour:
            weights[:, filter_colour, index] = by_angle[:, angle] / (2 if filter_colour == 1 else 1)
        else:
            weights[:, :, index] = by_angle[:, angle, None] / 4
    return weights.reshape(9, PERIOD**2, 1, 1)


class Physics(NamedTuple):
    """The intermediate estimates, which training supervises."""

    p_a: Tensor
    p_t: Tensor
    transmitted: Tensor
    a_inf: Tensor


class FirstStageResult(NamedTuple):
    """The outputs of stage 1."""

    p_a: Tensor
    p_t: Tensor
    initial_t: Tensor
    t: Tensor
    extra_features: list[Tensor]
    """Additional input features for stage 2."""


class Stage(nn.Module):
    """A generator that estimates a formula's parameters, and a refiner for its result."""

    def __init__(self, config: NetworkConfig, inputs: int, parameters: int, refined: int) -> None:
        super().__init__()
        self.any_size = config.kind.is_full_size
        self.split = [parameters, _CONTEXT_CHANNELS]
        self.generator = config.generator(inputs, parameters + _CONTEXT_CHANNELS)
        nn.init.normal_(self.generator.head.weight[parameters:], std=0.1)
        self.refiner = ConvUnit(_CONTEXT_CHANNELS + 6, config.widths[0])
        self.head = nn.Conv2d(config.widths[0], refined, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def estimate_parameters(self, features: list[Tensor]) -> list[Tensor]:
        """Return [parameters, context features for the refiner, bottleneck]."""
        raw, bottleneck = run_generator(self.generator, features, self.any_size)
        return [*raw.split(self.split, dim=1), bottleneck]

    def refine_result(self, context: Tensor, *initial: Tensor) -> Tensor:
        """Return FP32 corrections from `context` and six channels of `initial` estimates."""
        stacked = torch.cat([context, *initial], dim=1).to(self.head.weight.dtype)
        return self.head(
            self.refiner(stacked.contiguous(memory_format=torch.channels_last))
        ).float()


def _compute_texture_features(moments: Tensor, i: Tensor, pi: Tensor, p_a: Tensor) -> list[Tensor]:
    """Return the texture energy, and P_T and the implied airlight for two window sizes."""
    i, pi, p_a = (part.mean(1, keepdim=True) for part in (i, pi, p_a))
    features = [torch.log(moments[:, :1] + 0.05) * 0.6]
    for window in (texture.NEAR, texture.WIDE):
        p_t = texture.fit_slope(texture.sum_window(moments, window), _DEFAULT_P_T)
        airlight = i - compute_transmitted_light(i, pi, p_a, p_t, POLE_WIDTH)
        features += [((p_t - _DEFAULT_P_T) * 12).clamp(-4, 4), airlight.clamp(-0.5, 1.5) * 3 - 1.5]
    return features


def _fit_polarization(
    cells: StokesFeatures, moments: Tensor, logits: Tensor, p_a: Tensor, p_t: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (P_A, P_T, the far cells' intensity). `logits` give the fits' per-cell weights."""
    fit_weights, near, wide, far = logits.clamp(-6, 6).exp().split(1, dim=1)
    moments = moments * fit_weights
    near = near * texture.sum_window(moments, texture.NEAR)
    p_t = texture.fit_slope(near + wide * texture.sum_window(moments, texture.WIDE), p_t)
    far = far * cells.airlight_weights
    far = far / far.mean((2, 3), keepdim=True)
    far_i, far_pi = ((part * far).mean((2, 3), keepdim=True) for part in (cells.i, cells.pi))
    return p_a - cells.airlight_p + far_pi / (far_i + 2e-3), p_t, far_i


class PolarNetwork(nn.Module):
    """Takes the mosaic's 16 sites as planes: N x 16 x H x W, from 0 to 1. Mono is three greys."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.cell = config.kind.cell
        weights = create_stokes_weights(config.sensor.has_colour_filters)
        weights[3:] *= config.polarization
        self.stokes: Tensor
        self.register_buffer("stokes", weights, persistent=False)
        self.texture, self.one_colour = config.texture, config.one_colour
        features = _FEATURES + _TEXTURE_FEATURES * self.texture
        self.first = Stage(config, features, parameters=10 if self.texture else 6, refined=4)
        self.second = Stage(config, features + (8 if self.texture else 6), parameters=3, refined=4)
        self.hazy = HazyHead(self.second.generator, config.haze_gate)

    def forward(self, planes: Tensor) -> Estimate:
        return self.estimate_physics(planes)[0]

    def estimate_physics(
        self, planes: Tensor, true_t: Tensor | None = None
    ) -> tuple[Estimate, Physics]:
        """Return the maps and intermediates. `true_t` replaces stage 1's T (teacher forcing)."""
        with torch.autocast(planes.device.type, enabled=False):
            stokes = F.conv2d(planes, self.stokes)
        cells = extract_stokes_features(stokes, self.cell, self.one_colour)
        features, moments = cells.compute_features(), None
        if self.texture:
            moments = cells.compute_texture_moments(stokes, self.cell)
            features += _compute_texture_features(moments, cells.i, cells.pi, cells.airlight_p)
        white = cells.white
        first = self._run_first_stage(cells, features, moments)
        t = first.t if true_t is None else true_t / white
        features += [(cells.i - t) * 3, (first.initial_t - t) * 2, *first.extra_features]
        estimate, a_inf = self._run_second_stage(cells, features, t)
        return estimate, Physics(first.p_a, first.p_t, first.t * white, a_inf * white)

    def _run_first_stage(
        self, cells: StokesFeatures, features: list[Tensor], moments: Tensor | None
    ) -> FirstStageResult:
        i = cells.i
        raw, context, _ = self.first.estimate_parameters(features)
        p_a, p_t = cells.airlight_p + 0.05 * raw[:, :3], _DEFAULT_P_T + 0.1 * raw[:, 3:6]
        far_i = None
        if moments is not None:
            p_a, p_t, far_i = _fit_polarization(cells, moments, raw[:, 6:], p_a, p_t)
        initial_t = compute_transmitted_light(i, cells.pi, p_a, p_t, POLE_WIDTH).clamp(-0.5, 1.5)
        conditioning = ((p_a - p_t).abs() * 8).clamp(max=2)
        refined = self.first.refine_result(context, (i - initial_t) * 2, conditioning)
        # Where the formula is ill-conditioned, use the refiner's direct airlight estimate.
        formula_weight = torch.sigmoid(refined[:, :1] - 2)
        t = formula_weight * initial_t + (1 - formula_weight) * (i - 0.4 - 0.25 * refined[:, 1:])
        extra_features = []
        if far_i is not None:
            far_grey = (far_i.mean(1, keepdim=True) * 4 - 4).clamp(-4, 4)
            extra_features = [
                conditioning.mean(1, keepdim=True),
                far_grey.expand_as(cells.airlight_weights),
            ]
        return FirstStageResult(p_a, p_t, initial_t, t, extra_features)

    def _run_second_stage(
        self, cells: StokesFeatures, features: list[Tensor], t: Tensor
    ) -> tuple[Estimate, Tensor]:
        """Return (the maps, A_inf)."""
        i = cells.i
        raw, context, bottleneck = self.second.estimate_parameters(features)
        if self.one_colour:
            grey = raw.mean(1, keepdim=True)
            raw = grey + (raw - grey).mean((2, 3), keepdim=True)
        a_inf = 1.1 * torch.exp((0.2 * raw).clamp(-2, 2))
        gain = compute_radiance_gain(i, t, a_inf, MIN_TRANSMISSION)
        refined = self.second.refine_result(context, gain.log(), (i - t) * 3)
        gain = (gain * torch.exp((0.5 * refined[:, :1]).clamp(-3, 3))).clamp(
            max=1 / MIN_TRANSMISSION
        )
        # R = gain * (I - A) with A = A_inf (1 - 1 / gain): affine in I, as for an RGB camera.
        correction = 0.1 * refined[:, 1:]
        extra_gain = gain - 1
        if self.one_colour:
            extra_gain, correction = (
                (part.mean(1, keepdim=True) * cells.unsaturated).expand_as(i)
                for part in (extra_gain, correction)
            )
        offset = (correction - extra_gain * a_inf) * cells.white
        return Estimate(1 + extra_gain, offset, self.hazy(bottleneck), cells.seen), a_inf
