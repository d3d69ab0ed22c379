"""The losses on crops at full resolution: through the detector, and on the refiner."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.detection.differentiable import load_candidates
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.refiner import Refiner
from didh_ros.networks.stages.limits import limit_highlights
from training.data.samples import Batch
from training.inference import compute_log_gain, limit_estimate, select_samples
from training.losses import detection, terms
from training.recipe import Recipe

_DETECTOR_UPSAMPLING = ((0, 0), (32, 32), (0, 0), (0, 32))  # Added rows and columns, by phase.


class CropLosses:
    """Computes the losses `detection`, `residual` and `refinement`.

    The refiner's input is detached, so the maps are trained to work without it.
    """

    def __init__(
        self,
        refiner: Refiner | None,
        recipe: Recipe,
        device: torch.device,
        autocast: torch.autocast,
    ) -> None:
        self._refiner, self._recipe, self._autocast = refiner, recipe, autocast
        if recipe.losses.detection:
            settings = recipe.detection
            self._detect = load_candidates(
                settings.detector, settings.labels, device, settings.class_names
            )

    def compute_losses(
        self, batch: Batch, estimate: Estimate, phase: int, anchor_refiner: Refiner | None
    ) -> dict[str, Tensor]:
        """Return the losses for the groups of crops that `batch` has.

        With `anchor_refiner`, `residual` and `refinement` measure the distance from its residual,
        so that neither undoes its training through a detector.
        """
        losses: dict[str, Tensor] = {}
        detection_start = len(batch["hazy"]) - len(batch.get("crop", ()))
        if "crop" in batch:
            maps = select_samples(estimate, slice(detection_start, None))
            losses |= self._compute_detection_losses(batch, maps, phase, anchor_refiner)
        if count := len(batch.get("refinement_hazy", ())):
            maps = select_samples(estimate, slice(detection_start - count, detection_start))
            losses["refinement"] = self._compute_refinement_loss(batch, maps, anchor_refiner)
        return losses

    def _compute_detection_losses(
        self, batch: Batch, estimate: Estimate, phase: int, anchor_refiner: Refiner | None
    ) -> dict[str, Tensor]:
        losses = {}
        restored, log_gain = self._restore_crops(batch["crop"], batch["window"], estimate)
        if count := self._recipe.refined_detection_count:
            inputs = restored[:count], log_gain[:count]
            residual = self._compute_residual(self._refiner, *inputs)
            expected = self._compute_residual(anchor_refiner, *inputs) if anchor_refiner else 0
            losses["residual"] = terms.compute_residual_loss(residual - expected)
            restored = torch.cat([(restored[:count] + residual).clamp(0, 1), restored[count:]])
        # A deployed detector resamples its input, so the gain must not depend on exact pixels.
        height, width = restored.shape[2:]
        extra_height, extra_width = _DETECTOR_UPSAMPLING[phase % len(_DETECTOR_UPSAMPLING)]
        size = (height + extra_height, width + extra_width)
        boxes = batch["boxes"] * restored.new_tensor([size[1] / width, size[0] / height] * 2)

        def compute_image_losses(images: Tensor) -> Tensor:
            # No autocast: bfloat16's 8 bits of precision cannot represent the contrast in fog.
            candidates = self._detect(images)
            return detection.compute_detection_loss(*candidates, boxes, batch["is_complete"])

        restored = F.interpolate(restored, size, mode="bilinear")
        losses["detection"] = detection.normalize_sample_gradients(restored, compute_image_losses)
        return losses

    def _compute_refinement_loss(
        self, batch: Batch, estimate: Estimate, anchor_refiner: Refiner | None
    ) -> Tensor:
        crops, target = batch["refinement_hazy"], batch["refinement_target"]
        with torch.no_grad():
            restored, log_gain = self._restore_crops(crops, batch["refinement_window"], estimate)
        if anchor_refiner:
            target = restored + self._compute_residual(anchor_refiner, restored, log_gain)
        refined = restored + self._compute_residual(self._refiner, restored, log_gain)
        return terms.compute_rmse(refined, target)

    def _restore_crops(
        self, crops: Tensor, windows: Tensor, estimate: Estimate
    ) -> tuple[Tensor, Tensor]:
        """Return (`crops` restored with the deployed limits, the refiner's `log_gain`)."""
        config, (height, width) = self._recipe.network, crops.shape[2:]
        estimate = limit_estimate(estimate, config)
        maps = torch.cat([estimate.gain, estimate.offset], dim=1)
        gain, offset = upsample_window(maps, windows, height, width).split(3, dim=1)
        restored = limit_highlights(gain * crops + offset, crops, config.highlight_slope)
        log_gain = upsample_window(compute_log_gain(estimate), windows, height // 2, width // 2)
        return restored.clamp(0, 1), log_gain

    def _compute_residual(
        self, refiner: Refiner | None, restored: Tensor, log_gain: Tensor
    ) -> Tensor:
        assert refiner is not None
        with self._autocast:
            return refiner(restored.detach(), log_gain).float()


def upsample_window(maps: Tensor, window: Tensor, height: int, width: int) -> Tensor:
    """Upsample each sample's `window` (left, top, right, bottom, as fractions) of N x C maps."""
    column_weights = _compute_bilinear_weights(window[:, 0], window[:, 2], width, maps.shape[3])
    row_weights = _compute_bilinear_weights(window[:, 1], window[:, 3], height, maps.shape[2])
    return row_weights @ maps @ column_weights.mT


def _compute_bilinear_weights(start: Tensor, end: Tensor, pixels: int, cells: int) -> Tensor:
    """Return N x 1 x pixels x cells weights that resample `start` to `end` of one axis."""
    steps = (torch.arange(pixels, device=start.device) + 0.5) / pixels
    positions = (torch.lerp(start[:, None], end[:, None], steps) * cells - 0.5).clamp(0, cells - 1)
    return F.relu(
        1 - (positions[:, None, :, None] - torch.arange(cells, device=start.device)).abs()
    )
