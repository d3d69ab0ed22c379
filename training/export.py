"""Writes a run, or an exported model, as a model directory with its card."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from didh_ros.model.storage import FILE_NAMES
from didh_ros.networks.export import write_model
from didh_ros.system.files import write_atomically
from training.card import format_card
from training.checkpoint import load_trained_network
from training.lineage import CARD_FILE, read_provenance
from training.recipe import Recipe
from training.weight_transfer import replace_rgb_branch

MODEL_FILE_NAMES = (*FILE_NAMES, CARD_FILE)


def export_model(
    source: Path,
    output_directory: Path,
    scores: Sequence[str] = (),
    card_recipe: Recipe | None = None,
    rgb_path: Path | None = None,
) -> None:
    """Write a model and its card, replacing any model in `output_directory`.

    Args:
        source: A run, a checkpoint file or an exported model.
        output_directory: Must be absent, or contain only a model's files.
        scores: Markdown for the card.
        card_recipe: See `read_provenance`.
        rgb_path: An RGB model or run that replaces the RGB branch of a `fused` network.

    Raises:
        ValueError: `output_directory` contains other files, or `rgb_path` does not fit.
    """
    for path in output_directory.iterdir() if output_directory.exists() else ():
        if path.name not in MODEL_FILE_NAMES:
            raise ValueError(f"{output_directory} will not be replaced: it contains {path.name}")
    network, config = load_trained_network(source)
    provenance = read_provenance(source, card_recipe)
    if rgb_path:
        network, config = replace_rgb_branch(network, config, rgb_path)
        provenance = provenance.merge_parent(replace(read_provenance(rgb_path), steps=0))
    card = format_card(network, config, provenance, scores)
    with write_atomically(output_directory) as temporary_directory:
        write_model(network, config, temporary_directory, provenance)
        (temporary_directory / CARD_FILE).write_text(card, "utf-8")
