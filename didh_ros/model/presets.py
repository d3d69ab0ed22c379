"""The presets: `fast` is the maps alone, `balanced` adds a filter, and `accurate` the refiner."""

from __future__ import annotations

from didh_ros.errors import ModelError
from didh_ros.model.storage import Model

AUTO, FAST, BALANCED, ACCURATE = "auto", "fast", "balanced", "accurate"


def resolve_preset(preset: str, model: Model, is_gpu: bool) -> str:
    """Return `preset`. `auto` is `accurate` on a GPU if `model` has a refiner, and else `fast`.

    Raises:
        ModelError: `preset` is `accurate`, and `model` has no refiner.
    """
    if preset == ACCURATE and not model.has_refiner:
        raise ModelError(
            f"preset is {ACCURATE}, but {model.directory} has no refinement network: "
            f"use the {FAST} preset, or train the model on with `python -m training train`"
        )
    if preset == AUTO:
        return ACCURATE if is_gpu and model.has_refiner else FAST
    return preset
