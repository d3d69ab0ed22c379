"""The state of a training run, and one optimization step."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from didh_ros.model.heads import POLAR_FUSED
from didh_ros.networks.build import build_network
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.refiner import find_refiner
from training.checkpoint import resolve_model_path
from training.data.samples import Batch
from training.inference import FrozenModel
from training.losses.discriminators import (
    Discriminator,
    compute_discriminator_loss,
    compute_generator_loss,
)
from training.objective import Objective
from training.optimisers import (
    compute_rate_factor,
    create_network_optimisers,
    list_trainable_parameters,
)
from training.recipe import Recipe
from training.weight_transfer import load_starting_weights

_MIN_BATCH_NORM_MOMENTUM = 0.01
_log = logging.getLogger("didh_ros")


class Trainer:
    """The network, discriminators and optimisers of `recipe`, on `device`.

    Call `start_from` or `load_state_dict` before `train_on`.

    Raises:
        ValueError: `recipe.kept_parts` names no submodule, or the detector is not differentiable.
    """

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        torch.manual_seed(recipe.seed)
        self.recipe, self.device, self.step = recipe, device, 0
        self.network = build_network(recipe.network)
        submodules = dict(self.network.named_modules())
        for name in recipe.kept_parts:
            if name not in submodules:
                raise ValueError(f"kept_parts: the network has no submodule named {name!r}")
            submodules[name].requires_grad_(False)
        self.discriminators = nn.ModuleList(
            Discriminator(prior, recipe.discriminator_width) for prior in recipe.losses.adversarial
        )
        for module in (self.network, self.discriminators):
            module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        settings = recipe.optimiser
        self._optimisers = create_network_optimisers(
            self.network, settings, recipe.refinement.rate_factor
        )
        self._discriminator_optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(module.parameters(), settings.discriminator_rate, settings.betas)
            for module in self.discriminators
        ]
        # DistributedDataParallel needs a gradient for every trainable parameter. An unused refiner
        # is frozen only after the optimisers exist, since checkpoints list its parameter groups.
        refiner = find_refiner(self.network)
        if refiner and not (recipe.refined_detection_count or recipe.refinement_sample_count):
            refiner.requires_grad_(False)
        self.objective = Objective(self.network, recipe, device)
        if recipe.compiled:
            self.objective.compile(dynamic=False)
        self._distributed_objective = _wrap_distributed(self.objective)
        self._distributed_discriminators = list(map(_wrap_distributed, self.discriminators))

    def start_from(self, source: Path | None) -> None:
        """Begin a new run from the run or model `source`, or from random weights if it is None.

        Raises:
            ValueError: The recipe needs a starting or target model that is missing or unsuitable.
        """
        recipe = self.recipe
        if source:
            load_starting_weights(source, self.network, recipe.network)
            if recipe.needs_anchor:
                self.objective.anchor = FrozenModel.from_path(source, self.device)
        elif recipe.needs_anchor:
            raise ValueError("`anchored` and `imitation` need a starting model: pass --start-from")
        elif recipe.network.kind == POLAR_FUSED:
            raise ValueError("a `fused` network contains an RGB model: pass it as --start-from")
        if recipe.needs_target_model:
            self.objective.target_model = self._load_target_model(source)

    def train_on(self, batch: Batch) -> dict[str, float]:
        """Take one step on `batch`. Return the unweighted losses by name, and their `total`."""
        weights, settings = self.recipe.losses, self.recipe.optimiser
        self._configure_batch_norm()
        phase = self.step % weights.stride**2
        stages_apart = self.step < self.recipe.stages_apart * self.recipe.steps
        batch = {name: field.to(self.device) for name, field in batch.items()}
        losses, restored, target = self._distributed_objective(batch, phase, stages_apart)
        total = torch.stack([getattr(weights, name) * losses[name] for name in losses]).sum()
        with self.objective.autocast:
            adversaries = zip(weights.adversarial.items(), self.discriminators, strict=True)
            for (prior, weight), discriminator in adversaries:
                loss = compute_generator_loss(discriminator, restored)
                losses[f"adversarial_{prior}"], total = loss, total + weight * loss
        self._update_weights(total, self.network, self._optimisers, settings.rate)
        if self.discriminators:
            with self.objective.autocast:
                discriminator_losses = [
                    compute_discriminator_loss(discriminator, target, restored)
                    for discriminator in self._distributed_discriminators
                ]
            losses["discriminators"] = loss = torch.stack(discriminator_losses).sum()
            optimisers = self._discriminator_optimisers
            self._update_weights(loss, self.discriminators, optimisers, settings.discriminator_rate)
        self.step += 1
        return {name: loss.item() for name, loss in {"total": total, **losses}.items()}

    def state_dict(self) -> dict[str, Any]:
        """Return everything that `load_state_dict` needs to resume the run exactly."""
        optimisers = self._optimisers + self._discriminator_optimisers
        state = {
            "step": self.step,
            "network": self.network.state_dict(),
            "discriminators": self.discriminators.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in optimisers],
        }
        frozen_models = {"anchor": self.objective.anchor, "target": self.objective.target_model}
        for key, model in frozen_models.items():
            state[key] = model.network.state_dict() if model else None
            state[f"{key}_network"] = asdict(model.config if model else self.recipe.network)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from the entries of a checkpoint."""
        self.step = state["step"]
        self.network.load_state_dict(state["network"])
        self.discriminators.load_state_dict(state["discriminators"])
        optimisers = self._optimisers + self._discriminator_optimisers
        for optimiser, optimiser_state in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(optimiser_state)
        if self.recipe.needs_anchor:
            self.objective.anchor = self._restore_frozen_model(state, "anchor")
        if not self.recipe.needs_target_model:
            return
        if state.get("target"):
            self.objective.target_model = self._restore_frozen_model(state, "target")
        elif self.recipe.target_model:
            self.objective.target_model = self._load_target_model(None)
        else:
            # Releases up to 0.4 computed this target without a model. The run's own weights
            # approximate it, and add no terms to its lineage.
            _log.warning("The checkpoint has no target model, so a copy of its network is used.")
            self.objective.target_model = FrozenModel.from_weights(
                self.recipe.network, state["network"], self.device
            )

    def _restore_frozen_model(self, state: dict[str, Any], key: str) -> FrozenModel:
        config = NetworkConfig(**state.get(f"{key}_network", asdict(self.recipe.network)))
        return FrozenModel.from_weights(config, state[key], self.device)

    def _load_target_model(self, start_path: Path | None) -> FrozenModel:
        name = self.recipe.target_model
        if (path := resolve_model_path(name) if name else start_path) is None:
            raise ValueError(
                "real fog has no reference, so it needs a model that supplies its target: pass "
                "--start-from or --set target_model=MODEL. The result inherits that model's terms"
            )
        model = FrozenModel.from_path(path, self.device)
        if model.config.sensor.is_mosaic:
            raise ValueError(f"target_model {path} is for {model.config.camera}, not for rgb")
        return model

    def _configure_batch_norm(self) -> None:
        """Use batch statistics, then the running statistics for the last `frozen_share` of the run.

        With small, heterogeneous batches, batch statistics differ from those used in deployment.
        """
        self.network.train(self.step < self.recipe.steps * (1 - self.recipe.frozen_share))
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = max(4 / (self.step + 40), _MIN_BATCH_NORM_MOMENTUM)

    def _update_weights(
        self, loss: Tensor, module: nn.Module, optimisers: list[torch.optim.Optimizer], rate: float
    ) -> None:
        parameters = list_trainable_parameters(module)
        module.zero_grad()
        loss.backward(inputs=parameters)
        nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
        factor = compute_rate_factor(self.step, self.recipe.steps, self.recipe.optimiser)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * factor * group.get("rate_factor", 1.0)
            optimiser.step()


def _wrap_distributed(module: nn.Module) -> nn.Module:
    """Under torchrun, average the gradients of `module` across the processes."""
    return DistributedDataParallel(module) if dist.is_initialized() else module
