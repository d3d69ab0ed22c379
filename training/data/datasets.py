"""Indexes the scenes in a training directory, and splits off a validation set."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from didh_ros.evaluation.coco_boxes import read_boxes
from didh_ros.evaluation.pairs import find_pairs, get_scene_name, has_pairs
from didh_ros.evaluation.sources import BOXES_FILE
from didh_ros.io.images import get_images_directory, list_images
from training.recipe import Source


@dataclass(frozen=True)
class Scene:
    """The files and annotations of one image. If `hazy` is set, `image` is its reference."""

    image: Path
    hazy: Path | None = None
    lidar: Path | None = None
    classes: Path | None = None
    dense_depth: Path | None = None
    boxes: tuple[float, ...] = ()
    """Left, top, right and bottom of each labelled object, as fractions, for estimating depth."""
    group: str = ""
    """Shared by video frames and near-duplicates, which validation must not separate."""


class ScenePool(NamedTuple):
    """The scenes that one source samples from."""

    scenes: list[Scene]
    haze_sources: list[Scene]
    """The pairs whose haze is applied to `scenes`, for `transfer` and `rehaze`."""


def find_pools(
    root: Path, source: Source, validation_fraction: float
) -> tuple[ScenePool, ScenePool]:
    """Return the (training, validation) pools of `source`, whose directories are under `root`.

    Raises:
        ValueError: `source.skip` and `source.only` exclude every training scene.
    """
    scenes = [] if source.use == "blank" else find_scenes(root, source)
    # Filtering after the split keeps a scene in one subset for all sources of its directory.
    training_scenes, validation_scenes = (
        _filter_scenes(subset, source) for subset in split_scenes(scenes, validation_fraction)
    )
    if scenes and not training_scenes:
        raise ValueError(f"`skip` and `only` leave nothing in {root / source.folder} to train on")
    training = ScenePool([] if source.onto else training_scenes, haze_sources=training_scenes)
    validation = ScenePool(
        [] if source.onto else validation_scenes, haze_sources=validation_scenes or training_scenes
    )
    for directory in source.onto:
        backgrounds = find_scenes(root, Source(folder=directory, use="clear"))
        training_backgrounds, validation_backgrounds = split_scenes(
            backgrounds, validation_fraction
        )
        training.scenes.extend(training_backgrounds)
        validation.scenes.extend(validation_backgrounds)
    return training, validation


def find_scenes(root: Path, source: Source) -> list[Scene]:
    """List the scenes in the directory of `source`, under `root`.

    Raises:
        FileNotFoundError: The directory does not exist.
        ValueError: It contains no usable image.
    """
    directory = root / source.folder
    if not directory.is_dir():
        raise FileNotFoundError(f"the training directory {directory} does not exist")
    has_depth = (directory / "relative_depth").is_dir()
    needs_pairs = source.use in ("pairs", "transfer") or (source.use == "rehaze" and not has_depth)
    if needs_pairs or (source.use == "fog" and has_pairs(directory)):
        scenes = [Scene(clear, hazy) for hazy, clear in find_pairs(directory)]
    else:
        annotations = _read_annotations(directory / BOXES_FILE)
        scenes = [
            Scene(
                path,
                lidar=_find_sidecar(path, directory / "depth"),
                classes=_find_sidecar(path, directory / "classes"),
                dense_depth=_find_sidecar(path, directory / "relative_depth"),
                **annotations.get(path.name, {}),
            )
            for path in list_images(get_images_directory(directory))
        ]
    if not scenes:
        raise ValueError(f"{directory} contains no images to use as {source.use!r}")
    return scenes


def split_scenes(
    scenes: list[Scene], validation_fraction: float
) -> tuple[list[Scene], list[Scene]]:
    """Return (training, validation), split by group or scene name so that none is in both."""
    names = sorted(set(map(_get_split_key, scenes)), key=lambda name: zlib.crc32(name.encode()))
    count = max(1, round(len(names) * validation_fraction)) if validation_fraction else 0
    validation_keys = set(names[: min(count, len(names) - 1)])
    return (
        [scene for scene in scenes if _get_split_key(scene) not in validation_keys],
        [scene for scene in scenes if _get_split_key(scene) in validation_keys],
    )


def _get_split_key(scene: Scene) -> str:
    return scene.group or get_scene_name(scene.image)


def _read_annotations(path: Path) -> dict[str, dict[str, Any]]:
    """Return the `boxes` and `group` of each image in a COCO file, by file name."""
    if not path.is_file():
        return {}
    ground_truth = read_boxes(path)
    boxes: dict[int, list[list[float]]] = defaultdict(list)
    for annotation in ground_truth["annotations"]:
        boxes[annotation["image_id"]].append(annotation["bbox"])
    annotations = {}
    for image in ground_truth["images"]:
        corners = np.reshape(boxes[image["id"]], (-1, 2, 2)).cumsum(1)
        size = (image.get("width") or np.inf, image.get("height") or np.inf)
        annotations[image["file_name"]] = {
            "boxes": tuple((corners / size).ravel().tolist()),
            "group": f"group {image['group']}" if "group" in image else "",
        }
    return annotations


def _filter_scenes(scenes: list[Scene], source: Source) -> list[Scene]:
    selected_names = set(source.only or (get_scene_name(scene.image) for scene in scenes))
    selected_names -= set(source.skip)
    return [scene for scene in scenes if get_scene_name(scene.image) in selected_names]


def _find_sidecar(image: Path, directory: Path) -> Path | None:
    path = directory / f"{image.stem}.png"
    return path if path.is_file() else None
