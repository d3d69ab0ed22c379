import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from didh_ros import Dehazer
from didh_ros.io.image_writer import write_image
from didh_ros.networks.build import build_network
from didh_ros.networks.export import write_model
from tests.synthetic_images import compute_psnr, make_clear_image, make_hazy_image, make_hazy_mosaic
from tests.training.fixtures import (
    LEGACY_MODEL,
    QUICK_SETTINGS,
    TINY_NETWORK,
    TINY_REFINER,
    create_fixed_batch,
    create_trainer,
    to_tensor,
)
from training import ablation, checkpoint, dolp_sweep
from training.data.samples import Samples
from training.inference import dehaze_batch
from training.losses import features
from training.recipe import Source, load_recipe
from training.trainer import Trainer

OWN_DATA = ["--pairs", "pairs", "--clear", "pairs/GT"]


def create_recipe(*settings):
    return load_recipe(
        "default", [*QUICK_SETTINGS, *TINY_REFINER, "losses.detection=0", *settings]
    ).merge_settings(sources=[Source(use="pairs")])


@pytest.mark.usefixtures("pairs")
def test_an_interrupted_run_resumes_exactly(run_training, tmp_path, monkeypatch):
    settings = [*QUICK_SETTINGS, *TINY_REFINER, "steps=4", "save_every=2", "frozen_share=0.3"]
    settings.append("losses.adversarial.high=0.01")
    output = run_training("train", "complete", *OWN_DATA, settings=settings)
    assert all(text in output for text in ("validation PSNR", ": fast ", ", accurate "))
    assert list((tmp_path / "complete").glob("events.out.tfevents.*"))

    def train_until_step_3(trainer, batch, train_on=Trainer.train_on):
        if trainer.step == 3:
            raise KeyboardInterrupt
        return train_on(trainer, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_on", train_until_step_3)
        run_training("train", "resumed", *OWN_DATA, settings=settings, status=130)
    assert checkpoint.load_checkpoint(tmp_path / "resumed")[1]["step"] == 2
    run_training("train", "resumed", *OWN_DATA, settings=settings)
    expected, actual = (
        checkpoint.load_checkpoint(tmp_path / name)[1] for name in ("complete", "resumed")
    )
    for key in ("network", "discriminators"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
    output = run_training("train", "complete", *OWN_DATA, settings=[*settings, "batch=3"], status=1)
    assert "different settings (batch" in output


@pytest.mark.slow
def test_the_scores_of_evaluate_reach_the_card(
    run_training, tmp_path, pairs, refined_run, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), ":")
    run_training("evaluate", refined_run, pairs)
    rows = json.loads((tmp_path / "didh_report.json").read_text())["quality"]
    psnr = {row["method"]: row["psnr"] for row in rows}
    assert psnr["didh"] > psnr["input"] + 1
    run_training("export", refined_run, "model", "--scores", "didh_report.json")
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"{psnr['didh']:.2f}" in card
    assert str(tmp_path.parent) not in card


@pytest.mark.usefixtures("pairs")
def test_two_processes_average_their_gradients_with_an_unused_refiner(
    python, tmp_path, refined_run
):
    """Unused parameters fail only in step 2. Low rates and weights avoid updates and clipping."""
    torchrun = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", 2]
    settings = [*QUICK_SETTINGS, "steps=2", "optimiser.rate=1e-12", "validation_share=0"]
    settings += [
        f"losses.{name}=1e-4" for name in ("l1", "transmission", "hazy", "adversarial.low")
    ]
    settings += ["losses={rmse: 0, ripple: 0, colour: 0, glow: 0}", "discriminator_width=4"]
    settings.append("optimiser.discriminator_rate=1e-12")
    options = [*OWN_DATA, "--start-from", refined_run, *(f"--set={text}" for text in settings)]
    python(*torchrun, "-m", "training", "train", "run", *options)
    recipe, state = checkpoint.load_checkpoint(tmp_path / "run")
    samples, states = Samples(recipe, tmp_path), [state]
    for rank in (0, 1):
        trainer = create_trainer(recipe, refined_run)
        for batch_index in (rank, rank + 2):
            trainer.train_on(samples.create_batch(batch_index))
        states.append(trainer.state_dict())
    averaged, first, second = (
        torch.cat([entry["exp_avg"].flatten() for entry in run["optimisers"][0]["state"].values()])
        for run in states
    )
    assert (averaged - (first + second) / 2).norm() < 0.01 * (averaged - first).norm()


def test_the_learning_rate_warms_up_holds_and_decays():
    schedule = "optimiser={rate: 0.006, warmup_steps: 2, decay_share: 0.5}"
    trainer = create_trainer(create_recipe("steps=6", schedule, "refinement.rate_factor=2"))
    batch, rates = create_fixed_batch(), []
    for _ in range(6):
        trainer.train_on(batch)
        optimisers = trainer.state_dict()["optimisers"]
        rates.append([group["lr"] for state in optimisers for group in state["param_groups"]])
    # AdamW and Muon each have a group for the maps and one for the refiner.
    expected = np.outer([0.002, 0.004, 0.006, 0.006, 0.004, 0.002], [1, 2, 1, 2])
    np.testing.assert_allclose(rates, expected)


def test_the_total_is_the_weighted_sum_of_positive_losses():
    recipe, batch = create_recipe(), create_fixed_batch()
    losses = create_trainer(recipe).train_on(batch | {"target": batch["hazy"].flip(1)})
    total = losses.pop("total")
    assert min(losses[name] for name in ("l1", "rmse", "ripple", "colour", "hazy")) > 0
    weighted = [getattr(recipe.losses, name) * value for name, value in losses.items()]
    assert total == pytest.approx(sum(weighted), rel=1e-5)


def test_batch_statistics_freeze_while_the_weights_keep_training():
    trainer = create_trainer(create_recipe("steps=4", "frozen_share=0.5"))
    convolution, normalization, _ = trainer.network.generator.encoder[0][0]
    batch, history = create_fixed_batch(), []
    for _ in range(4):
        trainer.train_on(batch)
        history.append([normalization.running_mean.clone(), convolution.weight.clone()])
    has_changed = [
        [not torch.equal(*values) for values in zip(before, after, strict=True)]
        for before, after in pairwise(history)
    ]
    assert has_changed == [[True, True], [False, True], [False, True]]


@pytest.mark.usefixtures("pairs", "shipped_open_model")
def test_fine_tuning_without_a_detector_preserves_the_output_on_real_fog(
    run_training, tmp_path, refined_run
):
    settings = [*QUICK_SETTINGS, "steps=8", "optimiser.rate=0.0005", "validation_share=0"]
    run_training("train", "run", "--start-from", "open", "--clear", "pairs/GT", settings=settings)
    before, after = map(checkpoint.load_trained_network, (refined_run, tmp_path / "run"))
    torch.testing.assert_close(
        after[0].refiner.state_dict(), before[0].refiner.state_dict(), rtol=0, atol=0
    )
    batch = {"hazy": to_tensor(make_hazy_image(256, 256))}
    expected, actual = (dehaze_batch(*model, batch)["accurate"] * 255 for model in (before, after))
    assert 30 < compute_psnr(actual.numpy(), expected.numpy()) < 70


def test_a_checkpoint_never_runs_pickled_code(tmp_path):
    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    torch.save({"format": 1, "recipe": CreatesFileWhenUnpickled()}, tmp_path / checkpoint.FILE_NAME)
    with pytest.raises(ValueError, match="not a didh_ros checkpoint"):
        checkpoint.load_checkpoint(tmp_path)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("config", "use", "loss_name"),
    [
        ("paper", "pairs", "l1"),
        ("polar_paper", "rehaze", "physics"),
        ("imx250mzr", "fog", "physics"),
    ],
)
def test_the_other_heads_train(pairs, monkeypatch, config, use, loss_name):
    monkeypatch.setattr(features, "load_perceptual_loss", features.build_vgg_loss)
    settings = [*QUICK_SETTINGS, *TINY_NETWORK, "optimiser.rate=0.002", "batch=1"]
    recipe = load_recipe(config, settings + ["patch=64"] * ("paper" in config))
    recipe = recipe.merge_settings(sources=[Source(use=use)])
    trainer = create_trainer(recipe, None if "paper" in config else LEGACY_MODEL)
    batch = Samples(recipe, pairs).create_batch(0)
    history = [trainer.train_on(batch) for _ in range(5)]
    assert history[-1][loss_name] < history[0][loss_name]
    if config == "paper":
        expected = {"ssim", "perceptual", "adversarial_low", "adversarial_high", "discriminators"}
        assert expected < history[0].keys()


@pytest.mark.slow
def test_the_papers_head_exports_the_image_that_it_generates(tmp_path):
    config = load_recipe("paper", TINY_NETWORK).network
    torch.manual_seed(0)
    network, frame = build_network(config), make_hazy_image(75, 41)
    torch.nn.init.normal_(network.generator.head.weight, std=3)
    network.generator.head.bias.data += torch.tensor([0.5, 0.5, -9])  # Blue must reach 0.
    write_model(network.eval(), config, tmp_path)
    expected = dehaze_batch(network, config, {"hazy": to_tensor(frame)})["fast"]
    expected = expected[0].permute(1, 2, 0).numpy() * 255
    dehazer = Dehazer(model=tmp_path, backend="cpu")
    assert compute_psnr(dehazer(frame).image, expected) > 45
    assert compute_psnr(frame, expected) < 15
    dehazer.strength = 0
    assert np.array_equal(dehazer(frame).image, frame)
    resized = Dehazer(model=tmp_path, backend="cpu", output_width=50)(frame).image
    assert not resized[..., 2].any()


@pytest.mark.slow
def test_the_polarization_papers_head_exports_and_dehazes(tmp_path):
    """Untrained, it already applies equation 7 with default parameters."""
    config = load_recipe("polar_paper", TINY_NETWORK).network
    torch.manual_seed(0)
    write_model(build_network(config).eval(), config, tmp_path)
    mosaic = make_hazy_mosaic(colour=True, width=88, height=60)[0]
    dehazer = Dehazer(config.camera, tmp_path, "cpu")
    dehazed = dehazer(mosaic).image
    dehazer.strength = 0
    hazy = dehazer(mosaic).image
    assert dehazed.shape == (60, 88, 3)
    assert dehazed.std() > 1.2 * hazy.std()
    assert np.corrcoef(dehazed.ravel(), hazy.ravel())[0, 1] > 0.8


@pytest.mark.slow
def test_an_ablation_scores_both_presets(run_training, tmp_path, pairs, refined_run, monkeypatch):
    overrides = ablation.VARIANTS["with all three"]
    monkeypatch.setattr(ablation, "VARIANTS", {"with all three": overrides})
    options = ["--data", ".", "--start-from", refined_run, "--steps", 1, "--report-on", pairs]
    settings = [*QUICK_SETTINGS, "sources=[{folder: pairs, use: pairs}]"]
    output = run_training("ablate", "ablation", *options, settings=settings)
    scores = json.loads((tmp_path / "ablation/with_all_three/preset_scores.json").read_text())
    assert scores["fast"].keys() == scores["accurate"].keys() == {"validation", "pairs psnr"}
    assert scores["fast"]["validation"] != scores["accurate"]["validation"]
    assert f"{scores['accurate']['pairs psnr']:.2f}" in output


@pytest.mark.slow
def test_the_sweep_shows_the_benefit_of_polarization(tmp_path, monkeypatch):
    monkeypatch.setattr(dolp_sweep, "DOLPS", (0.0, 0.3))
    classes = np.repeat(np.uint8([0, 1, 3]), 80)[:, None].repeat(320, 1)
    for seed in range(2):
        write_image(tmp_path / "images" / f"{seed}.png", make_clear_image(seed))
        write_image(tmp_path / "classes" / f"{seed}.png", classes)
    unpolarized, polarized = dolp_sweep.run_dolp_sweep(tmp_path, "")
    assert polarized["input"] == pytest.approx(unpolarized["input"], abs=0.2)
    assert unpolarized["didh"] == pytest.approx(unpolarized["RGB model"], abs=1.5)
    assert polarized["didh"] > polarized["RGB model"] + 2
