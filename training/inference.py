"""Runs a network on a training batch as the deployed back ends would."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.imaging import tone
from didh_ros.model.contract import compute_gate
from didh_ros.model.heads import Head
from didh_ros.model.presets import ACCURATE, FAST
from didh_ros.networks.build import Network, build_network
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.refiner import find_refiner
from didh_ros.networks.stages import downsampling, limits
from didh_ros.networks.stages.restore import apply_maps
from didh_ros.settings import MAX_GAIN
from training.checkpoint import load_trained_network
from training.data.samples import Batch

_MIN_ENCODED_LIGHT, _SLOPE_OUTSIDE_RANGE = 0.001, 2.0


@dataclass(frozen=True)
class FrozenModel:
    """A network in evaluation mode that supplies targets."""

    network: Network
    config: NetworkConfig

    @classmethod
    def from_weights(
        cls, config: NetworkConfig, weights: dict[str, Tensor], device: torch.device
    ) -> FrozenModel:
        """Build the network of `config` on `device`, with a copy of `weights`."""
        network = build_network(config).requires_grad_(False).eval()
        network.load_state_dict(weights)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(network, config)

    @classmethod
    def from_path(cls, path: Path, device: torch.device) -> FrozenModel:
        """Load a run or an exported model onto `device`."""
        network, config = load_trained_network(path)
        return cls.from_weights(config, network.state_dict(), device)


def create_network_input(batch: Batch, head: Head) -> Tensor:
    """Return the input of a network with `head`, from the batch's `sites` or `hazy`."""
    if head.reads_mosaics:
        return downsampling.upsample_sites(batch["sites"].contiguous(), head)
    hazy = batch["hazy"].contiguous()
    return hazy if head.is_full_size else downsampling.compute_cells(hazy)


def limit_estimate(estimate: Estimate, config: NetworkConfig) -> Estimate:
    """Apply the deployed limits on brightness and gain, but not the haze gate."""
    estimate = limits.preserve_brightness(estimate, config.kind)
    return limits.limit_gain(estimate, torch.tensor(MAX_GAIN.default), config.sensor, config.kind)


def select_samples(estimate: Estimate, subset: slice) -> Estimate:
    """Return the samples of `estimate` in `subset`, without the transmission."""
    return Estimate(*(field[subset] for field in estimate[:4]))


def compute_log_gain(estimate: Estimate) -> Tensor:
    """Return the refiner's N x 1 x 64 x 64 conditioning input, detached from the maps."""
    return estimate.gain.detach().mean(1, keepdim=True).log()


def encode_linear_samples(images: Tensor, batch: Batch) -> Tensor:
    """sRGB-encode the `images` whose sample `is_linear`. Out-of-range values keep a gradient."""
    if "is_linear" not in batch:
        return images
    clamped = images.clamp(_MIN_ENCODED_LIGHT, 1)
    encoded = tone.encode_srgb_above_knee(clamped) + (images - clamped) * _SLOPE_OUTSIDE_RANGE
    return torch.where(batch["is_linear"].view(-1, 1, 1, 1) > 0, encoded, images)


@torch.no_grad()
def dehaze_batch(network: Network, config: NetworkConfig, batch: Batch) -> dict[str, Tensor]:
    """Return the output images by preset, with the haze gate and every limit.

    `accurate` is present only if `network` has a refiner. `network` is left in evaluation mode.
    """
    estimate = network.eval()(create_network_input(batch, config.kind))
    max_gain = torch.tensor(MAX_GAIN.default)
    limited = limits.limit_still_estimate(estimate, max_gain, config.sensor, config.kind)
    source, restored = (
        encode_linear_samples(images, batch)
        for images in (batch["hazy"], apply_maps(batch["hazy"], limited.gain, limited.offset))
    )
    restored = limits.limit_highlights(restored, source, config.highlight_slope).clamp(0, 1)
    if (refiner := find_refiner(network)) is None:
        return {FAST: restored}
    half_size = [side // 2 for side in restored.shape[2:]]
    log_gain = F.interpolate(compute_log_gain(limited), half_size, mode="bilinear")
    gate = compute_gate(torch.sigmoid(estimate.hazy_logit)).view(-1, 1, 1, 1)
    residual = refiner(restored, log_gain) * gate * limits.compute_content_weight(estimate.seen)
    return {FAST: restored, ACCURATE: (restored + residual).clamp(0, 1)}
