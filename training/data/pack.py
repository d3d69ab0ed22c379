"""Writes a smaller copy of the training data, for transfer to another machine."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import cv2

from didh_ros.evaluation.coco_boxes import ImageIndex
from didh_ros.evaluation.sources import BOXES_FILE
from didh_ros.io import codec
from didh_ros.io.images import get_images_directory, list_images, read_image
from didh_ros.system.files import write_atomically
from training.data.boxes import ImageBoxes, create_teacher_loader, find_boxes, write_labels
from training.data.datasets import find_scenes
from training.recipe import Recipe

_JPEG_QUALITY = 75


def pack_data(data_root: Path, output_root: Path, recipe: Recipe, max_side: int) -> int:
    """Copy `data_root` to `output_root`, and return the total size of its images in bytes.

    JPEGs are downsampled to at most `max_side` pixels. Other images are copied, since depth and
    class maps must not be interpolated. If `recipe` names a detector, its `boxes` sources that have
    no COCO file get pseudo-labels.
    """
    with write_atomically(output_root) as temporary_root:
        for path in list_images(data_root):
            destination = temporary_root / path.relative_to(data_root)
            destination.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() not in (".jpg", ".jpeg"):
                shutil.copyfile(path, destination)
                continue
            pixels, _ = read_image(path)
            scale = min(max_side / max(pixels.shape), 1)
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            destination.write_bytes(codec.encode_image(pixels, ".jpg", _JPEG_QUALITY).data)
        for path in data_root.rglob(BOXES_FILE):
            _copy_boxes_file(path, temporary_root / path.relative_to(data_root))
        if recipe.detection.detector:
            _write_pseudo_labels(data_root, temporary_root, recipe)
    return sum(path.stat().st_size for path in list_images(output_root))


def _copy_boxes_file(path: Path, destination: Path) -> None:
    """Boxes are read relative to the image size in their file, so add it where it is missing."""
    ground_truth = json.loads(path.read_bytes())
    index, images_directory = ImageIndex(ground_truth), get_images_directory(path.parent)
    for image_path in list_images(images_directory):
        entry = index.find_image(str(image_path.relative_to(images_directory)))
        if entry and not entry.get("width"):
            entry["height"], entry["width"] = read_image(image_path)[0].shape[:2]
    destination.write_text(json.dumps(ground_truth))


def _write_pseudo_labels(data_root: Path, output_root: Path, recipe: Recipe) -> None:
    settings = recipe.detection
    get_teacher = create_teacher_loader(settings)
    for source in recipe.sources:
        directory = data_root / source.folder
        if source.use == "boxes" and not (directory / BOXES_FILE).is_file():
            scenes = find_scenes(data_root, source)
            boxes_by_scene = find_boxes(directory, scenes, get_teacher, settings.labels)
            images_directory = get_images_directory(directory)
            # The boxes are fractions, which are the pixel coordinates of a 1x1 image.
            images = {
                str(scene.image.relative_to(images_directory)): ImageBoxes(boxes.tolist(), (1, 1))
                for scene, boxes in boxes_by_scene.items()
            }
            path = output_root / source.folder / BOXES_FILE
            write_labels(path, images, settings.labels, is_model_labelled=True)
