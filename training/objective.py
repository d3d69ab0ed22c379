"""Combines the network's losses on one batch, except the adversarial ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.model.heads import MAP_SIZE, RGB_MAPS
from didh_ros.networks.build import Network
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.heads.fused import FusedNetwork
from didh_ros.networks.heads.polar import Physics, PolarNetwork
from didh_ros.networks.refiner import find_refiner
from didh_ros.networks.stages.limits import limit_highlights
from didh_ros.networks.stages.restore import apply_maps
from training.data.samples import Batch
from training.inference import (
    FrozenModel,
    create_network_input,
    encode_linear_samples,
    limit_estimate,
    select_samples,
)
from training.losses import features, terms
from training.losses.crops import CropLosses
from training.losses.jitter import compute_jitter_loss, perturb_frames
from training.recipe import Recipe

_GRADIENT_ABOVE_HIGHLIGHT_LIMIT = 0.25
_JITTER_SAMPLE_STRIDE = 5  # A second pass over the whole batch would take a fifth of each step.


class Objective(nn.Module):
    """The losses of `recipe`. Its only trainable submodule is `network`."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.anchor: FrozenModel | None = None
        """The starting model. It must be set if `recipe.needs_anchor`."""
        self.target_model: FrozenModel | None = None
        """Supplies the target on real fog. It must be set if `recipe.needs_target_model`."""
        self.autocast = torch.autocast(
            device.type, torch.bfloat16, recipe.mixed_precision and _has_bfloat16(device)
        )
        self._crop_losses = CropLosses(find_refiner(network), recipe, device, self.autocast)
        self._image_losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
            "l1": F.l1_loss,
            "l2": F.mse_loss,
            "rmse": terms.compute_rmse,
            "ssim": partial(terms.compute_ssim_loss, tiled=recipe.losses.tiled_ssim),
            "detail": terms.compute_detail_loss,
            "ripple": terms.compute_ripple_loss,
        }
        if recipe.losses.perceptual:
            self._image_losses["perceptual"] = features.load_perceptual_loss().to(device)

    def forward(
        self, batch: Batch, phase: int, stages_apart: bool
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return (the unweighted losses by their names in `Losses`, the outputs, their targets).

        Args:
            batch: From `Samples.create_batch`.
            phase: The index of the pixel that the image losses use, in each block of `stride` x
                `stride`.
            stages_apart: Whether a polarization network's stage 2 gets the true transmitted light.
        """
        weights = self.recipe.losses
        network_input = create_network_input(batch, self.recipe.network.kind)
        estimate, losses = self._run_network(network_input, batch, stages_apart)
        anchor_refiner = None
        if self.recipe.needs_anchor:
            assert self.anchor is not None
            anchor_refiner = find_refiner(self.anchor.network)
            with torch.no_grad(), self.autocast:
                anchor_estimate = self.anchor.network(network_input)
            if self.recipe.anchored:
                batch = batch | _compute_anchored_targets(batch, anchor_estimate)
            if weights.imitation:
                losses["imitation"] = terms.compute_imitation_loss(
                    estimate, anchor_estimate, network_input
                )
        if weights.jitter:
            losses["jitter"] = self._compute_jitter_loss(batch, estimate, phase)
        losses |= self._compute_estimate_losses(batch, estimate)
        losses |= self._crop_losses.compute_losses(batch, estimate, phase, anchor_refiner)
        image_losses, restored, target = self._compute_image_losses(batch, estimate, phase)
        return losses | image_losses, restored, target

    def _run_network(
        self, network_input: Tensor, batch: Batch, stages_apart: bool
    ) -> tuple[Estimate, dict[str, Tensor]]:
        """Return the estimate, and for a polarization network the `physics` loss."""
        if not isinstance(self.network, PolarNetwork | FusedNetwork):
            with self.autocast:
                return self.network(network_input), {}
        size = network_input.shape[2] if self.recipe.network.kind.is_full_size else MAP_SIZE
        truth = Physics(*(F.adaptive_avg_pool2d(batch[name], size) for name in Physics._fields))
        with self.autocast:
            estimate, physics = self.network.estimate_physics(
                network_input, truth.transmitted if stages_apart else None
            )
        return estimate, {"physics": terms.compute_physics_loss(physics, truth, batch["is_hazy"])}

    def _compute_jitter_loss(self, batch: Batch, estimate: Estimate, phase: int) -> Tensor:
        # In training mode, batch normalization needs the same samples in both passes.
        subset = slice(None, None, 1 if self.network.training else _JITTER_SAMPLE_STRIDE)
        next_frames = {"hazy": perturb_frames(batch["hazy"][subset], phase)}
        with self.autocast:
            next_estimate = self.network(create_network_input(next_frames, RGB_MAPS))
        return compute_jitter_loss(select_samples(estimate, subset), next_estimate)

    def _compute_estimate_losses(self, batch: Batch, estimate: Estimate) -> dict[str, Tensor]:
        logit, false_alarm = estimate.hazy_logit, self.recipe.losses.false_alarm
        losses = {"hazy": terms.compute_hazy_loss(logit, batch["is_hazy"], false_alarm)}
        if (occlusion := batch.get("duplicate_occlusion")) is not None:
            originals, duplicates = (
                select_samples(estimate, slice(start, start + len(occlusion)))
                for start in (0, self.recipe.batch)
            )
            losses["consistency"] = terms.compute_consistency_loss(originals, duplicates, occlusion)
        if estimate.transmission is not None:
            losses["transmission"] = terms.compute_transmission_loss(
                estimate.transmission, batch["transmission"]
            )
        return losses

    def _compute_image_losses(
        self, batch: Batch, estimate: Estimate, phase: int
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        weights, config, losses = self.recipe.losses, self.recipe.network, {}
        # Subsampling without a filter keeps the noise, so that amplifying it has a cost.
        row, column = divmod(phase, weights.stride)
        hazy, target = (
            batch[name][:, :, row :: weights.stride, column :: weights.stride].contiguous()
            for name in ("hazy", "target")
        )
        if self.recipe.needs_target_model:
            target = self._replace_pseudo_targets(batch, hazy, target)
        restored = encode_linear_samples(apply_maps(hazy, estimate.gain, estimate.offset), batch)
        if weights.glow:
            losses["glow"] = terms.compute_glow_loss(restored, hazy, batch["is_hazy"])
        # A `fused` network's limit comes with its frozen RGB model, so the physics ignores it.
        if config.highlight_slope and not config.sensor.is_mosaic:
            target = limit_highlights(target, hazy, config.highlight_slope)
            limited = limit_highlights(restored, hazy, config.highlight_slope)
            restored = torch.lerp(limited, restored, _GRADIENT_ABOVE_HIGHLIGHT_LIMIT)
        if weights.colour:
            losses["colour"] = terms.compute_colour_loss(restored, target)
        if "weight" in batch:
            if weights.real_fog_l2:
                errors = (restored - target).square().mean((1, 2, 3))
                losses["real_fog_l2"] = (
                    errors * batch["weight"] * batch["has_pseudo_target"]
                ).mean()
            scale = batch["weight"] * (1 - (1 - weights.real_fog) * batch["has_pseudo_target"])
            # This scales each sample's gradient, and leaves its value unchanged.
            restored = torch.lerp(restored.detach(), restored, scale.view(-1, 1, 1, 1))
        with self.autocast:
            for name, compute_loss in self._image_losses.items():
                if getattr(weights, name):
                    losses[name] = compute_loss(restored, target)
        return losses, restored, target

    @torch.no_grad()
    def _replace_pseudo_targets(self, batch: Batch, hazy: Tensor, target: Tensor) -> Tensor:
        """Return `target` with the output of `target_model` on `hazy` for each real fog sample."""
        assert self.target_model is not None
        indices = batch["has_pseudo_target"].nonzero().flatten()
        if not len(indices):
            return target
        config = self.target_model.config
        network_input = create_network_input({"hazy": batch["hazy"][indices]}, config.kind)
        estimate = limit_estimate(self.target_model.network(network_input), config)
        restored = apply_maps(hazy[indices], estimate.gain, estimate.offset)
        return target.index_copy(0, indices, restored.clamp(0, 1))


def _compute_anchored_targets(batch: Batch, anchor_estimate: Estimate) -> Batch:
    """Return `target` and `transmission`, with the anchor's for samples with a pseudo-target."""
    outputs = {"target": apply_maps(batch["hazy"], anchor_estimate.gain, anchor_estimate.offset)}
    if anchor_estimate.transmission is not None:
        outputs["transmission"] = anchor_estimate.transmission.clamp(0, 1)
    mask = batch["has_pseudo_target"].view(-1, 1, 1, 1) > 0
    return {name: torch.where(mask, output, batch[name]) for name, output in outputs.items()}


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
