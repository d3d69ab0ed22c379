"""A loss on the change in an estimate between near-identical frames, which appears as flicker."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.model.contract import SMOOTHING_GRID
from didh_ros.networks.estimate import Estimate

# By phase: the shift in rows and columns, and the factor on the exposure.
_PERTURBATIONS = (((2, 1), 1.015), ((-1, 2), 0.985), ((-2, -1), 1.0), ((1, -2), 1.0))
_NOISE_DEVIATION = 0.7 / 255
_GAIN_WEIGHT, _PROBABILITY_WEIGHT = 0.02, 0.02  # These convert a difference to intensity.


def perturb_frames(images: Tensor, phase: int) -> Tensor:
    """Simulate the next frame of a video: a small shift, a change of exposure, and new noise.

    The noise is seeded by `phase`, so that a resumed run is exact.
    """
    (rows, columns), exposure = _PERTURBATIONS[phase % len(_PERTURBATIONS)]
    shifted = F.pad(images, (columns, -columns, rows, -rows), mode="replicate")
    noise = torch.randn(images.shape[1:], generator=torch.Generator().manual_seed(phase))
    return (shifted * exposure + noise.to(images.device) * _NOISE_DEVIATION).clamp(0, 1)


def compute_jitter_loss(first: Estimate, second: Estimate) -> Tensor:
    """Return the distance between two estimates on the coarse grid that a stream smooths."""

    def summarize_estimate(estimate: Estimate) -> Tensor:
        added = estimate.compute_added_light()
        parts = torch.cat([added, _GAIN_WEIGHT * estimate.gain.log()], dim=1)
        return F.avg_pool2d(parts, parts.shape[2] // SMOOTHING_GRID)

    distance = 2 * F.l1_loss(summarize_estimate(first), summarize_estimate(second))
    probabilities = torch.sigmoid(first.hazy_logit), torch.sigmoid(second.hazy_logit)
    return distance + _PROBABILITY_WEIGHT * F.l1_loss(*probabilities)
