"""Training with a refiner, a highlight limit and a target model."""

import pytest
import torch

from didh_ros import Dehazer
from didh_ros.networks.stages.restore import apply_maps
from tests.synthetic_images import compute_psnr, make_clear_image, make_hazy_image
from tests.training.fixtures import (
    LEGACY_MODEL,
    QUICK_SETTINGS,
    TINY_REFINER,
    create_fixed_batch,
    create_trainer,
    to_tensor,
)
from training.checkpoint import load_trained_network
from training.data.samples import Samples
from training.inference import dehaze_batch
from training.losses.crops import upsample_window
from training.recipe import Source, load_recipe


def create_recipe(*settings, use="pairs"):
    overrides = [*QUICK_SETTINGS, *TINY_REFINER, "losses.detection=0", *settings]
    return load_recipe("default", overrides).merge_settings(sources=[Source(use=use)])


def test_a_window_is_restored_like_the_same_region_of_its_frame():
    torch.manual_seed(0)
    frame, gain, offset = torch.rand(1, 3, 90, 200) / 4, *torch.rand(2, 1, 3, 64, 64) / 2
    window = torch.tensor([[40 / 200, 10 / 90, 1, 60 / 90]])
    crop_gain, crop_offset = (upsample_window(maps, window, 50, 160) for maps in (gain, offset))
    expected = apply_maps(frame, gain, offset)[..., 10:60, 40:]
    actual = crop_gain * frame[..., 10:60, 40:] + crop_offset
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_the_refinement_loss_trains_the_refiner_and_not_the_maps(pairs):
    recipe = create_recipe("optimiser.rate=0.01", "batch=1")
    trainer, batch = create_trainer(recipe, LEGACY_MODEL), Samples(recipe, pairs).create_batch(0)
    trainer.objective(batch, 0, False)[0]["refinement"].backward()
    parameters = trainer.network.named_parameters()
    assert {name.split(".")[0] for name, weight in parameters if weight.grad is not None} == {
        "refiner"
    }
    trainer = create_trainer(recipe.merge_settings(kept_parts=["generator", "hazy"]), LEGACY_MODEL)
    history = [trainer.train_on(batch)["refinement"] for _ in range(8)]
    assert history[-1] < 0.97 * history[0]


def test_the_highlight_limit_caps_the_target_and_both_presets(refined_run):
    network, config = load_trained_network(refined_run)
    network.generator.head.bias.data[7:10] += 4  # Adds 1 to the offset.
    network.refiner.generator.head.bias.data[:12] += 10
    batch = create_fixed_batch()
    limit = 1 - config.highlight_slope * (1 - batch["hazy"])
    outputs = dehaze_batch(network, config, batch)
    assert (outputs["fast"] - limit).max() == pytest.approx(0, abs=1e-6)
    assert (outputs["accurate"] > outputs["fast"]).any()
    assert outputs["accurate"][batch["hazy"] < 0.95].max() < 254 / 255
    objective = create_trainer(create_recipe("losses.stride=1")).objective
    target = objective(batch | {"target": torch.ones_like(limit)}, 0, False)[2]
    torch.testing.assert_close(target, limit)


def test_both_presets_pass_a_clear_frame_unchanged(refined_run):
    network, config = load_trained_network(refined_run)
    network.hazy.bias.data.fill_(-1000)
    batch = create_fixed_batch()
    outputs = dehaze_batch(network, config, batch)
    torch.testing.assert_close(outputs, dict.fromkeys(["fast", "accurate"], batch["hazy"]))


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_validation_scores_the_deployed_image(refined_model, preset):
    network, config = load_trained_network(refined_model)
    dehazer = Dehazer(model=refined_model, backend="cpu", preset=preset)
    hazy = make_hazy_image(256, 256)
    for image in (hazy, hazy // 2, make_clear_image(0, 256, 256)):
        outputs = dehaze_batch(network, config, {"hazy": to_tensor(image)})
        scores = {
            name: compute_psnr(output[0].permute(1, 2, 0).numpy() * 255, dehazer(image).image)
            for name, output in outputs.items()
        }
        assert scores[preset] == max(scores.values()) > 48


def test_real_fog_never_gets_a_shipped_target_model_implicitly():
    with pytest.raises(ValueError, match="--set target_model=MODEL"):
        create_trainer(create_recipe(use="unpaired"))


@pytest.mark.parametrize("is_explicit", [False, True])
def test_the_target_on_real_fog_is_the_target_models_output(is_explicit):
    settings = ["losses.stride=1", "network.highlight_slope=0"]
    settings += [f"target_model={LEGACY_MODEL}"] * is_explicit
    recipe = create_recipe(*settings, use="unpaired")
    trainer = create_trainer(recipe, None if is_explicit else LEGACY_MODEL)
    batch = create_fixed_batch() | {"has_pseudo_target": torch.tensor([1.0, 0.0])}
    replaced, unchanged = trainer.objective(batch, 0, False)[2]
    expected = Dehazer(model=LEGACY_MODEL, backend="cpu")(make_hazy_image(256, 256)).image
    assert compute_psnr(replaced.permute(1, 2, 0).numpy() * 255, expected) > 40
    assert compute_psnr(make_hazy_image(256, 256), expected) < 30
    assert torch.equal(unchanged, batch["target"][1])


def test_real_fog_l2_is_the_squared_error_of_real_fog_alone():
    recipe = create_recipe("losses.real_fog_l2=1", "network.highlight_slope=0", use="unpaired")
    trainer = create_trainer(recipe, LEGACY_MODEL)
    trainer.network.eval()
    batch = create_fixed_batch() | {"has_pseudo_target": torch.tensor([1.0, 0.0])}
    batch["weight"] = torch.ones(2)

    def compute_loss():
        return trainer.objective(batch, 0, False)[0]["real_fog_l2"].item()

    baseline = compute_loss()
    trainer.network.generator.head.bias.data[7:10] += 0.8  # Adds 0.2 to the offset.
    assert baseline < 0.002
    assert compute_loss() == pytest.approx(0.2**2 / 2, rel=0.3)


def test_the_jitter_loss_makes_the_maps_less_sensitive():
    recipe = create_recipe("losses.jitter=1000", "refinement.batch=0", "optimiser.rate=0.0005")
    trainer, batch = create_trainer(recipe, LEGACY_MODEL), create_fixed_batch()
    history = [trainer.train_on(batch)["jitter"] for _ in range(12)]
    assert 0 < sum(history[-4:]) < 0.9 * sum(history[:4])


@pytest.mark.parametrize("frozen_share", [0, 1])
def test_the_jitter_loss_is_zero_without_a_perturbation(frozen_share, monkeypatch):
    monkeypatch.setattr("training.objective.perturb_frames", lambda images, phase: images)
    recipe = create_recipe("losses.jitter=1", "refinement.batch=0", f"frozen_share={frozen_share}")
    batch = {name: torch.cat([field] * 3) for name, field in create_fixed_batch().items()}
    assert create_trainer(recipe, LEGACY_MODEL).train_on(batch)["jitter"] < 1e-5
