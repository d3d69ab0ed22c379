"""Creates one training sample from a scene: cropping, haze synthesis and augmentation."""

from __future__ import annotations

import numpy as np

from didh_ros.imaging.arrays import Array
from training.data import (
    augmentation,
    polar_samples,
    real_fog,
    rgb_pairs,
    rgb_samples,
    scenes,
    synthesis,
)
from training.data.augmentation import View
from training.data.datasets import ScenePool
from training.data.synthesis import HazyPair
from training.recipe import Recipe, Source

Sample = dict[str, Array]
"""Float32 arrays by name: `hazy` and `target` (3 x H x W, 0 to 1), `transmission` (1 x 64 x 64) and
`is_hazy`. An RGB sample adds `weight`, and `has_pseudo_target` if a frozen model supplies its
target. A mosaic sample adds `sites`, the fields of `Physics`, and `is_linear` if its `hazy` is
linear and its `target` is sRGB-encoded."""

_PLAIN_MIN_CROP, _CLOSE_UP_MIN_CROP = 0.8, 0.15
_CLOSE_UP_PROBABILITY = 0.15


def create_sample(
    recipe: Recipe,
    source: Source,
    pool: ScenePool,
    rng: np.random.Generator,
    is_training: bool = True,
    size: int = 0,
) -> Sample:
    """Create a sample from a random scene in `pool`, as `source.use` specifies.

    Without `is_training`, the scene is neither cropped nor augmented. `size` is the sample's side;
    0 selects `recipe.patch`.
    """
    scene = scenes.sample_readable_scene(pool.scenes, rng) if pool.scenes else None
    use, settings, sensor = source.use, recipe.augmentation, recipe.network.sensor
    is_plain = source.plain > 0 and rng.random() < source.plain
    min_crop = _PLAIN_MIN_CROP if is_plain else settings.smallest_crop
    # Close-ups of clear scenes have low contrast, so they are hard negatives for haze detection.
    allows_close_up = is_training and use == "clear" and not sensor.is_mosaic
    if allows_close_up and rng.random() < _CLOSE_UP_PROBABILITY:
        min_crop = _CLOSE_UP_MIN_CROP
    view_settings = settings.model_copy(update={"smallest_crop": min_crop})
    view = View(size or recipe.patch, view_settings if is_training else None, rng)
    should_augment = is_training and settings.camera and not is_plain
    is_hazy = use not in ("clear", "blank")
    if scene is None:
        image = synthesis.create_blank_frame(view.size, rng).clip(0, 1)
    else:
        image = view(scenes.load_images(scene)[1])
    if should_augment and use != "pairs":
        spread = 0.15 if use == "rehaze" else 0.25
        image = augmentation.augment_colour([image], spread, rng)[0].clip(0, 1)
    if should_augment and (use == "clear" or not sensor.is_mosaic):
        image = rgb_pairs.augment_scene(image, use, rng)

    if sensor.is_mosaic:
        is_linear = rng.random() < source.linear
        layers = polar_samples.simulate_layers(
            scene, is_hazy, image, view, is_linear, sensor.has_colour_filters, rng
        )
        return _pack_layers(layers, is_hazy=is_hazy, is_linear=is_linear)

    label = float(is_hazy)
    if scene is None or use == "clear":
        # A blank frame must also pass unchanged, but it shows no scene, so its transmission is 0.
        pair = HazyPair(image, image, np.full((1, 1), float(use == "clear")))
    elif use == "unpaired":
        if should_augment and rng.random() < source.thickened:
            image = real_fog.add_airlight(image, rng)
        pair = rgb_pairs.create_unlabelled_pair(image)
    else:
        pair = rgb_pairs.create_pair(
            use, image, scene, view, pool.haze_sources, should_augment, rng
        )
        label = rgb_pairs.compute_haze_label(pair.hazy, pair.target)
    if is_hazy and is_training and rng.random() < settings.glda:
        pair = pair._replace(hazy=augmentation.apply_glda(*pair[:2], settings.glda_patch, rng))
    if should_augment:
        effects = rgb_samples.CAMERA_EFFECTS.get(use, rgb_samples.CameraEffects())
        pair = rgb_samples.simulate_camera(pair, effects, rng)[0]
    if not is_hazy:
        pair = pair._replace(target=pair.hazy)
    has_pseudo_target = use == "unpaired" or (use == "fog" and recipe.anchored)
    return pack_rgb_sample(pair, label, has_pseudo_target, source.weight)


def pack_rgb_sample(
    pair: HazyPair, is_hazy: float, has_pseudo_target: bool, weight: float
) -> Sample:
    """Convert `pair` and its labels to a channels-first `Sample`."""
    layers = {
        "hazy": pair.hazy.clip(0, 1),
        "target": pair.target.clip(0, 1),
        "transmission": rgb_samples.resize_to_maps(pair.transmission)[..., None],
    }
    return _pack_layers(layers, is_hazy=is_hazy, has_pseudo_target=has_pseudo_target, weight=weight)


def _pack_layers(layers: dict[str, Array], **labels: float) -> Sample:
    planes = {
        name: np.ascontiguousarray(layer.transpose(2, 0, 1), np.float32)
        for name, layer in layers.items()
    }
    return planes | {name: np.array(label, np.float32) for name, label in labels.items()}
