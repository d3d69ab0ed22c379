"""The boxes of a `boxes` source: from its COCO file, or else pseudo-labels from a teacher."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from didh_ros.detection import Detection, Detector, load_detector
from didh_ros.detection.base import SAME_OBJECT_IOU, compute_iou, suppress_duplicates
from didh_ros.evaluation.baselines import apply_dark_channel_prior
from didh_ros.evaluation.coco_boxes import ImageIndex, normalize_label, read_boxes
from didh_ros.evaluation.sources import BOXES_FILE
from didh_ros.imaging.arrays import Array
from didh_ros.io.images import get_images_directory, read_image
from training.data import scenes
from training.data.datasets import Scene
from training.recipe import Detection as DetectionSettings

_MIN_MEAN_SCORE = 0.35
Box = tuple[float, float, float, float]


class ImageBoxes(NamedTuple):
    """One image's boxes in pixels, as (left, top, right, bottom)."""

    boxes: list[Box]
    size: tuple[int, int] | None
    """The width and height of the annotated image, if the file states them."""


def create_teacher_loader(settings: DetectionSettings) -> Callable[[], Detector]:
    """Return a function that loads the pseudo-labelling detector on its first call."""
    if settings.teacher:
        return cache(partial(load_detector, settings.teacher))
    return cache(partial(load_detector, settings.detector, settings.class_names))


def find_boxes(
    directory: Path,
    source_scenes: Iterable[Scene],
    get_teacher: Callable[[], Detector],
    labels: Collection[str],
) -> dict[Scene, Array]:
    """Return each scene's boxes of the classes `labels`: N x 4, as fractions of its image.

    `get_teacher` is called only if `directory` has no COCO file.
    """
    boxes = {}
    if (directory / BOXES_FILE).is_file():
        index, root = BoxIndex(directory / BOXES_FILE, labels), get_images_directory(directory)
        for scene in source_scenes:
            if entry := index.find_image_boxes(str(scene.image.relative_to(root))):
                size = entry.size or _read_image_size(scene)
                boxes[scene] = _normalize_boxes(entry.boxes, *size)
        return boxes
    progress = tqdm(source_scenes, f"labelling {directory.name}", leave=False, disable=None)
    for scene in filter(scenes.is_readable, progress):
        image = scenes.load_images(scene)[0]
        detections = generate_pseudo_labels(image, get_teacher(), labels)
        pixel_boxes = [detection.box for detection in detections]
        boxes[scene] = _normalize_boxes(pixel_boxes, *image.shape[1::-1])
    return boxes


class BoxIndex:
    """A COCO file's boxes of the classes `labels`, indexed by image."""

    def __init__(self, path: Path, labels: Collection[str]) -> None:
        truth = read_boxes(path)
        self._index, self._boxes = ImageIndex(truth), defaultdict(list)
        category_ids = {
            c["id"] for c in truth["categories"] if c["name"] in map(normalize_label, labels)
        }
        for annotation in truth["annotations"]:
            if annotation["category_id"] in category_ids:
                left, top, width, height = annotation["bbox"]
                self._boxes[annotation["image_id"]].append((left, top, left + width, top + height))

    def find_image_boxes(self, name: str) -> ImageBoxes | None:
        """Return the boxes of the image `name`, or None if the file does not list it."""
        if (image := self._index.find_image(name)) is None:
            return None
        size = (int(image["width"]), int(image["height"])) if image.get("width") else None
        return ImageBoxes(self._boxes[image["id"]], size)


def write_labels(
    path: Path, images: Mapping[str, ImageBoxes], labels: Collection[str], is_model_labelled: bool
) -> None:
    """Write `images` as a COCO file. All boxes get the first label: classes are merged."""
    entries, annotations = [], []
    for index, (name, (boxes, size)) in enumerate(images.items()):
        width, height = size or (0, 0)
        entries.append({"id": index, "file_name": name, "width": width, "height": height})
        annotations += [
            {"image_id": index, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
            for left, top, right, bottom in boxes
        ]
    truth = {
        "info": {"model_labelled": is_model_labelled},
        "images": entries,
        "annotations": annotations,
        "categories": [{"id": number, "name": label} for number, label in enumerate(labels, 1)],
    }
    path.write_text(json.dumps(truth))


def generate_pseudo_labels(
    image: Array, detect: Detector, labels: Collection[str]
) -> list[Detection]:
    """Return the detections that are consistent under test-time augmentation.

    `detect` runs on four views of the uint8 RGB `image`: with and without the dark channel prior,
    each also flipped. Matching boxes are averaged by score.
    """
    dehazed = apply_dark_channel_prior(image)
    width, views = image.shape[1], []
    for variant in (image, dehazed):
        flipped_detections = [
            Detection((width - right, top, width - left, bottom), score, label)
            for (left, top, right, bottom), score, label in detect(cv2.flip(variant, 1))
        ]
        views += [
            [detection for detection in view if normalize_label(detection.label) in labels]
            for view in (detect(variant), flipped_detections)
        ]
    detections = [detection for view in views for detection in view]
    boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
    scores = np.array([detection.score for detection in detections])
    pseudo_labels = []
    for index in suppress_duplicates(boxes, scores, _MIN_MEAN_SCORE, SAME_OBJECT_IOU):
        matches = [match for view in views if (match := _find_best_match(detections[index], view))]
        weights = [detection.score for detection in matches]
        if (score := sum(weights) / len(views)) >= _MIN_MEAN_SCORE:
            box = np.average([detection.box for detection in matches], axis=0, weights=weights)
            pseudo_labels.append(Detection(tuple(box.tolist()), score, detections[index].label))
    return pseudo_labels


def _find_best_match(query: Detection, candidates: list[Detection]) -> Detection | None:
    overlapping = [other for other in candidates if compute_iou(other, query) > SAME_OBJECT_IOU]
    return max(overlapping, key=lambda detection: detection.score, default=None)


def _read_image_size(scene: Scene) -> tuple[int, ...]:
    return read_image(scene.image)[0].shape[1::-1]


def _normalize_boxes(boxes: list[Box], width: int, height: int) -> Array:
    return np.array(boxes).reshape(-1, 4) / (width, height, width, height)
