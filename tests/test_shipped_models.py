"""What the shipped RGB weights must do with each preset, on inputs that have gone wrong before."""

from itertools import product

import cv2
import numpy as np
import pytest

from didh_ros import Dehazer, ModelError
from didh_ros.evaluation import quality
from tests.synthetic_images import (
    add_fog,
    compute_psnr,
    make_clear_image,
    make_hazy_image,
)


@pytest.fixture(
    scope="module", params=product(["rgb", "open"], ["fast", "balanced", "accurate"]), ids="-".join
)
def dehazer(request):
    return Dehazer(model=request.param[0], backend="cpu", preset=request.param[1])


def add_mud(image, seed):
    """Cover half of the lens with a soft, opaque brown blob."""
    height, width = image.shape[:2]
    field = cv2.resize(np.random.default_rng(seed).normal(size=(4, 4)), (width, height))
    opacity = cv2.GaussianBlur((field > np.median(field)).astype(np.float32), (0, 0), width / 40)
    return np.rint(image + (np.array([70, 52, 35]) - image) * opacity[..., None]).astype(np.uint8)


def make_night_fog_with_lamps():
    """Return (a dim, foggy frame with two lamps side by side, the mask of their glow)."""
    image = add_fog(make_clear_image(width=640, height=360), 1.2) * 0.3
    rows, columns = np.mgrid[:360, :640]
    glow = sum(1.5 / (1 + ((rows - 200) ** 2 + (columns - x) ** 2) / 150) for x in (300, 345))
    image = image + (255 - image) * np.minimum(glow, 1)[..., None] * (1, 0.95, 0.85)
    return np.rint(image).astype(np.uint8), (glow > 0.25) & (glow < 0.8)


def test_clear_and_blank_frames_are_unchanged(dehazer):
    for frame in (make_clear_image(), np.full((90, 120, 3), 200, np.uint8)):
        assert np.array_equal(dehazer(frame).image, frame)


@pytest.mark.parametrize("seed", range(12))
def test_vignetted_wall_is_unchanged(dehazer, seed):
    rng = np.random.default_rng(seed)
    down, across = np.mgrid[-1:1:240j, -1:1:320j]
    shading = 1 - rng.uniform(0.1, 0.5) * (across**2 + down**2) / 2
    paint = rng.uniform(60, 230) * np.exp(rng.normal(0, 0.04, 3))
    wall = shading[..., None] * paint + rng.normal(0, rng.uniform(0, 3), (240, 320, 3))
    wall = wall.clip(0, 255).astype(np.uint8)
    assert compute_psnr(dehazer(wall).image, wall) > 35


@pytest.mark.parametrize("airlight", [(215, 215, 215), (150, 155, 165), (250, 250, 250)])
def test_the_haze_level_rises_into_a_whiteout(dehazer, airlight):
    transmissions = [1, 0.8, 0.6, 0.4, 0.2, 0.1, 0.05, 0.02, 0.01, 0]
    frames = [make_hazy_image() * t + np.multiply(airlight, 1 - t) for t in transmissions]
    levels = [dehazer(np.rint(frame).astype(np.uint8)).haze for frame in frames]
    assert (np.maximum.accumulate(levels) - levels).max() <= 0.05
    assert levels[-1] >= 0.9


def test_a_flat_sky_gets_no_grid(dehazer):
    frame = add_fog(make_clear_image(width=640, height=360))
    frame[:100] = 60
    frame[:100, :8] = 90  # so that the sky is not a letterbox bar
    sky = dehazer(frame).image[20:60, 100:500].astype(int)
    assert np.abs(np.diff(sky, axis=1)).mean() < 0.3


def test_lamps_stay_distinct_and_their_glow_does_not_grow(dehazer):
    frame, is_glow = make_night_fog_with_lamps()
    image = dehazer(frame).image
    assert image[is_glow].mean() <= frame[is_glow].mean() * 1.02
    contrast_before, contrast_after = (
        int(x[200, 300, 1]) - int(x[200, 322, 1]) for x in (frame, image)
    )
    assert contrast_after >= 0.8 * contrast_before


@pytest.mark.parametrize("seed", range(4))
def test_clipping_barely_grows(dehazer, seed):
    rng = np.random.default_rng(seed)
    frame = np.minimum(add_fog(make_clear_image(seed % 3), 0.8) * rng.uniform(1, 1.3), 255)
    frame[rng.random(frame.shape[:2]) < 0.01] = 245
    frame = frame.astype(np.uint8)
    before, after = ((x.max(2) >= 254).mean() for x in (frame, dehazer(frame).image))
    assert after <= 1.25 * before + 0.002


@pytest.mark.parametrize("seed", range(3))
def test_mud_raises_the_haze_level(dehazer, seed):
    assert dehazer(add_mud(make_clear_image(), seed)).visibility != "clear"
    foggy = add_fog(make_clear_image())
    assert dehazer(add_mud(foggy, seed)).haze >= dehazer(foggy).haze


def test_underexposed_limited_range_frame_is_clear(dehazer):
    frame = np.rint(make_clear_image() * (0.5 * 219 / 255) + 16).astype(np.uint8)
    assert dehazer(frame).visibility == "clear"


def test_flicker_is_damped(dehazer):
    rng, wide = np.random.default_rng(0), make_hazy_image(480, 180)
    frames = [wide[:, i : i + 320] + rng.normal(0, 2, (180, 320, 3)) for i in range(20)]
    frames = [frame.clip(0, 255).astype(np.uint8) for frame in frames]
    images = [dehazer(frame, 50 + index / 30).image for index, frame in enumerate(frames)]
    changes = list(map(quality.compute_low_frequency_change, images, frames))
    assert quality.compute_flicker(changes) < 0.2


@pytest.mark.parametrize("preset", ["balanced", "accurate"])
def test_every_depth_is_refined_and_scales_with_strength(preset):
    frame = make_hazy_image()
    fast, dehazer = (Dehazer(backend="cpu", preset=name) for name in ("fast", preset))
    refined = dehazer(frame).image
    assert 25 < compute_psnr(refined, fast(frame).image) < 55
    assert compute_psnr(dehazer(frame, deep=True).image / 257, refined) > 45
    assert compute_psnr(dehazer(frame / np.float32(255)).image * 255, refined) > 45
    dehazer.strength = 0
    assert np.array_equal(dehazer(frame).image, frame)


@pytest.mark.parametrize("preset", ["balanced", "accurate"])
def test_a_linear_image_is_not_refined(preset):
    with pytest.raises(ValueError, match="linear must be false"):
        Dehazer("imx250mzr", backend="cpu", preset=preset, linear=True)


@pytest.mark.parametrize("head", ["maps", "picture"])
def test_a_model_without_a_refiner_has_the_other_presets(head, request):
    old_model = request.path.parent / "assets" / "format_1" / head
    assert Dehazer(model=old_model, backend="cpu").preset == "fast"
    frame = make_hazy_image()
    fast, balanced = (
        Dehazer(model=old_model, backend="cpu", preset=name)(frame) for name in ("fast", "balanced")
    )
    assert not np.array_equal(balanced.image, fast.image)
    with pytest.raises(ModelError, match="no refinement network"):
        Dehazer(model=old_model, backend="cpu", preset="accurate")


def test_polarization_does_not_read_thick_haze_as_thin():
    """Airlight that is polarized like the scene is invisible to the physics."""
    scene = (make_clear_image(width=320, height=240)[..., 1] / 255) ** 2.2
    mosaic = (0.45 * scene + 0.55 * 0.9) * 200 * np.tile([[0.88, 1], [1, 1.12]], (120, 160))
    assert Dehazer("imx250mzr", backend="cpu")(np.rint(mosaic).astype(np.uint8)).haze > 0.45
