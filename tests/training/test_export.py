"""Provenance, cards and `python -m training export`."""

import json
from dataclasses import asdict
from itertools import product

import pytest
import torch

from didh_ros.imaging.sensors import RGB, SENSORS
from didh_ros.model.provenance import Provenance, TrainingDetector, TrainingSet
from didh_ros.model.storage import open_model
from didh_ros.networks.build import build_network
from tests.training.fixtures import LEGACY_MODEL, QUICK_SETTINGS, TINY_NETWORK, TINY_REFINER
from training.checkpoint import load_trained_network, save_checkpoint
from training.lineage import create_lineage, read_provenance
from training.recipe import load_recipe
from training.weight_transfer import replace_rgb_branch


def write_run(directory, recipe, start_path=None):
    """Write a checkpoint that has a lineage, but no weights."""
    lineage = create_lineage(recipe, start_path).model_dump(mode="json")
    save_checkpoint(directory, recipe, {"step": 5, "lineage": lineage})
    return directory


def test_the_most_restrictive_licence_wins_with_its_terms():
    licences = ["commercial", "unknown", "non-commercial"]
    for (child_rank, child), (parent_rank, parent) in product(enumerate(licences), repeat=2):
        merged = Provenance(child, "child").merge_parent(Provenance(parent, "parent"))
        assert merged.licence == licences[max(child_rank, parent_rank)]
        expected_terms = ["parent", "child"] if parent_rank > child_rank else ["child", "parent"]
        assert [merged.terms, *merged.other_terms] == expected_terms


def test_provenance_survives_json_and_rejects_an_unknown_licence():
    provenance = Provenance(
        other_terms=("terms",),
        training_sets=(TrainingSet("a", "fog"),),
        detectors=(TrainingDetector("b.onnx"),),
    )
    assert Provenance(**json.loads(json.dumps(asdict(provenance)))) == provenance
    with pytest.raises(ValueError, match="not 'free'"):
        Provenance("free")


def test_the_open_card_states_each_licence_and_its_caveats(refined_model):
    provenance = open_model(refined_model, RGB).provenance
    assert (provenance.licence, provenance.steps) == ("commercial", 7)
    card = (refined_model / "README.md").read_text()
    for text in ("CC BY 2.0", "MIT", "Kuznetsova", "photographers' names", "only to validate"):
        assert text in card
    assert "neither legal advice nor a warranty" in card
    assert "non-commercial" not in card


def test_a_run_inherits_from_its_starting_model_and_its_target_model(tmp_path, refined_model):
    target_path = write_run(tmp_path / "target", load_recipe("target"), LEGACY_MODEL)
    settings = [f"target_model={target_path}", "detection.detector=../models/yolox.onnx"]
    recipe = load_recipe("open", [*settings, "sources=[{folder: /mnt/fog, use: unpaired}]"])
    provenance = read_provenance(write_run(tmp_path / "run", recipe, refined_model))
    assert (provenance.licence, provenance.steps) == ("non-commercial", 5 + 7)
    directories = {training_set.directory for training_set in provenance.training_sets}
    assert {"fog", "open/carla_streets", "clear/kitti"} < directories
    assert provenance.legacy_cards == ((LEGACY_MODEL / "README.md").read_text(),)
    assert "target_model: target\n" in provenance.recipe
    assert not any(path in repr(provenance) for path in (str(tmp_path), "../", "/mnt"))


def test_the_card_option_replaces_statements_but_not_the_recipe(tmp_path):
    sources = "sources=[{folder: open/open_images, use: fog}]"
    run_path = write_run(tmp_path / "run", load_recipe("target", ["batch=123", sources]))
    provenance = read_provenance(run_path, load_recipe("open"))
    assert provenance.licence == "commercial"
    assert "batch: 123" in provenance.recipe
    assert ["Kuznetsova" in entry.credit for entry in provenance.training_sets] == [True]
    with pytest.raises(ValueError, match=r"does not list .*clear/kitti"):
        read_provenance(write_run(tmp_path / "other", load_recipe("target")), load_recipe("open"))
    assert read_provenance(LEGACY_MODEL, load_recipe("open")).licence == "unknown"


def test_export_never_replaces_other_files_or_an_input(run_training, tmp_path, refined_model):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").touch()
    assert "contains a.txt" in run_training(
        "export", LEGACY_MODEL, "notes", "--overwrite", status=1
    )
    options = ["--rgb", refined_model, "--overwrite"]
    assert "destroy" in run_training("export", LEGACY_MODEL, refined_model, *options, status=1)
    assert "`fused`" in run_training("export", LEGACY_MODEL, "model", *options, status=1)
    assert "is not a run" in run_training("export", "missing", "model", status=1)


def test_overwriting_with_an_old_model_removes_the_refiner(run_training, tmp_path, refined_model):
    (tmp_path / "model").mkdir()
    for path in refined_model.iterdir():
        (tmp_path / "model" / path.name).write_bytes(path.read_bytes())
    run_training("export", LEGACY_MODEL, "model", "--overwrite")
    assert not (tmp_path / "model" / "refiner.onnx").exists()
    card = (tmp_path / "model" / "README.md").read_text()
    assert "> A test fixture, for non-commercial use only." in card


@pytest.mark.slow
@pytest.mark.usefixtures("pairs")
def test_a_polarization_model_takes_an_rgb_model_with_its_refiner(
    run_training, tmp_path, refined_model
):
    command = ["train", "run", "--config", "imx250myr", "--clear", "pairs/GT"]
    settings = [*QUICK_SETTINGS, *TINY_NETWORK, "steps=1"]
    assert "--start-from" in run_training(*command, settings=settings, status=1)
    assert ", accurate " in run_training(*command, "--start-from", refined_model, settings=settings)
    rgb_network, rgb_config = load_trained_network(refined_model)
    trained = load_trained_network(tmp_path / "run")[0]
    torch.testing.assert_close(trained.single_image.state_dict(), rgb_network.state_dict())

    run_training("export", "run", "old", "--rgb", LEGACY_MODEL)
    assert not open_model(tmp_path / "old", SENSORS["imx250myr"]).has_refiner
    run_training("export", "old", "new", "--rgb", refined_model, "--card", "imx250myr")
    model = open_model(tmp_path / "new", SENSORS["imx250myr"])
    assert (model.has_refiner, model.highlight_slope) == (True, rgb_config.highlight_slope)
    assert model.provenance.licence == "non-commercial"
    exported = load_trained_network(tmp_path / "new")[0]
    torch.testing.assert_close(exported.state_dict(), trained.state_dict(), rtol=0, atol=0)
    card = (tmp_path / "new" / "README.md").read_text()
    assert all(text in card for text in ("A test fixture", "CC BY 2.0", "camera: imx250myr"))
    assert str(tmp_path) not in card


def test_an_rgb_model_of_another_architecture_is_refused(refined_run):
    config = load_recipe("imx250myr", [*TINY_REFINER, "network.saca=false"]).network
    with pytest.raises(ValueError, match=r"network\.saca is True, but .* expects False"):
        replace_rgb_branch(build_network(config), config, refined_run)
