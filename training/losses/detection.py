"""A loss through a frozen detector, on its boxes' IoU and on their scores."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.detection.base import SAME_OBJECT_IOU

_CANDIDATES_PER_BOX = 6
_MIN_POSITIVE_IOU = 0.2
_SCORE_POWER = 2  # Keeps the target score low for a box with a mediocre IoU.
_IOU_WEIGHT = 10.0
_NEGATIVE_WEIGHT = 8.0  # A much lower weight raises false detections by half.


def compute_detection_loss(
    boxes: Tensor, scores: Tensor, truth: Tensor, is_complete: Tensor
) -> Tensor:
    """Return one loss per image.

    The best few candidates for a true box are positives: they learn a higher IoU, and its square as
    their score. The others learn a score of 0, unless they overlap a true box, where NMS removes
    them.
    Args:
        boxes: N x A x 4 candidates, as (left, top, right, bottom).
        scores: N x A, from 0 to 1.
        truth: N x T x 4 true boxes.
        is_complete: N x T. A true box for which it is False has no positives.
    """
    scores = scores.clamp(1e-4, 1 - 1e-4)
    with torch.no_grad():
        overlaps = _compute_iou(truth[:, :, None], boxes[:, None])
        best = (overlaps**4 * scores[:, None].sqrt()).topk(_CANDIDATES_PER_BOX, dim=2).indices
        is_negative = overlaps.amax(1) < SAME_OBJECT_IOU
        is_negative &= ~torch.zeros_like(is_negative).scatter_(
            1, (best * is_complete[..., None]).flatten(1), True
        )
    batch_index = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    iou, score = (
        _compute_iou(truth[:, :, None], boxes[batch_index, best]),
        scores[batch_index, best],
    )
    is_positive = is_complete[..., None] & (iou > _MIN_POSITIVE_IOU)
    positive_loss = _compute_cross_entropy(score, iou.detach() ** _SCORE_POWER) + _IOU_WEIGHT * (
        1 - iou
    )
    negative_loss = (
        _NEGATIVE_WEIGHT
        * _compute_cross_entropy(scores, torch.zeros_like(scores))
        * scores.detach()
    )
    return (
        (positive_loss * is_positive).sum((1, 2)) + (negative_loss * is_negative).sum(1)
    ) / is_positive.sum((1, 2)).clamp(min=1)


def normalize_sample_gradients(
    restored: Tensor, compute_losses: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the mean of `compute_losses(restored)`, with each image's gradient at equal RMS.

    Otherwise the few images near the detector's decision boundary dominate the update.
    """
    images = restored.detach().requires_grad_()
    loss = compute_losses(images).mean()
    (gradient,) = torch.autograd.grad(loss, images)
    size = gradient.square().mean((1, 2, 3), keepdim=True).sqrt()
    surrogate = (restored * (gradient / (size + 1e-12))).mean()
    return loss.detach() + surrogate - surrogate.detach()


def _compute_cross_entropy(score: Tensor, target: Tensor) -> Tensor:
    return -target * score.log() - (1 - target) * (1 - score).log()


def _compute_iou(first: Tensor, second: Tensor) -> Tensor:
    left, top = (torch.maximum(first[..., i], second[..., i]) for i in (0, 1))
    right, bottom = (torch.minimum(first[..., i], second[..., i]) for i in (2, 3))
    overlap = F.relu(right - left) * F.relu(bottom - top)
    areas = [(box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (first, second)]
    return overlap / (areas[0] + areas[1] - overlap + 1e-6)
