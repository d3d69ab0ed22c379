"""Crops, flips, GLDA and camera effects.

Images are H x W x 3 float32 RGB from 0 to 1. Every function draws its parameters from `rng`.
"""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from training.data.synthesis import (
    compute_glow,
    create_cabin_mask,
    sample_log_uniform,
    sample_smooth_noise,
    sample_tint,
)
from training.recipe import Augmentation

_NOISE_MARGIN = 256


class View:
    """One random crop and flip, applied identically to layers of any resolution."""

    def __init__(self, size: int, settings: Augmentation | None, rng: np.random.Generator) -> None:
        """`size` is the output's side. With `settings` None, the view is the whole image."""
        self.size = size
        self.extent, self.corner = np.ones(2), np.zeros(2)
        self.is_flipped_horizontally = self.is_flipped_vertically = False
        if settings is None:
            return
        scale = rng.uniform(settings.smallest_crop, 1.15)
        self.extent = np.minimum(scale * np.exp(rng.uniform(-0.2, 0.2, 2)), 1)
        self.corner = rng.random(2) * (1 - self.extent)
        self.is_flipped_horizontally = settings.horizontal_flips and rng.random() < 0.5
        self.is_flipped_vertically = rng.random() < settings.vertical_flips

    def __call__(self, layer: Array, size: tuple[int, int] | None = None) -> Array:
        """Crop, resize and flip `layer`. `size` is (width, height), if not the view's own.

        uint8 is an image, and is returned as float32 from 0 to 1. int32 is class labels, and is
        resized by nearest neighbour.
        """
        top, left = (self.corner * layer.shape[:2]).astype(int)
        height, width = np.ceil(self.extent * layer.shape[:2]).astype(int)
        interpolation = cv2.INTER_NEAREST if layer.dtype == np.int32 else cv2.INTER_LINEAR
        crop = layer[top : top + height, left : left + width]
        view = cv2.resize(crop, size or (self.size, self.size), interpolation=interpolation)
        if self.is_flipped_horizontally:
            view = cv2.flip(view, 1)
        if self.is_flipped_vertically:
            view = cv2.flip(view, 0)
        return view * np.float32(1 / 255) if view.dtype == np.uint8 else view

    def transform_boxes(self, boxes: Array) -> Array:
        """Map N x (left, top, right, bottom) from fractions of the image to those of the view."""
        corners = (boxes.reshape(-1, 2, 2) - self.corner[::-1]) / self.extent[::-1]
        corners = np.where(
            [self.is_flipped_horizontally, self.is_flipped_vertically], 1 - corners, corners
        )
        return np.sort(corners, axis=1).reshape(-1, 4)


def apply_glda(hazy: Array, clear: Array, max_side: int, rng: np.random.Generator) -> Array:
    """Greedy localized data augmentation: paste patches of `hazy`, up to `max_side`, on `clear`."""
    mixed = clear.copy()
    for _ in range(rng.integers(1, 2 + 2 * (len(clear) // max_side) ** 2)):
        height, width = rng.integers(1, max_side + 1, 2)
        top, left = rng.integers(0, len(clear), 2)
        patch = np.s_[top : top + height, left : left + width]
        mixed[patch] = hazy[patch]
    return mixed


def augment_colour(images: list[Array], spread: float, rng: np.random.Generator) -> list[Array]:
    """Apply one random exposure, white balance and saturation to all `images`.

    The transform is linear, so a hazy and clear pair stays consistent. `spread` scales its standard
    deviation.
    """
    saturation = 0.0 if rng.random() < 0.06 else np.exp(rng.normal(0, spread))
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    balance = rng.normal(0, spread / 5, (3, 1)) * bool(saturation)
    matrix = (np.exp(balance + rng.normal(-spread / 4, spread / 2)) * mixing).astype(np.float32)
    return [cv2.transform(image, matrix) for image in images]


def remap_colours(image: Array, rng: np.random.Generator) -> Array:
    """Permute the channels and change the tone curve, to prevent overfitting to a few scenes."""
    order = rng.permutation(3) if rng.random() < 0.3 else np.arange(3)
    curvature = rng.uniform(-0.4, 0.5)
    image = cv2.transform(image, np.eye(3, dtype=np.float32)[order])
    return image + curvature * image * (1 - image)


def add_uneven_lighting(image: Array, rng: np.random.Generator) -> Array:
    """Multiply by a smooth illumination field. Unlike `remap_colours`, it preserves hues."""
    light = np.exp(
        sample_smooth_noise(rng, int(rng.integers(2, 9)), len(image)) * rng.uniform(0, 0.3)
    )
    light = cv2.merge([light] * 3)
    return image * light / (1 + image * (light - 1))


def add_flare(image: Array, rng: np.random.Generator) -> Array:
    """Add a windscreen's stray light: glow around highlights, and patches of reflection."""
    glow = compute_glow(image, rng.uniform(1.5, 6)) * rng.uniform(0, 0.4)
    patches = sample_smooth_noise(rng, int(rng.integers(3, 9)), len(glow)).clip(0, 1.5)
    reflected = patches[..., None] * (rng.uniform(0, 0.3) * float(image.mean()))
    return _add_stray_light(image, glow + reflected)


def add_reflection(image: Array, rng: np.random.Generator) -> Array:
    """Add a dashboard's reflection in the windscreen: a veil that is independent of depth."""
    cells = int(rng.integers(3, 12))
    pattern = 1 + np.tanh(sample_smooth_noise(rng, cells, 32) * rng.uniform(0.2, 3)) * rng.uniform(
        0, 0.6
    )
    slant = np.linspace(rng.uniform(0, 1), 1, 32, dtype=np.float32)[:, None]
    strength = rng.uniform(0.05, 0.5) * min(float(image.mean()), 0.5)
    light = (pattern * slant * strength)[..., None] * sample_tint(rng, 0.15)
    return _add_stray_light(image, light)


def reduce_saturation(image: Array, rng: np.random.Generator) -> Array:
    """Desaturate, and raise the exposure so that the sky clips."""
    grey = cv2.merge([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] * 3)
    colour = rng.uniform(0.1, 0.7)
    exposure = min(rng.uniform(1, 1.5), 0.85 / max(float(grey.mean()), 0.01))
    return np.minimum(cv2.addWeighted(image, colour, grey, 1 - colour, 0) * exposure, 1)


def simulate_overcast(image: Array, rng: np.random.Generator) -> Array:
    """Desaturate and flatten the highlights: a hard negative for haze detection."""
    return np.minimum(reduce_saturation(image, rng), rng.uniform(0.6, 1))


def reduce_cast(image: Array, rng: np.random.Generator) -> Array:
    """Shift a colour cast, such as a sandstorm's, toward grey."""
    colour = np.array(cv2.mean(image[::8, ::8])[:3]) + 0.02
    balance = np.diag((colour.mean() / colour).clip(0.5, 2.5) ** rng.uniform(0.6, 1))
    saturation = min(float(colour.min() / colour.max()) + rng.uniform(0, 0.4), 1)
    greying = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    return np.minimum(cv2.transform(image, greying @ balance), 1)


def apply_auto_levels(image: Array, rng: np.random.Generator) -> Array:
    """Subtract part of the black level, as a camera's automatic contrast does in fog."""
    black = float(np.quantile(image[::4, ::4], 0.005)) * rng.uniform(0.2, 1)
    return np.maximum(image - black, 0) / (1 - black * rng.uniform(0.3, 0.95))


def reduce_illumination(image: Array, rng: np.random.Generator) -> Array:
    """Darken the image, with a random tint."""
    return cv2.transform(image, np.diag(sample_tint(rng, 0.1) * rng.uniform(0.5, 0.9))).clip(0, 1)


def simulate_underexposure(image: Array, rng: np.random.Generator) -> Array:
    """Darken the image and raise its black level, as in limited-range video."""
    return image * np.float32(rng.uniform(0.35, 1.0) * 0.92) + np.float32(rng.uniform(0.03, 0.075))


def create_mud(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return (colours, opacity) of dirt on the lens. Unlike a bonnet, it is far out of focus."""
    field = sample_smooth_noise(rng, int(rng.integers(3, 10)), size)
    if rng.random() < 0.5:  # one side of the lens is covered
        horizontal, vertical = (
            np.linspace(-1, 1, size, dtype=np.float32) * rng.normal() for _ in "xy"
        )
        field = field * rng.uniform(0.05, 0.6) + np.add.outer(vertical, horizontal)
    field = (field - np.quantile(field[::8, ::8], rng.uniform(0.25, 0.9))) / (field.std() + 1e-6)
    opacity = cv2.GaussianBlur(
        (field > 0).astype(np.float32), (0, 0), size * rng.uniform(0.01, 0.05)
    )
    level = np.exp(sample_smooth_noise(rng, int(rng.integers(2, 12)), size) * rng.uniform(0, 0.25))
    brown = np.array([1.25, 0.97, 0.68]) ** rng.uniform(0, 1.5) * sample_log_uniform(
        rng, 0.07, 0.45
    )
    return np.minimum(level[..., None] * brown, 1).astype(np.float32), opacity


def create_cabin(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return (colours, opacity) of a bonnet or dashboard, each `size` x `size`."""
    shape = (int(rng.integers(3, 40)), int(rng.integers(2, 12)))
    texture = cv2.resize(rng.standard_normal(shape, dtype=np.float32), (size, size))
    level = np.exp(texture * sample_log_uniform(rng, 0.01, 0.6)) * rng.uniform(0.1, 0.8) ** 2
    if rng.random() < 0.6:
        seams = cv2.resize(rng.standard_normal((size // 3, 4), dtype=np.float32), (size, size))
        level[seams > rng.uniform(0.5, 2)] *= rng.uniform(0.05, 0.5)
    channel_gains = sample_tint(rng, 0.1) if rng.random() < 0.8 else np.exp(rng.normal(0, 0.6, 3))
    colours = cv2.merge([np.minimum(level * float(channel), 1) for channel in channel_gains])
    return colours, create_cabin_mask(size, rng)


def blend_occluder(image: Array, colours: Array, mask: Array) -> Array:
    """Alpha-blend `colours` over `image` by `mask`. Both are resized to the image."""
    colours, mask = (cv2.resize(layer, image.shape[1::-1]) for layer in (colours, mask))
    return cv2.blendLinear(colours, image, mask, 1 - mask)


def simulate_soft_camera(image: Array, rng: np.random.Generator) -> Array:
    """Add defocus, a brighter tone curve and a raised black level, as seen in clear air."""
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2))
    black = rng.uniform(0, 0.05)
    return black + (1 - black) * cv2.pow(np.maximum(image, 0), rng.uniform(0.65, 1))


def simulate_sensor(
    image: Array,
    rng: np.random.Generator,
    downsample_probability: float = 0.12,
    jpeg_probability: float = 0.25,
) -> Array:
    """Randomly apply low resolution, noise and JPEG, and quantize to 8 bits or fewer."""
    size = image.shape[1::-1]
    if is_downsampled := rng.random() < downsample_probability:
        downsampled_size = np.multiply(
            size, rng.uniform(0.25, 0.8) * np.array([1.2, rng.uniform(0.65, 1)])
        )
        image = cv2.resize(
            image, downsampled_size.astype(int).tolist(), interpolation=cv2.INTER_AREA
        )
    if rng.random() < 0.35:
        noise = _sample_noise(image.shape[:2], rng)
        image = cv2.scaleAdd(noise, sample_log_uniform(rng, 0.3, 3.3) / 255, image)
    levels = (
        int(sample_log_uniform(rng, 24, 128))
        if rng.random() < (0.4 if is_downsampled else 0.05)
        else 255
    )
    pixels = cv2.convertScaleAbs(image.clip(0, 1), alpha=levels)
    if levels == 255 and rng.random() < jpeg_probability:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))]
        encoded = cv2.imencode(".jpg", pixels, quality)[1]
        pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return (
        cv2.resize(pixels * np.float32(1 / levels), size)
        if is_downsampled
        else pixels * np.float32(1 / levels)
    )


def _sample_noise(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return channel-correlated noise. Slicing a table is much cheaper than generating it."""
    table = _get_noise_table(*(-(-side // _NOISE_MARGIN) * _NOISE_MARGIN for side in shape))
    top, left = rng.integers(0, _NOISE_MARGIN, 2)
    return table[top : top + shape[0], left : left + shape[1]]


@lru_cache(16)
def _get_noise_table(height: int, width: int) -> Array:
    shape = (height + _NOISE_MARGIN, width + _NOISE_MARGIN, 4)
    noise = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    return noise[..., :1] + 0.7 * noise[..., 1:]


def _add_stray_light(image: Array, coarse_light: Array) -> Array:
    return image + (1 - image) * cv2.resize(coarse_light, image.shape[:2])
