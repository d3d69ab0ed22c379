"""An RGB model as a differentiable module, for batches of stills."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from didh_ros.errors import FrameError
from didh_ros.imaging.resizing import compute_output_size
from didh_ros.imaging.sensors import RGB
from didh_ros.model.contract import Resizing, compute_gate
from didh_ros.model.heads import Head
from didh_ros.model.presets import FAST
from didh_ros.model.storage import Model
from didh_ros.networks.build import load_network
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.frame_path import freeze_network
from didh_ros.networks.refiner import find_refiner
from didh_ros.networks.stages import downsampling, limits
from didh_ros.networks.stages.refinement import RefinerCall, compute_residual
from didh_ros.networks.stages.restore import apply_maps, resize_image


class BatchPath:
    """The stages round an RGB network for stills: N x 3 x H x W float32, RGB, from 0 to 1."""

    def __init__(
        self, head: Head, strength: Tensor, max_gain: Tensor, highlight_slope: Tensor | float
    ) -> None:
        self._head, self._strength, self._max_gain = head, strength, max_gain
        self._highlight_slope = highlight_slope

    def estimate_maps(self, network: Callable[[Tensor], Estimate], images: Tensor) -> Estimate:
        """Return the gated and limited estimate for `images`."""
        head = self._head
        estimate = network(images if head.is_full_size else downsampling.compute_cells(images))
        estimate = limits.limit_still_estimate(estimate, self._max_gain, RGB, head)
        return estimate.scale_correction(self._strength)

    def restore_images(self, images: Tensor, estimate: Estimate) -> Tensor:
        """Apply `estimate` and the highlight limit."""
        restored = apply_maps(images, estimate.gain, estimate.offset)
        return limits.limit_highlights(restored, images, self._highlight_slope).clamp(0, 1)

    def refine_images(
        self,
        preset: str,
        refiner: RefinerCall | None,
        restored: Tensor,
        small: Tensor,
        estimate: Estimate,
    ) -> Tensor:
        """Add the gated residual to the output of `restore_images`: see `compute_residual`."""
        weight = compute_gate(torch.sigmoid(estimate.hazy_logit)).view(-1, 1, 1, 1) * self._strength
        weight = weight * limits.compute_content_weight(estimate.seen)
        bgr = weight.new_zeros(())
        residual = compute_residual(preset, refiner, restored, small, estimate.gain, bgr)
        return (restored + residual * weight).clamp(0, 1)


class DehazingModule(nn.Module):
    """Maps N x 3 x H x W floats in RGB, from 0 to 1, to the same.

    Its weights are frozen until `requires_grad_()`. Batch normalization is folded in, so `train()`
    changes nothing.
    """

    def __init__(
        self, model: Model, strength: float, max_gain: float, output_width: int, preset: str
    ) -> None:
        super().__init__()
        self.head, self.highlight_slope, self.preset = model.head, model.highlight_slope, preset
        self.strength, self.max_gain, self.output_width = strength, max_gain, output_width
        self.network = freeze_network(load_network(model)[0], torch.float32)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
            raise FrameError(
                f"a batch must be N x 3 x H x W floats, not {tuple(images.shape)} of {images.dtype}"
            )
        light = images.float()
        strength, max_gain = light.new_tensor([self.strength, self.max_gain])
        path = BatchPath(self.head, strength, max_gain, self.highlight_slope)
        estimate = path.estimate_maps(self.network, light)
        size = (light.shape[3], light.shape[2])
        output_size = compute_output_size(size, self.output_width)
        if self.output_width:
            resizing = Resizing.from_sizes(size, output_size)
            light, gain, offset = (
                resize_image(part, resizing) if part.shape == light.shape else part
                for part in (light, estimate.gain, estimate.offset)
            )
            estimate = estimate._replace(gain=gain, offset=offset)
        restored = path.restore_images(light, estimate)
        if self.preset != FAST:
            small = resize_image(restored, Resizing.from_image_to_refiner(output_size))
            refiner = find_refiner(self.network)
            restored = path.refine_images(self.preset, refiner, restored, small, estimate)
        return restored.to(images.dtype)
