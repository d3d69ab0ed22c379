"""Loads a scene's images, depth and classes, and caches them in memory."""

from __future__ import annotations

import logging
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.io.images import read_pair, read_rgb8
from training.data import depth
from training.data.datasets import Scene

_CACHED_SCENES = 8000
_MAX_SIDE = 1280
_ROOM_OPTICAL_DEPTH = 0.9  # At the farthest wall: the middle of RESIDE's indoor range.


@lru_cache(_CACHED_SCENES)
def load_images(scene: Scene) -> tuple[Array, Array]:
    """Return (input, target) as uint8 RGB. An image with no pair is its own target."""
    if scene.hazy:
        hazy, clear = read_pair(scene.hazy, scene.image)
        return limit_image_size(hazy), limit_image_size(clear)
    image = limit_image_size(read_rgb8(scene.image))
    return image, image


@cache
def is_readable(scene: Scene) -> bool:
    """Return whether the images of `scene` can be decoded. A failure is logged once."""
    try:
        load_images(scene)
    except (FrameError, OSError) as error:
        logging.getLogger("didh_ros").error("skipped an unreadable image: %s", error)
        return False
    return True


def sample_readable_scene(candidates: list[Scene], rng: np.random.Generator) -> Scene:
    """Return a random readable scene. Raise ValueError if no candidate is readable."""
    while not is_readable(scene := candidates[rng.integers(len(candidates))]):
        if not any(map(is_readable, candidates)):
            raise ValueError(f"no image in {scene.image.parent} can be read")
    return scene


def get_relative_depth(scene: Scene, rng: np.random.Generator) -> Array:
    """Return the scene's known relative depth, or else a random ground plane."""
    known = _load_known_depth(scene)
    if known is None:
        return depth.sample_ground_plane(
            load_images(scene)[1], rng, np.reshape(scene.boxes, (-1, 4))
        )
    return known / (2 * float(np.quantile(known[::4, ::4], 0.9)) + 0.2) if scene.hazy else known


@lru_cache(_CACHED_SCENES)
def load_optical_depth(scene: Scene) -> Array:
    """Return -log t, from the scene's dense depth map or else from its pair."""
    if scene.dense_depth:
        return _read_map(scene.dense_depth).astype(np.float32) * (_ROOM_OPTICAL_DEPTH / 255)
    return depth.from_pair(*load_images(scene))


@lru_cache(_CACHED_SCENES)
def load_transmission(scene: Scene) -> Array:
    """Return `depth.estimate_pair_transmission` of the scene's pair."""
    return depth.estimate_pair_transmission(*load_images(scene))


@lru_cache(_CACHED_SCENES)
def load_veil(scene: Scene) -> Array:
    """Return `depth.fit_veil` of the scene's pair."""
    return depth.fit_veil(*load_images(scene))


@lru_cache(_CACHED_SCENES)
def load_classes(scene: Scene) -> Array | None:
    """Return the scene's int32 class map, or None if it has none."""
    return _read_map(scene.classes).astype(np.int32) if scene.classes else None


@lru_cache(_CACHED_SCENES)
def _load_known_depth(scene: Scene) -> Array | None:
    if scene.hazy or scene.dense_depth:
        return load_optical_depth(scene)
    if scene.lidar:
        return depth.from_lidar(_read_map(scene.lidar))
    return depth.from_classes(_read_map(scene.classes)) if scene.classes else None


def _read_map(path: Path) -> Array:
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_ANYDEPTH))


def limit_image_size(image: Array) -> Array:
    """Downsample `image` if its longer side exceeds `_MAX_SIDE`."""
    scale = _MAX_SIDE / max(image.shape)
    if scale >= 1:
        return image
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
