"""Creates the hazy image and the target for each `use` of a scene, for an RGB camera."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from training.data import augmentation, fog_simulator, real_fog, scenes, synthesis
from training.data.augmentation import View
from training.data.datasets import Scene
from training.data.synthesis import HazyPair
from training.recipe import Augmentation, Use

_HAZE_LABEL_RMS_RANGE = (0.025, 0.065)
# Each with its probability. Clear frames lose contrast and real fog gains it: both are hard cases.
_AUGMENTATIONS = {
    "transfer": ((augmentation.remap_colours, 0.4),),
    "rehaze": ((augmentation.add_uneven_lighting, 0.4), (augmentation.remap_colours, 0.1)),
    "unpaired": (
        (augmentation.apply_auto_levels, 0.3),
        (augmentation.reduce_saturation, 0.2),
        (augmentation.remap_colours, 0.3),
        (augmentation.reduce_illumination, 0.15),
    ),
    "boxes": (
        (augmentation.reduce_cast, 0.12),
        (augmentation.apply_auto_levels, 0.05),
        (augmentation.reduce_illumination, 0.1),
    ),
    "clear": (
        (augmentation.remap_colours, 0.25),
        (augmentation.simulate_overcast, 0.14),
        (augmentation.simulate_soft_camera, 0.2),
        (augmentation.add_flare, 0.2),
        (augmentation.add_reflection, 0.1),
        (augmentation.simulate_underexposure, 0.2),
    ),
}


def augment_scene(image: Array, use: Use, rng: np.random.Generator) -> Array:
    """Apply the random photometric augmentations of `use` to `image`."""
    for augment, probability in _AUGMENTATIONS.get(use, ()):
        if rng.random() < probability:
            image = augment(image, rng)
    return image


def compute_haze_label(hazy: Array, target: Array) -> float:
    """Return a soft label from 0 (clear) to 1 (hazy), from the pair's RMS difference.

    A crop of the foreground can contain so little haze that it counts as clear.
    """
    difference = cv2.norm(hazy, target.astype(hazy.dtype)) / np.sqrt(hazy.size)
    return float(np.interp(difference, _HAZE_LABEL_RMS_RANGE, (0, 1)))


def create_unlabelled_pair(image: Array) -> HazyPair:
    """Wrap real fog. The target is a placeholder, which the objective replaces."""
    return HazyPair(image, image, real_fog.estimate_transmission(image))


def create_pair(
    use: Use,
    image: Array,
    scene: Scene,
    view: View,
    haze_sources: list[Scene],
    should_augment: bool,
    rng: np.random.Generator,
) -> HazyPair:
    """Return a pair with a true target, for the uses `fog`, `transfer`, `rehaze` and `pairs`.

    `image` is the clear image of `scene` through `view`. `haze_sources` are the pairs to take haze
    from, and `should_augment` varies the density and colour of a real pair.
    """
    if use == "fog":
        return fog_simulator.add_fog(image, view(scenes.get_relative_depth(scene, rng)), rng)
    if use == "transfer":
        veil = scenes.load_veil(scenes.sample_readable_scene(haze_sources, rng))
        return synthesis.apply_real_veil(image, View(view.size, Augmentation(), rng)(veil), rng)
    if use == "rehaze":
        if scene.hazy or scene.dense_depth:
            return synthesis.add_uniform_haze(image, view(scenes.load_optical_depth(scene)), rng)
        optical_depth = scenes.load_optical_depth(scenes.sample_readable_scene(haze_sources, rng))
        # Blurred, because another scene's depth edges would appear as ghosting.
        return synthesis.add_uniform_haze(
            image, view(cv2.GaussianBlur(optical_depth, (0, 0), 6)), rng
        )
    hazy, transmission = view(scenes.load_images(scene)[0]), view(scenes.load_transmission(scene))
    if should_augment and rng.random() < 0.4:
        haze_fraction = rng.uniform(0.7, 1.05)
        hazy = cv2.addWeighted(hazy, haze_fraction, image, 1 - haze_fraction, 0)
        transmission = 1 - haze_fraction * (1 - transmission)
    if should_augment and rng.random() < 0.6:
        hazy, image = augmentation.augment_colour([hazy, image], 0.15, rng)
    return HazyPair(hazy, image, transmission)
