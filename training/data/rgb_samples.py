"""Camera effects on RGB pairs, and the crops and boxes for the detection loss."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.model.heads import MAP_SIZE, RGB_SMALL
from training.data import augmentation, fog_simulator, real_fog, rgb_pairs, scenes
from training.data.augmentation import View
from training.data.datasets import Scene
from training.data.synthesis import HazyPair
from training.recipe import Detection, Source

MAX_BOXES = 48
_SCALE_RANGE = (0.65, 1.15)
_MIN_VISIBLE_FRACTION = 0.5


class CameraEffects(NamedTuple):
    """The probability of each effect."""

    cabin: float = 0.0
    low_resolution: float = 0.12
    mud: float = 0.0
    jpeg: float = 0.25


CAMERA_EFFECTS = {
    "unpaired": CameraEffects(cabin=0.25, low_resolution=0.2, mud=0.2),
    "boxes": CameraEffects(cabin=0.06, low_resolution=0.02, mud=0.07, jpeg=0.1),
    "clear": CameraEffects(cabin=0.15, mud=0.45),
    "fog": CameraEffects(cabin=0.18, mud=0.3, jpeg=0.5),
}
SIMULATED_BOXES_EFFECTS = CameraEffects(cabin=0.06, low_resolution=0.2, jpeg=0.85)
DUPLICATE_EFFECTS = CameraEffects(cabin=0.35, low_resolution=0.6)


def simulate_camera(
    pair: HazyPair, effects: CameraEffects, rng: np.random.Generator
) -> tuple[HazyPair, Array]:
    """Return (`pair` with occluders and sensor effects, the 64x64 occlusion mask).

    A cabin sets the transmission to 1, since it is nearer than any fog. Mud sets it to 0, since it
    blocks the view.
    """
    hazy, target, transmission = pair
    occlusion = np.zeros((MAP_SIZE, MAP_SIZE), np.float32)
    if rng.random() < effects.cabin:
        colours, mask = augmentation.create_cabin(RGB_SMALL, rng)
        hazy, target = (
            augmentation.blend_occluder(image, colours, mask) for image in (hazy, target)
        )
        occlusion = resize_to_maps(mask)
    transmission = np.maximum(resize_to_maps(transmission), occlusion)
    if rng.random() < effects.mud:
        colours, mask = augmentation.create_mud(MAP_SIZE, rng)
        hazy, target = (
            augmentation.blend_occluder(image, colours, mask) for image in (hazy, target)
        )
        transmission, occlusion = transmission * (1 - mask), np.maximum(occlusion, mask)
    hazy = augmentation.simulate_sensor(hazy, rng, effects.low_resolution, effects.jpeg)
    return HazyPair(hazy, target, transmission), occlusion


def resize_to_maps(layer: Array) -> Array:
    """Area-resize `layer` to 64x64, and clip it to the range 0 to 1."""
    layer = np.asarray(layer, np.float32)
    return cv2.resize(layer, (MAP_SIZE, MAP_SIZE), interpolation=cv2.INTER_AREA).clip(0, 1)


def create_detection_sample(
    scene: Scene,
    boxes: Array,
    source: Source,
    view: View,
    settings: Detection,
    rng: np.random.Generator,
) -> tuple[HazyPair, dict[str, Array]]:
    """Return (the network's downsampled pair, a crop of the same frame for the detector).

    `boxes` are fractions of the scene's image. The crop's fields are its pixels (`crop`, 3 x H x
    W), its position in the frame (`window`, as fractions), its `boxes` in pixels (padded to
    `MAX_BOXES`), and whether each box is mostly visible (`is_complete`).
    """
    image = scenes.load_images(scene)[0]
    # Half of the frames keep their own pixels, whose noise and JPEG blocks the refiner must learn.
    scale = min(settings.size / max(image.shape), 1)
    scale *= rng.uniform(*_SCALE_RANGE) if source.simulated or rng.random() < 0.5 else 1
    size = np.ceil(view.extent * image.shape[:2])[::-1] * scale
    width, height = np.maximum(size, settings.crop).astype(int).tolist()
    frame = view(image, (width, height))
    if rng.random() < 0.5:
        frame = np.minimum(augmentation.augment_colour([frame], 0.15, rng)[0], 1)
    if source.simulated:
        pair = fog_simulator.add_fog(frame, view(scenes.get_relative_depth(scene, rng)), rng)
        pair = pair._replace(target=cv2.resize(pair.target, (RGB_SMALL, RGB_SMALL)))
    else:
        frame = rgb_pairs.augment_scene(frame, "boxes", rng)
        if rng.random() < source.thickened:
            frame = real_fog.add_airlight(frame, rng)
        pair = rgb_pairs.create_unlabelled_pair(cv2.resize(frame, (RGB_SMALL, RGB_SMALL)))._replace(
            hazy=frame
        )
    effects = SIMULATED_BOXES_EFFECTS if source.simulated else CAMERA_EFFECTS["boxes"]
    (frame, target, transmission), occlusion = simulate_camera(pair, effects, rng)

    boxes = view.transform_boxes(boxes)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    columns, rows = (centres * MAP_SIZE).astype(int).clip(0, MAP_SIZE - 1).T
    is_visible = (occlusion[rows, columns] < 0.5) & ((centres > 0) & (centres < 1)).all(1)
    centre = rng.choice(centres[is_visible]) if is_visible.any() else rng.random(2)
    corner = centre * (width, height) - rng.uniform(0.2, 0.8, 2) * settings.crop
    left, top = corner.clip(0, np.subtract((width, height), settings.crop)).astype(int)
    right, bottom = np.add((left, top), settings.crop)
    boxes = boxes * (width, height, width, height) - (left, top, left, top)
    clipped_boxes = boxes.clip(0, settings.crop * 2)
    is_complete = is_visible & (
        _compute_area(clipped_boxes) > _MIN_VISIBLE_FRACTION * _compute_area(boxes)
    )
    largest = np.argsort(-_compute_area(clipped_boxes))[:MAX_BOXES]
    padding = (0, MAX_BOXES - len(largest))
    crop_fields = {
        "crop": frame[top:bottom, left:right].transpose(2, 0, 1),
        "window": np.array([left / width, top / height, right / width, bottom / height], "f4"),
        "boxes": np.pad(clipped_boxes[largest], (padding, (0, 0))).astype(np.float32),
        "is_complete": np.pad(is_complete[largest], padding),
    }
    return HazyPair(cv2.resize(frame, (RGB_SMALL, RGB_SMALL)), target, transmission), crop_fields


def _compute_area(boxes: Array) -> Array:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)
