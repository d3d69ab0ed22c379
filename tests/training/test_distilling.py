import pytest
import torch

from didh_ros.networks.build import build_network
from didh_ros.networks.stages import downsampling
from tests.training.fixtures import LEGACY_MODEL, TINY_NETWORK, create_fixed_batch, create_trainer
from training import checkpoint
from training.recipe import load_recipe
from training.request import TrainingRequest
from training.trainer import Trainer
from training.weight_transfer import load_starting_weights

CPU = torch.device("cpu")


def start_distillation(teacher_path):
    settings = ["optimiser.warmup_steps=0", "mixed_precision=false"]
    request = TrainingRequest("distil", settings, start_from=teacher_path)
    return create_trainer(request.build_recipe(), teacher_path)


def test_the_student_converges_and_keeps_the_teachers_gate_and_refiner(refined_run):
    trainer, batch = start_distillation(refined_run), create_fixed_batch()
    history = [trainer.train_on(batch)["imitation"] for _ in range(12)]
    assert 0 < history[-1] < 0.9 * history[0]
    student, teacher = trainer.network.eval(), trainer.objective.anchor.network
    kernel_sizes = [network.generator.decoder[3][0].kernel_size for network in (student, teacher)]
    assert kernel_sizes == [(1, 1), (3, 3)]
    cells = torch.full((1, 9, 64, 64), 0.6)
    torch.testing.assert_close(student(cells).hazy_logit, teacher(cells).hazy_logit)
    torch.testing.assert_close(
        student.refiner.state_dict(), teacher.refiner.state_dict(), rtol=0, atol=0
    )


def test_a_resumed_run_has_the_same_teacher(tmp_path):
    trainer, batch = start_distillation(LEGACY_MODEL), create_fixed_batch()
    trainer.train_on(batch)
    checkpoint.save_checkpoint(tmp_path, trainer.recipe, trainer.state_dict())
    recipe, state = checkpoint.load_checkpoint(tmp_path)
    (resumed := Trainer(recipe, CPU)).load_state_dict(state)
    assert resumed.train_on(batch) == trainer.train_on(batch)


def test_an_anchor_stored_without_its_config_uses_the_recipes():
    recipe = TrainingRequest(start_from=LEGACY_MODEL).build_recipe()
    state = create_trainer(recipe, LEGACY_MODEL).state_dict()
    del state["anchor_network"]
    (resumed := Trainer(recipe, CPU)).load_state_dict(state)
    torch.testing.assert_close(resumed.objective.anchor.network.state_dict(), state["anchor"])


def test_a_kept_part_must_exist():
    with pytest.raises(ValueError, match="no submodule named 'encoder'"):
        Trainer(load_recipe("distil", ["kept_parts=[encoder]"]), CPU)


def test_a_distilled_model_is_polished_as_it_is_and_widened_without_change(tmp_path):
    trainer = start_distillation(LEGACY_MODEL)
    checkpoint.save_checkpoint(tmp_path, trainer.recipe, trainer.state_dict())
    recipe = TrainingRequest("polish", has_data=True, start_from=tmp_path).build_recipe()
    assert (recipe.network, recipe.anchored) == (trainer.recipe.network, True)
    cells = downsampling.summarize_cells(create_fixed_batch()["hazy"].contiguous())
    for name in ("default", "imx250myr"):
        config = load_recipe(name, TINY_NETWORK).network
        load_starting_weights(tmp_path, network := build_network(config), config)
        widened = getattr(network, "single_image", network).eval()
        assert widened.generator.decoder[3][0].kernel_size == (3, 3)
        expected = trainer.network.eval()(cells)
        torch.testing.assert_close(widened(cells), expected, atol=1e-4, rtol=1e-4)


def test_a_pointwise_network_starts_from_the_sums_of_the_kernels(refined_run):
    settings = [*TINY_NETWORK, "network.pointwise=true", "network.refiner_widths=[]"]
    config = load_recipe("default", settings).network
    load_starting_weights(refined_run, narrowed := build_network(config), config)
    original = checkpoint.load_trained_network(refined_run)[0]
    actual, expected = (network.generator.encoder[0][0][0] for network in (narrowed, original))
    flat = torch.rand(1, 16, 1, 1).expand(1, 16, 3, 3)
    assert actual.kernel_size == (1, 1)
    torch.testing.assert_close(actual(flat)[..., 1, 1], expected(flat)[..., 1, 1])
