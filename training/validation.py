"""Scores a network on held-out samples."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from didh_ros.evaluation.quality import compute_psnr
from didh_ros.imaging.arrays import Array
from didh_ros.networks.build import Network
from didh_ros.networks.config import NetworkConfig
from training.data.sample_factory import Sample
from training.inference import dehaze_batch


def validate_network(
    network: Network, config: NetworkConfig, samples: list[Sample]
) -> tuple[dict[str, float], Array]:
    """Return (the mean PSNR by preset, a preview).

    The preview is the last sample's input, outputs and target, side by side in uint8 RGB.
    """
    device = next(network.parameters()).device
    scores: dict[str, list[float]] = defaultdict(list)
    for sample in samples:
        batch = {name: field.to(device) for name, field in default_collate([sample]).items()}
        outputs, target = dehaze_batch(network, config, batch), _to_uint8(batch["target"])
        for preset, output in outputs.items():
            scores[preset].append(compute_psnr(_to_uint8(output), target))
    preview = _to_uint8(torch.cat([batch["hazy"], *outputs.values(), batch["target"]], dim=3))
    return {preset: float(np.mean(values)) for preset, values in scores.items()}, preview


def _to_uint8(images: Tensor) -> Array:
    return (images[0].permute(1, 2, 0) * 255).clamp(0, 255).round().byte().cpu().numpy()
