import cv2
import numpy as np
import pytest
import torch

from didh_ros.evaluation import quality
from tests.synthetic_images import add_fog, make_clear_image
from tests.training.fixtures import to_tensor
from training.losses import discriminators, features, terms


@pytest.mark.parametrize(
    "compute_loss",
    [
        terms.compute_rmse,
        terms.compute_ssim_loss,
        terms.compute_ripple_loss,
        terms.compute_detail_loss,
        terms.compute_colour_loss,
        features.build_vgg_loss(),
    ],
)
def test_losses_grow_with_the_error(compute_loss):
    torch.manual_seed(0)
    target, noise = torch.rand(1, 3, 16, 16), torch.randn(1, 3, 16, 16)
    exact, small, large = (
        compute_loss(target + scale * noise, target).item() for scale in (0, 0.05, 0.2)
    )
    assert abs(exact) < min(2e-3, small)
    assert small < large


def test_the_colour_loss_measures_a_cast_and_ignores_brightness():
    target, cast = torch.full((1, 3, 4, 4), 0.5), torch.tensor([0.3, 0, 0]).view(1, 3, 1, 1)
    assert terms.compute_colour_loss(target + cast, target) == pytest.approx(0.4 / 3)
    assert terms.compute_colour_loss(target + 0.3, target) == pytest.approx(0, abs=1e-6)


def test_untiled_ssim_matches_the_metric():
    clear = make_clear_image(0, 64, 48)
    loss = terms.compute_ssim_loss(to_tensor(clear), to_tensor(add_fog(clear)), tiled=False)
    assert 1 - loss.item() == pytest.approx(quality.compute_ssim(clear, add_fog(clear)), abs=1e-3)


def test_false_alarm_weights_clear_frames():
    false_positive = terms.compute_hazy_loss(torch.tensor([2.0]), torch.zeros(1), false_alarm=3)
    false_negative = terms.compute_hazy_loss(torch.tensor([-2.0]), torch.ones(1), false_alarm=3)
    assert false_negative.item() == pytest.approx(np.log1p(np.exp(2)))
    assert false_positive.item() == pytest.approx(3 * false_negative.item())


def test_the_glow_loss_penalizes_only_light_added_near_a_lamp():
    hazy = torch.full((1, 3, 64, 64), 0.2)
    hazy[..., 26:38, 26:38], hazy[..., 30:34, 30:34] = 0.6, 1

    def compute_loss(change, region):
        restored = hazy.clone()
        restored[..., region, region] += change
        return terms.compute_glow_loss(restored, hazy, torch.ones(1)).item()

    assert compute_loss(0.2, slice(26, 38)) > 0.02
    assert compute_loss(-0.2, slice(26, 38)) == compute_loss(0.2, slice(0, 12)) == 0


def test_the_residual_loss_ranks_cast_above_brightness_above_detail():
    brightness = torch.full((1, 3, 16, 16), 0.1)
    cast = brightness * torch.tensor([1, -1, 1]).view(1, 3, 1, 1)
    detail = brightness * torch.tensor([1, -1]).repeat(8)
    losses = [terms.compute_residual_loss(residual) for residual in (cast, brightness, detail)]
    assert losses[0] > 2 * losses[1] > 4 * losses[2] > 0


def test_the_frequency_priors_match_opencv():
    pixels = make_clear_image(0, 64, 48)
    image, tensor = pixels.astype(np.float32) / 255, to_tensor(pixels)
    low = discriminators.extract_low_frequencies(tensor)[0].permute(1, 2, 0)
    np.testing.assert_allclose(low, cv2.GaussianBlur(image, (7, 7), 0), atol=1e-5)
    edges = cv2.Laplacian(image, -1)
    high = discriminators.extract_high_frequencies(tensor)[0].permute(1, 2, 0)
    np.testing.assert_allclose(high, 0.5 + 0.5 * edges / np.abs(edges).max(), atol=1e-3)
