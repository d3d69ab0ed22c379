"""Derives a model's provenance from its recipe, its detector and the models that it used."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path, PurePath

import yaml
from pydantic import BaseModel

from didh_ros.model.provenance import LICENCES, Provenance, TrainingDetector, TrainingSet
from didh_ros.model.storage import compute_digest
from training import checkpoint
from training.recipe import Recipe, Source

CARD_FILE = "README.md"
_LEGACY_TERMS = "It derives from a model whose manifest states no terms: see its README.md."
_DETECTOR_CREDITS_BY_SHA256 = {
    "e8af074932d4ed7e232278e3055cefcdea3edf178874a3694ae292649fb464dd": (
        "Megvii's YOLOX-Nano (Apache-2.0), as exported in the GitHub repository "
        "Bigisland1729/object-detection-models, git blob c6bf8a72"
    ),
}


class Lineage(BaseModel):
    """The facts from the start of a run that its recipe does not hold. Stored in checkpoints."""

    parents: list[Provenance] = []
    """Of the starting model, and of the target model."""
    detector_sha256: str = ""
    earlier_steps: int = 0
    earlier_terms: list[str] = []
    """With `earlier_steps`, what releases up to 0.4 stored instead of `parents`: Markdown."""


def create_lineage(recipe: Recipe, start_path: Path | None) -> Lineage:
    """Return the lineage of a new run of `recipe` from the run or model at `start_path`."""
    parents = [read_provenance(start_path)] if start_path else []
    if recipe.needs_target_model and recipe.target_model:
        target_provenance = read_provenance(checkpoint.resolve_model_path(recipe.target_model))
        parents.append(replace(target_provenance, steps=0))
    name = recipe.detection.detector
    path = Path(name.rpartition(":")[0] or name).expanduser()
    digest = compute_digest(path.read_bytes()) if path.is_file() else ""
    return Lineage(parents=parents, detector_sha256=digest)


def read_provenance(path: Path, card_recipe: Recipe | None = None) -> Provenance:
    """Return the provenance of a run, a checkpoint file or an exported model.

    A model whose manifest has none gets its whole card as opaque text.

    Args:
        path: The run or model.
        card_recipe: Supplies the `card` section. For a run it replaces the stored one, and the
            sources' credits. An exported model's own terms still apply.

    Raises:
        ValueError: `card_recipe` would relax a run's licence, but describes different data.
    """
    if (model := checkpoint.find_exported_model(path)) is None:
        recipe, state = checkpoint.load_checkpoint(path)
        if card_recipe:
            _check_card_covers_sources(card_recipe, recipe)
        lineage = Lineage.model_validate(state["lineage"])
        return _describe_run(recipe, card_recipe or recipe, lineage, state["step"])
    provenance = model.provenance
    if provenance == Provenance():
        card_path = path / CARD_FILE
        cards = (card_path.read_text("utf-8"),) if card_path.is_file() else ()
        provenance = Provenance(terms=_LEGACY_TERMS, legacy_cards=cards)
    if card_recipe:
        statements = replace(_describe_card(card_recipe), recipe=provenance.recipe)
        return statements.merge_parent(provenance)
    return provenance


def remove_machine_path(name: str) -> str:
    """Return only the last component of `name` if it leads outside the working directory."""
    path = PurePath(name)
    return path.name if path.is_absolute() or name.startswith(("~", "..")) else name


def _describe_card(recipe: Recipe) -> Provenance:
    card = recipe.card
    return Provenance(card.licence, card.terms, known_failures=tuple(card.known_failures))


def _describe_run(recipe: Recipe, card_recipe: Recipe, lineage: Lineage, steps: int) -> Provenance:
    detector = TrainingDetector(
        _remove_detector_path(recipe.detection.detector),
        lineage.detector_sha256,
        recipe.detection.credit or _DETECTOR_CREDITS_BY_SHA256.get(lineage.detector_sha256, ""),
    )
    credited_sources = [*card_recipe.sources, *recipe.sources]
    training_sets = (
        _describe_training_set(directory, source.use, credited_sources)
        for source in recipe.sampled_sources
        if source.use != "blank"
        for directory in (source.folder, *source.onto)
    )
    provenance = replace(
        _describe_card(card_recipe),
        steps=steps + lineage.earlier_steps,
        training_sets=tuple(dict.fromkeys(training_sets)),
        detectors=(detector,) if recipe.losses.detection else (),
        recipe=_format_recipe(recipe),
    )
    for parent in lineage.parents:
        provenance = provenance.merge_parent(parent)
    if lineage.earlier_terms:
        legacy_cards = ("\n\n".join(lineage.earlier_terms),)
        provenance = provenance.merge_parent(
            Provenance(terms=_LEGACY_TERMS, legacy_cards=legacy_cards)
        )
    return provenance


def _describe_training_set(directory: str, use: str, sources: list[Source]) -> TrainingSet:
    """Take the licence and credit from the first of `sources` that has them for `directory`."""
    matches = [source for source in sources if PurePath(directory).is_relative_to(source.folder)]
    return TrainingSet(
        remove_machine_path(directory),
        use,
        licence=next((source.licence for source in matches if source.licence), ""),
        credit=next((source.credit for source in matches if source.credit), ""),
    )


def _check_card_covers_sources(card_recipe: Recipe, recipe: Recipe) -> None:
    licence = card_recipe.card.licence
    described = {source.folder for source in card_recipe.sources}
    used = {source.folder for source in recipe.sampled_sources if source.use != "blank"}
    undescribed = used - described
    if described and undescribed and LICENCES.index(licence) < LICENCES.index(recipe.card.licence):
        raise ValueError(
            f"--card states the licence `{licence}`, but does not list the run's sources "
            f"{', '.join(sorted(undescribed))}"
        )


def _format_recipe(recipe: Recipe) -> str:
    settings = recipe.model_dump(mode="json", exclude={"sources", "card", "target_model"})
    if recipe.needs_target_model and recipe.target_model:
        settings["target_model"] = PurePath(recipe.target_model).name
    for role in ("detector", "teacher"):
        settings["detection"][role] = _remove_detector_path(settings["detection"][role])
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)


def _remove_detector_path(name: str) -> str:
    """Keep a Hugging Face model's `owner/name`, but only a file's name."""
    is_file = name.lower().endswith(".onnx") or ".py:" in name
    return PurePath(name).name if is_file else remove_machine_path(name)
