"""Builds the recipe that `python -m training train` runs from its options."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from didh_ros.model.heads import POLAR_FUSED
from training.checkpoint import load_trained_network
from training.recipe import Card, Recipe, Source, load_recipe, parse_overrides
from training.weight_transfer import OUTPUT_STAGE_FIELDS

_log = logging.getLogger("didh_ros")


@dataclass(frozen=True)
class TrainingRequest:
    """The options that determine a recipe."""

    config: str = "default"
    overrides: Sequence[str] = ()
    has_data: bool = False
    """Whether the configuration's own source directories are available."""
    pairs: Sequence[Path] = ()
    clear: Sequence[Path] = ()
    start_from: Path | None = None
    detector: str = ""
    class_names: Sequence[str] = ()

    def build_recipe(self) -> Recipe:
        """Return the recipe. Raise ValueError if a setting or the starting model is invalid."""
        recipe = self._select_sources(load_recipe(self.config, self.overrides))
        if self.detector:
            recipe = recipe.merge_settings(detection={"detector": self.detector})
        if self.class_names:
            recipe = recipe.merge_settings(detection={"class_names": self.class_names})
        if recipe.losses.detection and not recipe.detection.detector:
            recipe = self._remove_detection_loss(recipe)
        return self._match_network(recipe, self.start_from) if self.start_from else recipe

    @property
    def _is_shipped(self) -> bool:
        return self.config == Path(self.config).stem

    def _select_sources(self, recipe: Recipe) -> Recipe:
        sources = [Source(folder=str(path.resolve()), use="pairs", share=4) for path in self.pairs]
        for path in self.clear:
            sources.append(Source(folder=str(path.resolve()), use="fog", share=3))
            sources.append(Source(folder=str(path.resolve()), use="clear", share=1))
        if not sources:
            # A user's own configuration names its directories itself.
            is_usable = self.has_data or not self._is_shipped
            return recipe if is_usable else recipe.merge_settings(sources=[])
        card = Card(**parse_overrides(self.overrides).get("card", {}))
        if not self.has_data:
            sources.append(Source(use="blank", share=0.1))
            return recipe.merge_settings(sources=sources, card=card)
        # The user's sources get as many samples as the configuration's.
        scale = sum(source.share for source in recipe.sources if source.use != "boxes")
        scale /= sum(source.share for source in sources)
        sources = [source.model_copy(update={"share": source.share * scale}) for source in sources]
        # The configuration's restrictions still hold, but its permissions do not cover new data.
        card = card if recipe.card.licence == "commercial" else recipe.card
        return recipe.merge_settings(sources=[*recipe.sources, *sources], card=card)

    def _remove_detection_loss(self, recipe: Recipe) -> Recipe:
        """Anchor the run, since image losses alone would undo training through a detector."""
        note = " The starting model's output is the target on fog, and its refiner is frozen."
        _log.warning(
            "There is no detection loss without --detector.%s", note if self.start_from else ""
        )
        sources = [
            source.model_copy(update={"weight": 1.0}) if source.use == "unpaired" else source
            for source in recipe.sources
            if source.use != "boxes"
        ]
        return recipe.merge_settings(
            sources=sources, losses={"detection": 0, "real_fog": 1}, anchored=bool(self.start_from)
        )

    def _match_network(self, recipe: Recipe, start_path: Path) -> Recipe:
        """Take the architecture from the starting model, wherever the user did not choose it."""
        stored, requested = load_trained_network(start_path)[1], recipe.network
        overrides = parse_overrides(self.overrides).get("network", {})
        network = asdict(requested)
        if self._is_shipped and not overrides and stored.kind == requested.kind:
            # Distillation changes the kernel sizes, and nothing else.
            matched = stored.copy_kernel_sizes(requested) if recipe.losses.imitation else stored
            network = asdict(matched) | {
                "camera": requested.camera,
                "refiner_widths": stored.refiner_widths or requested.refiner_widths,
                "highlight_slope": requested.highlight_slope,
            }
        if recipe.needs_anchor or requested.kind == POLAR_FUSED:
            network |= {name: getattr(stored, name) for name in OUTPUT_STAGE_FIELDS} | overrides
        return recipe.merge_settings(network=network)
