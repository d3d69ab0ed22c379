"""Scalar losses. Images are N x 3 x H x W, from 0 to 1."""

from __future__ import annotations

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.networks.estimate import Estimate
from didh_ros.networks.heads.polar import Physics
from didh_ros.networks.stages.limits import compute_ramp

_SSIM_WINDOW = 8
_TYPICAL_DETAIL = 0.01  # Within a cell of a hazy image. Converts a gain error to intensity.
_TYPICAL_CORRECTION = 0.1  # Converts an error in the haze probability to intensity.


def compute_rmse(restored: Tensor, target: Tensor) -> Tensor:
    """Return the mean over the batch of each image's root-mean-square error."""
    return ((restored - target).square().mean((1, 2, 3)) + 1e-6).sqrt().mean()


def compute_ssim_loss(restored: Tensor, target: Tensor, tiled: bool = True) -> Tensor:
    """Return 1 - SSIM, on 8x8 tiles if `tiled`, else with the standard 11x11 Gaussian window."""
    taps = torch.from_numpy(cv2.getGaussianKernel(11, 1.5)).to(restored)

    def compute_local_mean(values: Tensor) -> Tensor:
        if tiled:
            return F.avg_pool2d(values, _SSIM_WINDOW)
        return F.conv2d(values, (taps @ taps.T).expand(3, 1, -1, -1), groups=3)

    restored_mean, target_mean = compute_local_mean(restored), compute_local_mean(target)
    product = restored_mean * target_mean
    squares = restored_mean.square() + target_mean.square()
    covariance = compute_local_mean(restored * target) - product
    variances = compute_local_mean(restored.square() + target.square()) - squares
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    return 1 - (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean()


def compute_ripple_loss(restored: Tensor, target: Tensor) -> Tensor:
    """Return the gradient error at half resolution, which appears as halos and ripples."""
    return compute_detail_loss(F.avg_pool2d(restored, 2), F.avg_pool2d(target, 2))


def compute_detail_loss(restored: Tensor, target: Tensor) -> Tensor:
    """Return the L1 error of the image gradients, which only a correct gain removes."""
    error = restored - target
    return error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


def compute_colour_loss(restored: Tensor, target: Tensor) -> Tensor:
    """Return the L1 chroma error at half resolution, which appears as a cast or fringes."""
    error = F.avg_pool2d(restored - target, 2)
    return (error - error.mean(1, keepdim=True)).abs().mean()


def compute_transmission_loss(estimated: Tensor, truth: Tensor) -> Tensor:
    """Return the L1 error, one-sided where `truth` is 1 so that a clamped estimate reaches 1."""
    return torch.where(truth >= 1, F.relu(1 - estimated), (estimated - truth).abs()).mean()


def compute_consistency_loss(first: Estimate, second: Estimate, occlusion: Tensor) -> Tensor:
    """Return the distance between two estimates of one scene, where `occlusion` is 0."""
    gain, offset = first.gain - second.gain, first.offset - second.offset
    distance = (gain * first.seen + offset).abs() + _TYPICAL_DETAIL * gain.abs()
    probability_difference = torch.sigmoid(first.hazy_logit) - torch.sigmoid(second.hazy_logit)
    return (
        distance * (1 - occlusion)
    ).mean() + _TYPICAL_CORRECTION * probability_difference.abs().mean()


def compute_imitation_loss(student: Estimate, teacher: Estimate, cells: Tensor) -> Tensor:
    """Return the distance between two networks' outputs for the same N x 9 x 64 x 64 `cells`.

    It covers the restored image, the haze probability and the transmission.
    """
    mean, darkest, brightest = cells.split(3, dim=1)
    gain, offset = student.gain - teacher.gain, student.offset - teacher.offset
    detail = (brightest - darkest) / 2 + _TYPICAL_DETAIL
    squares = (gain * mean + offset).square() + (gain * detail).square()
    probability_difference = torch.sigmoid(student.hazy_logit) - torch.sigmoid(teacher.hazy_logit)
    auxiliary_loss = probability_difference.abs().mean()
    if student.transmission is not None and teacher.transmission is not None:
        auxiliary_loss = auxiliary_loss + F.l1_loss(student.transmission, teacher.transmission)
    return (squares.mean((1, 2, 3)) + 1e-8).sqrt().mean() + _TYPICAL_CORRECTION * auxiliary_loss


def compute_hazy_loss(logit: Tensor, is_hazy: Tensor, false_alarm: float) -> Tensor:
    """Return binary cross-entropy, with clear frames weighted by `false_alarm`."""
    return (is_hazy * F.softplus(-logit) + false_alarm * (1 - is_hazy) * F.softplus(logit)).mean()


def compute_physics_loss(estimated: Physics, truth: Physics, is_hazy: Tensor) -> Tensor:
    """Return Zhou et al.'s 2 L1 + L2 on P_A, P_T, T and A_inf. Clear frames omit P_A and A_inf."""
    weights = Physics(is_hazy, torch.ones_like(is_hazy), torch.ones_like(is_hazy), is_hazy)
    terms = [
        ((2 * (estimate - true).abs() + (estimate - true).square()).mean((1, 2, 3)) * weight).mean()
        for estimate, true, weight in zip(estimated, truth, weights, strict=True)
    ]
    return torch.stack(terms).sum()


def compute_residual_loss(residual: Tensor) -> Tensor:
    """Penalize a refiner's residual, with more weight on low frequencies and on chroma."""
    low_pass = F.avg_pool2d(residual, 8)
    chroma = residual - residual.mean(1, keepdim=True)
    low_pass_chroma = low_pass - low_pass.mean(1, keepdim=True)
    # Squared, because an absolute penalty outweighs the detector's gradient at a zero residual.
    parts = ((1, residual), (3, chroma), (6, low_pass), (40, low_pass_chroma))
    return torch.stack([weight * part.square().mean() for weight, part in parts]).sum()


def compute_glow_loss(restored: Tensor, hazy: Tensor, sample_weights: Tensor) -> Tensor:
    """Penalize light that is added near a lamp: a saturated spot in a darker surround."""
    with torch.no_grad():
        brightest = hazy.amax(1, keepdim=True)
        coarse = F.adaptive_avg_pool2d(brightest, 32)
        peak = F.adaptive_max_pool2d(brightest, 32)
        surround = F.avg_pool2d(coarse, 11, 1, 5, count_include_pad=False)
        is_lamp = compute_ramp(peak, (0.8, 0.95)) * compute_ramp(peak - surround, (0.25, 0.45))
        weights = F.max_pool2d(is_lamp, 5, 1, 2) * compute_ramp(coarse - surround, (0.0, 0.06))
        weights = F.interpolate(weights, hazy.shape[2:], mode="bilinear")
        weights = weights / (weights.mean((1, 2, 3), keepdim=True) + 0.05)
    return (F.relu(restored - hazy) * weights * sample_weights.view(-1, 1, 1, 1)).mean()
