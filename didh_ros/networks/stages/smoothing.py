"""Temporal smoothing of an estimate. It takes one frame at a time."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.model.contract import (
    HAZE_PROBABILITY_CHANNEL,
    IMAGE_CHANNELS_IN_STATE,
    SMOOTHING_GRID,
)
from didh_ros.model.heads import MAP_SIZE, Head
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.stages.limits import compute_ramp, compute_variation

# The change in the coarse image, over its own variation, over which the previous state
# fades out. Driving stays below this range.
_SCENE_CHANGE = (0.45, 0.8)


class LowFrequencyState(NamedTuple):
    """The quantities that are averaged over time, each on the coarse grid."""

    gain: Tensor
    added: Tensor
    seen: Tensor
    hazy: Tensor


def smooth_estimate(
    estimate: Estimate, state: Tensor, carry: Tensor, head: Head
) -> tuple[Estimate, Tensor]:
    """Return (`estimate` with its low frequencies averaged over time, the next state).

    Flicker is low-frequency and objects are small, so detail always comes from the current frame,
    and a moving object leaves no trail.
    """
    # Smoothing the added light, and not the offset, keeps gain from amplifying a camera's flicker.
    added = estimate.compute_added_light()
    hazy = torch.sigmoid(estimate.hazy_logit).reshape(1, 1, 1, 1)
    low_frequency = torch.cat([estimate.gain.mean(1, keepdim=True), added, estimate.seen], dim=1)
    coarse_gain, coarse_added, coarse_seen = _downsample_to_grid(
        low_frequency, head.is_full_size
    ).split([1, 3, 3], dim=1)
    current = LowFrequencyState(
        coarse_gain, coarse_added, coarse_seen, hazy.expand(1, 1, SMOOTHING_GRID, SMOOTHING_GRID)
    )
    average, state = _update_averages(current, state, carry)
    bilinear, mean_preserving = _get_upsampling_matrices(state.device)
    gain_lag = bilinear @ (average.gain - current.gain) @ bilinear.T
    added_lag = mean_preserving @ (average.added - current.added) @ mean_preserving.T
    if head.is_full_size:
        gain_lag, added_lag = (
            F.interpolate(lag, added.shape[2:], mode="bilinear") for lag in (gain_lag, added_lag)
        )
    gain = estimate.gain + gain_lag
    offset = estimate.offset + added_lag - gain_lag * estimate.seen
    return estimate._replace(gain=gain, offset=offset), state


def get_smoothed_image(state: Tensor) -> Tensor:
    """Return the time-averaged coarse image, 1 x 3 x 8 x 8."""
    return state[:, IMAGE_CHANNELS_IN_STATE]


def get_haze_probability(state: Tensor) -> Tensor:
    """Return the time-averaged haze probability, a scalar."""
    return state[0, HAZE_PROBABILITY_CHANNEL, 0, 0]


def _update_averages(
    current: LowFrequencyState, state: Tensor, carry: Tensor
) -> tuple[LowFrequencyState, Tensor]:
    """Return (the averages, the next state). A scene change resets them."""
    last_averages, last_prefiltered = state.split([8, 2], dim=1)
    change = (current.seen - get_smoothed_image(state)).abs().mean() / (
        compute_variation(current.seen) + 0.01
    )
    continuity = 1 - compute_ramp(change, _SCENE_CHANGE)
    # Two averages in a row settle as soon as one of their joint length, and pass far less jitter.
    # The haze probability's first average is shorter, so that the gate opens promptly.
    slow_carry = carry * carry.sqrt() * continuity
    prefilter_carry = torch.stack([slow_carry, carry.square().square() * continuity])
    noisy = torch.cat([current.added.mean(1, keepdim=True), current.hazy], dim=1)
    prefilter_lag = (last_prefiltered - noisy) * prefilter_carry.view(1, 2, 1, 1)
    prefiltered = torch.cat(
        current._replace(
            added=current.added + prefilter_lag[:, :1], hazy=current.hazy + prefilter_lag[:, 1:]
        ),
        dim=1,
    )
    averages = prefiltered + (last_averages - prefiltered) * slow_carry
    next_state = torch.cat([averages, noisy + prefilter_lag], dim=1)
    return LowFrequencyState(*averages.split([1, 3, 3, 1], dim=1)), next_state


@cache
def _get_upsampling_matrices(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return (bilinear, mean-preserving) matrices from one axis of the grid to one of the maps.

    Bilinear upsampling blurs each cell's value into its neighbours, and that leak would flicker.
    """
    bilinear = cv2.resize(np.eye(SMOOTHING_GRID, dtype=np.float32), (SMOOTHING_GRID, MAP_SIZE))
    cell_means = bilinear.reshape(SMOOTHING_GRID, -1, SMOOTHING_GRID).mean(1)
    mean_preserving = bilinear @ np.linalg.inv(cell_means)
    return torch.from_numpy(bilinear).to(device), torch.from_numpy(mean_preserving).to(device)


def _downsample_to_grid(part: Tensor, is_full_size: bool) -> Tensor:
    if is_full_size:
        part = F.interpolate(part, (MAP_SIZE, MAP_SIZE), mode="bilinear")
    return F.avg_pool2d(part, MAP_SIZE // SMOOTHING_GRID)
