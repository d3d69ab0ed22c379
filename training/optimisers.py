"""Optimisers, and the learning-rate schedule."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from training.recipe import Optimiser


class Muon(torch.optim.Optimizer):
    """Momentum with each convolution's update orthogonalized (Jordan et al., 2024).

    `torch.optim.Muon` accepts only matrices, and computes in bfloat16, which most CPUs emulate
    slowly.
    """

    def __init__(self, parameters: list[dict[str, Any]], rate: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - group["momentum"])
                direction = weight.grad.lerp(velocity, group["momentum"]).flatten(1)
                # This scale matches the RMS of Adam's update, so both use one learning rate.
                update = _orthogonalize_matrix(direction) * 0.2 * max(direction.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.view(weight.shape), alpha=group["lr"])


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def list_trainable_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Return the parameters of `module` that require gradients."""
    return [weight for weight in module.parameters() if weight.requires_grad]


def create_network_optimisers(
    network: nn.Module, settings: Optimiser, refiner_rate_factor: float
) -> list[torch.optim.Optimizer]:
    """Return AdamW, and Muon for the 3x3 kernels if `settings.name` is `muon`.

    Each parameter group has a `rate_factor`: `refiner_rate_factor` for the refiner, else 1.
    """

    def group_parameters(for_muon: bool) -> list[dict[str, Any]]:
        groups: dict[bool, list[nn.Parameter]] = defaultdict(list)
        for name, weight in network.named_parameters():
            uses_muon = settings.name == "muon" and weight.shape[2:] == (3, 3)
            if weight.requires_grad and uses_muon == for_muon:
                groups[name.startswith("refiner.")].append(weight)
        return [
            {"params": weights, "rate_factor": refiner_rate_factor if is_refiner else 1.0}
            for is_refiner, weights in groups.items()
        ]

    decay, kernels = settings.weight_decay, group_parameters(for_muon=True)
    adam = torch.optim.AdamW(
        group_parameters(for_muon=False),
        settings.rate,
        settings.betas,
        weight_decay=decay,
        foreach=True,
    )
    return [adam, Muon(kernels, settings.rate, decay)] if kernels else [adam]


def compute_rate_factor(step: int, steps: int, settings: Optimiser) -> float:
    """Return the schedule at `step`: linear warmup, 1, then linear decay over `decay_share`."""
    warmup = (step + 1) / (settings.warmup_steps + 1)
    decay = (steps - step) / max(steps * settings.decay_share, 1)
    return min(1.0, warmup, decay)
