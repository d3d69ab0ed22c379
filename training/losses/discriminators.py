"""The paper's PatchGAN discriminators, each with its own frequency prior."""

from __future__ import annotations

from itertools import pairwise

import cv2
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from training.recipe import Prior

_GAUSSIAN_7 = torch.from_numpy(cv2.getGaussianKernel(7, 0)).float()
_LAPLACIAN_3 = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])


def _filter_image(image: Tensor, kernel: Tensor) -> Tensor:
    padded = F.pad(image, [len(kernel) // 2] * 4, mode="reflect")
    return F.conv2d(padded, kernel.to(image).expand(3, 1, -1, -1), groups=3)


def extract_low_frequencies(image: Tensor) -> Tensor:
    """Return a 7x7 Gaussian blur of the N x 3 x H x W `image`."""
    return _filter_image(image, _GAUSSIAN_7 @ _GAUSSIAN_7.T)


def extract_high_frequencies(image: Tensor) -> Tensor:
    """Return the Laplacian of the N x 3 x H x W `image`, normalized per image to 0 to 1."""
    edges = _filter_image(image, _LAPLACIAN_3)
    return 0.5 + 0.5 * edges / (edges.abs().amax((1, 2, 3), keepdim=True) + 1e-3)


class Discriminator(nn.Module):
    """Six blocks, giving one logit for each patch of about 64 pixels."""

    def __init__(self, prior: Prior, width: int) -> None:
        super().__init__()
        self.prior = {
            "plain": None,
            "low": extract_low_frequencies,
            "high": extract_high_frequencies,
        }[prior]
        widths = [6 if self.prior else 3, width, 2 * width, 4 * width, 8 * width, 8 * width]
        layers: list[nn.Module] = []
        for block, (inputs, outputs) in enumerate(pairwise(widths)):
            layers.append(nn.Conv2d(inputs, outputs, 3, stride=2 if block < 4 else 1, padding=1))
            if block:
                layers.append(nn.GroupNorm(1, outputs))
            layers.append(nn.LeakyReLU(0.2))
        self.blocks = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        if self.prior:
            image = torch.cat([image, self.prior(image)], dim=1)
        return self.blocks(image).float()


def compute_generator_loss(discriminator: nn.Module, generated: Tensor) -> Tensor:
    """Return the mean of log(1 - D(G(I))), as in the paper's equation 3."""
    return -F.softplus(discriminator(generated)).mean()


def compute_discriminator_loss(discriminator: nn.Module, real: Tensor, generated: Tensor) -> Tensor:
    """Return binary cross-entropy on both batches. No gradient reaches `generated`."""
    real_logits, generated_logits = discriminator(torch.cat([real, generated.detach()])).chunk(2)
    return F.softplus(-real_logits).mean() + F.softplus(generated_logits).mean()
