"""Trains variants of a recipe from the same weights for the same steps, and scores them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from didh_ros.core.config import DehazeConfig
from didh_ros.detection import load_detector
from didh_ros.evaluation.clip_evaluation import DIDH, evaluate_clip
from didh_ros.evaluation.sources import SourceOptions, open_clips
from didh_ros.model.presets import ACCURATE, FAST
from training.checkpoint import load_trained_network
from training.data.samples import Samples
from training.export import export_model
from training.loop import train_model
from training.recipe import Recipe
from training.request import TrainingRequest
from training.validation import validate_network

_GLDA = ["augmentation.glda=0.25"]
# At the paper's weight of 0.5, an adversarial loss is ten times this recipe's image losses.
_DISCRIMINATORS = [
    "discriminator_width=16",
    "losses.adversarial.low=0.02",
    "losses.adversarial.high=0.02",
]
VARIANTS = {
    "as shipped": [],
    "another seed": ["seed=101"],
    "with GLDA": _GLDA,
    "with both discriminators": _DISCRIMINATORS,
    "with all three": [*_GLDA, *_DISCRIMINATORS],
}


def run_ablation(
    request: TrainingRequest, data_root: Path, output_directory: Path, test_paths: Sequence[Path]
) -> list[dict[str, Any]]:
    """Return a row of scores for each of `VARIANTS` and each preset.

    `test_paths` are pairs, or images with boxes. Finished variants are cached in
    `output_directory`, so an interrupted ablation resumes.
    """
    rows = []
    for name, overrides in VARIANTS.items():
        run_directory = output_directory / name.replace(" ", "_")
        scores_path = run_directory / "preset_scores.json"
        if not scores_path.is_file():
            recipe = replace(request, overrides=[*request.overrides, *overrides]).build_recipe()
            train_model(recipe, data_root, run_directory, request.start_from)
            scores = _score_run(recipe, run_directory, data_root, test_paths)
            scores_path.write_text(json.dumps(scores))
        for preset, scores in json.loads(scores_path.read_text()).items():
            rows.append({"variant": name, "preset": preset, **scores})
    return rows


def _score_run(
    recipe: Recipe, run_directory: Path, data_root: Path, test_paths: Sequence[Path]
) -> dict[str, dict[str, float]]:
    """Return, by preset, the PSNR on pairs and the detector's gain on images with boxes."""
    network, config = load_trained_network(run_directory)
    samples = Samples(recipe.merge_settings(losses={"detection": 0}), data_root)
    validation_scores = [
        validate_network(network, config, source_samples)[0]
        for name, source_samples in samples.create_validation_samples().items()
        if name.startswith("pairs")
    ]
    export_model(run_directory, run_directory / "model")
    name, class_names = recipe.detection.detector, recipe.detection.class_names
    detect = load_detector(name, class_names) if name else None
    clips = [clip for path in test_paths for clip in open_clips(path, SourceOptions())]
    scores_by_preset = {}
    for preset in (FAST, ACCURATE) if config.refiner_widths else (FAST,):
        psnrs = [source_scores[preset] for source_scores in validation_scores]
        scores = {"validation": sum(psnrs) / len(psnrs)} if psnrs else {}
        settings = DehazeConfig(model=str(run_directory / "model"), preset=preset)
        for clip in clips:
            result = evaluate_clip(clip, settings, detect if clip.boxes else None, baselines=False)
            scores |= {
                f"{clip.name} {key}": row[key]
                for row in (*result.quality, *result.detector)
                for key in ("psnr", "gain")
                if row["method"] == DIDH and key in row
            }
        scores_by_preset[preset] = scores
    return scores_by_preset
