"""The steps of `adapt`: select frames, train, score the candidates, and keep the best."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from didh_ros import Dehazer
from didh_ros.detection import load_detector
from didh_ros.detection.differentiable import load_candidates
from didh_ros.evaluation import tables
from didh_ros.evaluation.coco_boxes import read_boxes
from didh_ros.evaluation.sources import BOXES_FILE, Clip, SourceOptions, open_clips
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.sensors import RGB
from didh_ros.model.presets import resolve_preset
from didh_ros.model.storage import open_model
from didh_ros.system.files import write_atomically
from training.adapt import frames, scoring
from training.adapt.frames import HELD_OUT, TRAIN, SelectedFrame
from training.card import format_card
from training.checkpoint import load_trained_network
from training.data.boxes import create_teacher_loader, generate_pseudo_labels
from training.export import MODEL_FILE_NAMES, export_model
from training.lineage import CARD_FILE, read_provenance
from training.loop import train_model
from training.recipe import Recipe, load_recipe

_CANDIDATE_COUNT = 4
_INPUTS_FILE = "inputs.json"


@dataclass(frozen=True)
class AdaptInputs:
    """The options of `adapt` that a resumed run must repeat."""

    fog: Sequence[Path]
    clear: Sequence[Path]
    detector: str
    teacher: str = ""
    boxes: Path | None = None
    topics: Sequence[str] = ()
    model: str = ""
    """The starting model's directory or shipped name. Empty selects the default RGB model."""
    class_names: Sequence[str] = ()


def adapt_model(
    inputs: AdaptInputs,
    run_directory: Path,
    overrides: Sequence[str],
    worker_count: int,
    preset: str,
) -> str:
    """Write the best model to `run_directory`/model, and return the scores and a summary as text.

    The maps and the refiner are trained. `preset` is the one that is scored; `auto` is `accurate`
    if the starting model has a refiner.

    Raises:
        ModelError: The starting model is unusable, or lacks `preset`.
        ValueError: The recordings or the detector are unusable, or `run_directory` contains
            anything but a run with the same `inputs`.
    """
    start_model = open_model(inputs.model, RGB)
    start_directory, preset = (
        start_model.directory,
        resolve_preset(preset, start_model, is_gpu=True),
    )
    if (run_directory / "model").resolve() == start_directory.resolve():
        raise ValueError(f"{run_directory} contains the starting model: choose a new directory")
    fog_clips = _open_sources(inputs.fog, SourceOptions(topics=inputs.topics, boxes=inputs.boxes))
    clear_clips = _open_sources(inputs.clear, SourceOptions(topics=inputs.topics))
    if inputs.boxes and not any(clip.boxes for clip in fog_clips):
        raise ValueError("--boxes refers to images, so --fog must include a directory of images")
    recipe = _build_recipe(inputs, overrides, start_directory, fog_clips)
    # Reject a detector that is not differentiable before decoding hours of video.
    settings = recipe.detection
    load_candidates(settings.detector, settings.labels, torch.device("cpu"), settings.class_names)

    data_root = run_directory / "frames"
    if data_root.exists():
        stored_inputs = AdaptInputs(**json.loads((data_root / _INPUTS_FILE).read_bytes()))
        if _serialize_inputs(stored_inputs) != _serialize_inputs(inputs):
            raise ValueError(
                f"{run_directory} was started with other recordings or options: choose a new "
                "directory"
            )
    elif any(run_directory.glob("[!.]*")):
        raise ValueError(f"{run_directory} is not empty: choose a new directory")
    else:
        with write_atomically(data_root) as temporary_root:
            _write_frames(fog_clips, clear_clips, recipe, start_directory, temporary_root)
            (temporary_root / _INPUTS_FILE).write_text(_serialize_inputs(inputs))

    candidates = {scoring.START: start_directory}
    for index in range(1, _CANDIDATE_COUNT + 1):
        step = math.ceil(recipe.steps * index / _CANDIDATE_COUNT)
        candidates[f"step {step}"] = directory = run_directory / "candidates" / str(step)
        if not directory.exists():
            train_model(recipe, data_root, run_directory, start_directory, worker_count, step)
            export_model(run_directory, directory)
    return _write_best_model(candidates, data_root, inputs, preset, run_directory / "model")


def _serialize_inputs(inputs: AdaptInputs) -> str:
    return json.dumps(asdict(inputs), default=str)


def _open_sources(paths: Sequence[Path], options: SourceOptions) -> list[Clip]:
    return [clip for path in paths for clip in open_clips(path, options)]


def _build_recipe(
    inputs: AdaptInputs, overrides: Sequence[str], start_directory: Path, fog_clips: list[Clip]
) -> Recipe:
    detection: dict[str, object] = {
        "detector": inputs.detector,
        "teacher": inputs.teacher,
        "class_names": inputs.class_names,
    }
    annotations = [read_boxes(clip.boxes) for clip in fog_clips if clip.boxes]
    if labels := {category["name"] for file in annotations for category in file["categories"]}:
        detection["labels"] = sorted(labels)
    network = asdict(load_trained_network(start_directory)[1])
    return load_recipe("adapt", overrides).merge_settings(network=network, detection=detection)


def _write_frames(
    fog_clips: list[Clip],
    clear_clips: list[Clip],
    recipe: Recipe,
    start_directory: Path,
    data_root: Path,
) -> None:
    labels, get_teacher = recipe.detection.labels, create_teacher_loader(recipe.detection)

    def label_image(image: Array) -> Array:
        detections = generate_pseudo_labels(image, get_teacher(), labels)
        return np.reshape([detection.box for detection in detections], (-1, 4))

    with Dehazer(model=start_directory, backend="cpu") as dehazer:
        recordings = [
            frames.filter_foggy_frames(recording, dehazer)
            for recording in frames.select_frames(fog_clips, labels)
        ]
    fog = _split_recordings(recordings, "fog")
    # True boxes are the better measure, so pseudo-labels are not mixed with them for scoring.
    fog[HELD_OUT] = [frame for frame in fog[HELD_OUT] if frame.boxes is not None] or fog[HELD_OUT]
    for subset, subset_frames in fog.items():
        directory = data_root / "fog" / subset
        frames.write_images(subset_frames, directory)
        frames.write_boxes(subset_frames, directory, label_image, labels)
        if not read_boxes(directory / BOXES_FILE)["annotations"]:
            raise ValueError(
                f"there is no {' or '.join(labels)} in the {subset.replace('_', '-')} segments of "
                "--fog: pass more recordings, --boxes, or a stronger --teacher"
            )
    clear = _split_recordings(frames.select_frames(clear_clips), "clear")
    for subset, subset_frames in clear.items():
        frames.write_images(subset_frames, data_root / "clear" / subset)


def _split_recordings(
    recordings: list[list[SelectedFrame]], weather: str
) -> dict[str, list[SelectedFrame]]:
    if (count := sum(map(len, recordings))) < frames.MIN_FRAMES:
        raise ValueError(f"--{weather} has {count} distinct frames, but needs {frames.MIN_FRAMES}")
    subsets = frames.split_frames(recordings)
    print(f"{weather}: {len(subsets[TRAIN])} frames to train on, {len(subsets[HELD_OUT])} held out")
    return subsets


def _write_best_model(
    candidates: dict[str, Path],
    data_root: Path,
    inputs: AdaptInputs,
    preset: str,
    output_directory: Path,
) -> str:
    fog_directory, clear_directory = (data_root / name / HELD_OUT for name in ("fog", "clear"))
    detect = load_detector(inputs.detector, inputs.class_names)
    rows = scoring.compare_models(candidates, fog_directory, clear_directory, detect, preset)
    best_method, summary = scoring.select_best_model(rows)["method"], scoring.format_summary(rows)
    info = json.loads((fog_directory / BOXES_FILE).read_bytes())["info"]
    truth = "model-labelled boxes" if info["model_labelled"] else "the given boxes"
    table = tables.build_table(
        f"The {preset} preset on the held-out segments, against {truth}", rows
    )
    best_directory = candidates[best_method]
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        for name in MODEL_FILE_NAMES:
            if (best_directory / name).is_file():
                shutil.copyfile(best_directory / name, temporary_directory / name)
        if best_method != scoring.START:
            scores = [f"{table.title}:", tables.format_markdown(table), summary]
            network, config = load_trained_network(best_directory)
            card = format_card(network, config, read_provenance(best_directory), scores)
            (temporary_directory / CARD_FILE).write_text(card, "utf-8")
    return f"{tables.format_text(table)}\n\n{summary}"
