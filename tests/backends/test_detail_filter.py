"""The `balanced` preset's detail filter: what it does, and that its two forms agree."""

import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.backends.cpu.detail import filter_detail
from didh_ros.imaging.frames import convert_samples, get_full_scale
from didh_ros.model.contract import Resizing
from tests.synthetic_images import make_hazy_image


def test_it_removes_chroma_noise_and_raises_the_contrast_of_a_small_object():
    image = np.random.default_rng(0).normal(100, 4, (64, 64, 3))
    image[30:34, 30:34] -= 40
    image = image.round().astype(np.uint8)
    filtered = filter_detail(image, 1.0, bgr=False)
    chroma_before, chroma_after = (np.std(x[..., 0] - 1.0 * x[..., 2]) for x in (image, filtered))
    assert chroma_after < 0.5 * chroma_before
    assert filtered[31:33, 31:33].mean() < image[31:33, 31:33].mean() - 8
    assert filtered.mean() == pytest.approx(image.mean(), abs=0.2)


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (31, 200, 127)])
def test_a_flat_image_is_unchanged(colour):
    image = np.full((12, 20, 3), colour, np.uint8)
    np.testing.assert_array_equal(filter_detail(image, 1.0, bgr=False), image)


def test_a_lamp_does_not_clip_or_glow():
    image = np.full((40, 40, 3), 60, np.uint8)
    image[17:23, 17:23] = 253
    filtered = filter_detail(image, 1.0, bgr=False)
    assert filtered.max() < 254
    assert filtered[image == 60].mean() <= 60


@pytest.mark.parametrize("seed", range(36))
def test_the_cpu_form_matches_the_graph(seed):
    torch = pytest.importorskip("torch", reason="the graph is defined in PyTorch")
    from didh_ros.networks.stages.refinement import compute_residual
    from didh_ros.networks.stages.restore import resize_image

    rng = np.random.default_rng(seed)
    dtype, channels = (np.uint8, np.uint16, np.float32)[seed % 3], (1, 3)[seed % 2]
    height, width = rng.choice([1, 2, 4, 9, 30]), rng.choice([1, 3, 16, 640, 701, 1920])
    image = convert_samples(rng.integers(80, 256, (height, width, channels), np.uint8), dtype)
    weight, bgr, original = rng.choice([0.3, 1.0]), rng.random() < 0.5, image.copy()
    light = torch.from_numpy(image / get_full_scale(image.dtype)).permute(2, 0, 1)[None].float()
    small = resize_image(light, Resizing.from_image_to_refiner((int(width), int(height))))
    residual = compute_residual("balanced", None, light, small, None, torch.tensor(float(bgr)))
    expected = (light + weight * residual).clamp(0, 1)[0].permute(1, 2, 0)
    filtered = filter_detail(image, weight, bgr)
    assert filtered.dtype == dtype
    np.testing.assert_array_equal(image, original)
    # The uint8 form rounds after each of its steps.
    tolerance = 2.5 / 255 if dtype == np.uint8 else 0.1 / 255
    np.testing.assert_allclose(filtered / get_full_scale(image.dtype), expected, atol=tolerance)


@pytest.mark.parametrize("size", [(320, 240), (1280, 720)])
def test_balanced_is_fast_and_then_the_filter(size):
    frame = make_hazy_image(*size)
    fast, balanced = (Dehazer(backend="cpu", preset=name)(frame) for name in ("fast", "balanced"))
    assert not np.array_equal(balanced.image, fast.image)
    np.testing.assert_array_equal(balanced.image, filter_detail(fast.image, 1.0, bgr=False))
