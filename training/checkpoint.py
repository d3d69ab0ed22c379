"""Checkpoints: written atomically, and read without running pickled code."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any

import torch

from didh_ros.imaging.sensors import SENSORS
from didh_ros.model import storage
from didh_ros.networks import build
from didh_ros.networks.build import Network
from didh_ros.networks.config import NetworkConfig
from didh_ros.system.files import write_atomically
from training.recipe import Recipe

FORMAT = 2
FILE_NAME = "checkpoint.pt"


def save_checkpoint(run_directory: Path, recipe: Recipe, state: dict[str, Any]) -> None:
    """Write `recipe` and `state`, which may contain only tensors and plain values."""
    with write_atomically(run_directory / FILE_NAME) as path, path.open("wb") as file:
        torch.save({"format": FORMAT, "recipe": recipe.model_dump(mode="json"), **state}, file)
        file.flush()
        os.fsync(file.fileno())


def load_checkpoint(run_path: Path) -> tuple[Recipe, dict[str, Any]]:
    """Return (the recipe, all entries) from a run directory or a checkpoint file.

    Raises:
        ValueError: The checkpoint is missing, damaged or too new.
    """
    path = run_path / FILE_NAME if run_path.is_dir() else run_path
    if not path.is_file():
        raise ValueError(
            f"{run_path} is not a run, a model's directory, or one of the shipped models "
            f"({', '.join(storage.SHIPPED_MODELS)})"
        )
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is not a didh_ros checkpoint") from error
    if state.get("format") == 1:
        state = _migrate_format_1(state)
    if state.get("format") != FORMAT:
        raise ValueError(
            f"{path} has format {state.get('format')}; this release reads up to {FORMAT}"
        )
    return Recipe.model_validate(state["recipe"]), state


def _migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no lineage, and has a weight for a removed loss on DETR's features."""
    state["recipe"]["losses"].pop("detector", None)
    return state | {"format": 2, "lineage": {}}


def resolve_model_path(name: str) -> Path:
    """Return the directory of the shipped model `name`, or else `name` as a path."""
    if name in storage.SHIPPED_MODELS:
        return storage.open_model(name, *SENSORS.values()).directory
    return Path(name).expanduser()


def find_exported_model(path: Path) -> storage.Model | None:
    """Open the model in the directory `path`. Return None if it has no manifest, as in a run."""
    is_exported = (path / storage.MANIFEST).is_file()
    return storage.open_model(path, *SENSORS.values()) if is_exported else None


def load_trained_network(path: Path) -> tuple[Network, NetworkConfig]:
    """Load the network of a run, a checkpoint file or an exported model, in evaluation mode."""
    if model := find_exported_model(path):
        network, config = build.load_network(model)
    else:
        recipe, state = load_checkpoint(path)
        network, config = build.build_network(recipe.network), recipe.network
        network.load_state_dict(state["network"])
    return network.eval(), config
