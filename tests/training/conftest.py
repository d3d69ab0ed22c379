import os
from importlib.util import find_spec

import pytest

from didh_ros.io.image_writer import write_image
from tests.synthetic_images import add_fog, make_clear_image

_CAN_TRAIN = all(map(find_spec, ("torch", "pydantic", "tensorboard")))
if not (_CAN_TRAIN or os.environ.get("DIDH_NO_SKIPS")):
    collect_ignore_glob = ["test_*.py"]  # They need the [train] extra.


@pytest.fixture
def pairs(tmp_path):
    """A directory of four hazy and clear pairs, in NTIRE's layout."""
    for index in range(4):
        clear = make_clear_image(index, 96, 80)
        write_image(tmp_path / "pairs" / "hazy" / f"{index:02}_hazy.png", add_fog(clear))
        write_image(tmp_path / "pairs" / "GT" / f"{index:02}_GT.png", clear)
    return tmp_path / "pairs"


@pytest.fixture
def run_training(tmp_path, monkeypatch, capsys, caplog):
    """Runs `python -m training` in this process, in `tmp_path`, and returns its output."""
    from training.__main__ import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, settings=(), status=0):
        caplog.clear()
        overrides = [f"--set={setting}" for setting in settings]
        exit_status = main([*map(str, arguments), *overrides])
        output = caplog.text + "".join(capsys.readouterr()[::-1])
        assert exit_status == status, output
        return output

    return run_command


@pytest.fixture(scope="session")
def refined_run(tmp_path_factory):
    """A run of `open` that holds the format 2 model, with a refiner whose residual is not 0."""
    import torch

    from tests.training.fixtures import LEGACY_MODEL, create_trainer
    from training.checkpoint import save_checkpoint
    from training.lineage import Lineage
    from training.recipe import load_recipe

    settings = ["network.widths=[8,8,8,8]", "network.refiner_widths=[8,8,8,8]"]
    recipe = load_recipe("open", [*settings, "losses.detection=0"])
    trainer = create_trainer(recipe, LEGACY_MODEL)
    torch.nn.init.normal_(trainer.network.refiner.generator.head.weight, std=0.1)
    state = trainer.state_dict() | {"step": 7, "lineage": Lineage().model_dump(mode="json")}
    save_checkpoint(directory := tmp_path_factory.mktemp("refined_run"), recipe, state)
    return directory


@pytest.fixture(scope="session")
def refined_model(refined_run, tmp_path_factory):
    """`refined_run`, exported into a directory named `open`."""
    from training.export import export_model

    export_model(refined_run, directory := tmp_path_factory.mktemp("engines") / "open")
    return directory


@pytest.fixture
def shipped_open_model(refined_model, monkeypatch):
    """Makes `refined_model` the shipped model `open`."""
    from didh_ros.model import storage

    monkeypatch.setattr(storage, "ENGINES_DIRECTORY", refined_model.parent)
    monkeypatch.setattr(storage, "SHIPPED_MODELS", ("open",))
    return refined_model
