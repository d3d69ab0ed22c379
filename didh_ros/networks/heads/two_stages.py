"""Zhou et al.'s two stages on grey polarization, with an RGB model's generator in the second.

Stage 1 estimates P_A and P_T, and from them the transmitted light (their equation 7a). Stage 2
corrects it, estimates A_inf, and computes the radiance (equation 7b).
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.estimate import Estimate, HazyHead, run_generator
from didh_ros.networks.generator import ConvUnit
from didh_ros.networks.heads import rgb, texture
from didh_ros.networks.heads.polar import (
    MIN_TRANSMISSION,
    POLE_WIDTH,
    Physics,
    compute_radiance_gain,
    compute_transmitted_light,
)
from didh_ros.networks.heads.single_image import Cells
from didh_ros.networks.heads.stokes_features import (
    compute_airlight_weights,
    compute_unsaturated_fraction,
)

_FEATURES, _EXTRA_FEATURES = 12, 4
_FIRST_WIDTH, _FIRST_OUTPUTS, _SECOND_OUTPUTS = 16, 5, 10
_DEFAULT_P_T = 0.04
_SPATIAL_AXES = (2, 3)


class Signal(NamedTuple):
    """Grey per-cell features, divided by `white` for invariance to exposure."""

    white: Tensor
    i: Tensor
    pi: Tensor
    """The polarized light along the airlight's angle."""
    moments: Tensor
    unsaturated: Tensor
    far_prior: Tensor
    """Weights with a mean of 1, high where the dark channel or the polarized intensity is."""
    features: list[Tensor]


class TwoStages(nn.Module):
    """The physics branch of `FusedNetwork`."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.cell = config.kind.cell
        self.first = nn.Sequential(
            nn.AvgPool2d(2),
            ConvUnit(_FEATURES, _FIRST_WIDTH),
            ConvUnit(_FIRST_WIDTH, _FIRST_WIDTH),
        )
        self.first_head = nn.Conv2d(_FIRST_WIDTH, 4 * _FIRST_OUTPUTS, 1)
        for parameter in self.first_head.parameters():
            nn.init.zeros_(parameter)
        self.second = config.generator(rgb.FEATURES + _FEATURES + _EXTRA_FEATURES, _SECOND_OUTPUTS)
        self.hazy = HazyHead(self.second, config.haze_gate)

    @torch.no_grad()
    def start_from(self, trained: rgb.MapNetwork) -> None:
        """Initialize stage 2 from `trained`, with zero weights on the polarization inputs."""
        rgb_weights, initial_weights = trained.generator.state_dict(), self.second.state_dict()
        first_kernel = next(iter(initial_weights))
        rgb_weights[first_kernel] = F.pad(
            rgb_weights[first_kernel], (0, 0, 0, 0, 0, _FEATURES + _EXTRA_FEATURES)
        )
        self.second.load_state_dict(
            rgb_weights | {k: v for k, v in initial_weights.items() if "head" in k}
        )
        self.hazy.load_state_dict(trained.hazy.state_dict())

    def forward(
        self, stokes: Tensor, light: Cells, rgb_features: list[Tensor], true_t: Tensor | None = None
    ) -> tuple[Estimate, Physics]:
        """Return the maps and the intermediate estimates.

        Args:
            stokes: N x 3 x 128 x 128: grey intensity, S1 / 2 and S2 / 2.
            light: The cells in linear light.
            rgb_features: From `rgb.compute_features`.
            true_t: Replaces stage 1's transmitted light (teacher forcing).
        """
        signal = _extract_signal(stokes, light, self.cell)
        i, white = signal.i, signal.white
        p_a, p_t, far = self._run_first_stage(signal)
        initial_t = compute_transmitted_light(i, signal.pi, p_a, p_t, POLE_WIDTH)
        if true_t is not None:
            initial_t = true_t.mean(1, keepdim=True) / white
        initial_airlight = (i - initial_t).clamp(-0.25, 1.5)
        extra_features = [
            initial_airlight * 4 - 2,
            (initial_airlight / (i + 0.02)).clamp(-0.5, 1.5) * 4 - 2,
            ((p_a - p_t).abs() * 8).clamp(max=2),
            ((p_t - _DEFAULT_P_T) * 12).clamp(-4, 4),
        ]
        raw, bottleneck = run_generator(
            self.second, [*rgb_features, *signal.features, *extra_features], False
        )
        formula_logit, scale, airlight_logit, shift, brightness, log_gain, bias = raw[:, :7].split(
            1, dim=1
        )

        # Where the formula is ill-conditioned or noisy, use the generator's direct estimate.
        direct_airlight = i * torch.sigmoid(airlight_logit)
        formula_airlight = initial_airlight * (1 + 0.2 * scale)
        t = i - (
            direct_airlight
            + (formula_airlight - direct_airlight) * torch.sigmoid(formula_logit)
            + 0.1 * shift
        )
        a_inf = _compute_spatial_mean(i * far) * 1.1 * torch.exp((0.2 * brightness).clamp(-2, 2))
        gain = compute_radiance_gain(i, t, a_inf, MIN_TRANSMISSION)
        haze = 1 - 1 / gain
        gain = (gain * torch.exp((0.25 * log_gain).clamp(-2, 2))).clamp(max=1 / MIN_TRANSMISSION)
        # One airlight colour per frame prevents chroma artifacts.
        # Cells adjacent to a saturated sky are excluded, since they contain some of it.
        unsaturated_nearby = compute_unsaturated_fraction(F.max_pool2d(light.brightest, 3, 1, 1))
        colour = (
            _compute_mean_colour(light.mean, far * (unsaturated_nearby.square() + 1e-6)) * white
        )
        colour = colour * torch.exp((0.1 * _compute_spatial_mean(raw[:, 7:])).clamp(-1, 1))
        # R = gain * (I - A) with A = A_inf (1 - 1 / gain): affine in I, as for an RGB camera.
        extra_gain = (gain - 1) * signal.unsaturated
        offset = (0.05 * bias * signal.unsaturated - extra_gain * a_inf) * colour
        hazy = self.hazy(bottleneck)
        haze = haze * torch.sigmoid(hazy.detach()).view(-1, 1, 1, 1)
        estimate = Estimate((1 + extra_gain).expand_as(offset), offset, hazy, light.mean, 1 - haze)
        return estimate, Physics(p_a, p_t, light.mean - (i - t) * colour, a_inf * colour)

    def _run_first_stage(self, signal: Signal) -> tuple[Tensor, Tensor, Tensor]:
        """Return (P_A, P_T, weights on the far cells). The network weights the fits per cell."""
        features = torch.cat(signal.features, dim=1).to(self.first_head.weight.dtype)
        raw = F.pixel_shuffle(self.first_head(self.first(features)), 2).float()
        fit_weights, near, wide, far = raw[:, :4].clamp(-6, 6).exp().split(1, dim=1)
        moments = signal.moments * fit_weights
        sums = near * texture.sum_window(moments, texture.NEAR)
        p_t = texture.fit_slope(
            sums + wide * texture.sum_window(moments, texture.WIDE), _DEFAULT_P_T
        )
        far = far * signal.far_prior
        far = far / _compute_spatial_mean(far)
        # The far cells still contain transmitted light, which biases the airlight's DoLP low.
        dolp_correction = torch.exp((0.3 * _compute_spatial_mean(raw[:, 4:] * far)).clamp(-1, 1))
        return (
            _compute_spatial_mean(signal.pi * far)
            / (_compute_spatial_mean(signal.i * far) + 2e-3)
            * dolp_correction,
            p_t,
            far,
        )


def _extract_signal(stokes: Tensor, light: Cells, cell: int) -> Signal:
    grey, s1, s2 = F.avg_pool2d(stokes, cell).split(1, dim=1)
    unsaturated, airlight_weights = (
        compute_unsaturated_fraction(light.mean),
        compute_airlight_weights(light.mean, light.darkest),
    )
    white = _compute_spatial_mean(grey * airlight_weights) + 2e-3
    along, across = (
        _compute_spatial_mean(part * airlight_weights * (unsaturated + 1e-3)) for part in (s1, s2)
    )
    magnitude = (along.square() + across.square() + 1e-12).sqrt()
    cosine, sine = along / magnitude / white, across / magnitude / white
    i, pi, crossed = grey / white, s1 * cosine + s2 * sine, s2 * cosine - s1 * sine
    fine_i, fine_s1, fine_s2 = stokes.split(1, dim=1)
    moments = texture.compute_moments(fine_i / white, fine_s1 * cosine + fine_s2 * sine, cell)

    # Schechner's formula takes the airlight from the cells with the most polarized light.
    smooth_pi = F.avg_pool2d(pi, 3, 1, 1, count_include_pad=False)
    peak = smooth_pi.amax(_SPATIAL_AXES, keepdim=True).clamp(min=0.01)
    strongest = F.relu(smooth_pi / peak).square().square().square().square() + 1e-6
    strongest = strongest / _compute_spatial_mean(strongest)
    p_a = _compute_spatial_mean(pi * strongest) / (_compute_spatial_mean(i * strongest) + 2e-3)
    p, p_t = (
        pi / (i + 0.02),
        texture.fit_slope(texture.sum_window(moments, texture.NEAR), _DEFAULT_P_T),
    )
    dolp_scale = p_a.abs() + 0.02
    features = [
        i * 2 - 1.5,
        pi / peak * 4 - 2,
        smooth_pi / peak * 4 - 2,
        p * 6,
        (p_a - p) / dolp_scale * 4 - 1,
        (p_a * i - pi) / dolp_scale * 4 - 1,
        (crossed / peak).abs() * 4,
        (p_a * 6).expand_as(i),
        (_compute_spatial_mean(pi * airlight_weights) / dolp_scale * 4 - 3).expand_as(i),
        torch.log(moments[:, :1] + 0.05) * 0.6,
        (p_t - _DEFAULT_P_T) * 12,
        2 - 2 * unsaturated,
    ]
    limited = [feature.clamp(-4, 4) for feature in features]
    return Signal(white, i, pi, moments, unsaturated, (airlight_weights + strongest) / 2, limited)


def _compute_mean_colour(seen: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean colour, N x 3 x 1 x 1, normalized to (R + 2 G + B) / 4 = 1."""
    colour = _compute_spatial_mean(seen * weights) + 1e-9
    return colour * 4 / (colour.sum(1, keepdim=True) + colour[:, 1:2])


def _compute_spatial_mean(values: Tensor) -> Tensor:
    return values.mean(_SPATIAL_AXES, keepdim=True)
