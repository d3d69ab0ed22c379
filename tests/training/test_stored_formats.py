"""What releases 0.1.0 (format 1) and 0.4.1 (format 2) wrote must open in every later one."""

import shutil

import cv2
import numpy as np
import pytest
import torch

from didh_ros import Dehazer
from didh_ros.backends import selection
from didh_ros.evaluation.angles import to_mosaic
from didh_ros.imaging.sensors import SENSORS
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import read_rgb8
from didh_ros.model.storage import open_model
from didh_ros.networks.build import build_network
from didh_ros.networks.frame_path import FramePath
from tests.backends.frames import make_controls, make_frames, run_backend, run_pytorch
from tests.synthetic_images import (
    add_fog,
    compute_psnr,
    make_clear_image,
    make_hazy_image,
    simulate_polarizers,
)
from tests.training.fixtures import ASSETS, LEGACY_MODEL
from training import checkpoint
from training.lineage import read_provenance
from training.recipe import load_recipe
from training.weight_transfer import load_starting_weights

FORMAT_1, FORMAT_2 = ASSETS / "format_1", ASSETS / "format_2"


@pytest.mark.slow
@pytest.mark.parametrize("is_checkpoint", [False, True])
def test_a_polarization_model_gives_its_stored_output(run_training, tmp_path, is_checkpoint):
    """`dehazed.png` is the output of the format 1 graph, which holds the whole frame path."""
    if is_checkpoint:
        run_training("export", FORMAT_1 / checkpoint.FILE_NAME, "model")
    # Demosaicing belongs to the package and has become sharper, so the scene has no fine detail.
    scene = cv2.GaussianBlur(add_fog(make_clear_image()), (0, 0), 6) * 0.7
    mosaic = to_mosaic(np.rint(simulate_polarizers(scene, 0.2, 0.4)).astype(np.uint8))
    expected = read_rgb8(FORMAT_1 / "dehazed.png")
    dehazer = Dehazer("imx250myr", tmp_path / "model" if is_checkpoint else FORMAT_1, "cpu")
    assert compute_psnr(dehazer(mosaic).image, expected) > 45
    dehazer.strength = 0
    assert compute_psnr(dehazer(mosaic).image, expected) < 30


def test_rgb_models_give_their_stored_output_without_pytorch(python, tmp_path):
    write_image(tmp_path / "in.png", make_hazy_image(96, 64)[..., ::-1])
    directories = [FORMAT_1 / "maps", FORMAT_1 / "picture", LEGACY_MODEL]
    program = (
        "import sys, didh_ros.cli; sys.modules['torch'] = None\n"
        "for index, model in enumerate(sys.argv[1:]):\n"
        "    didh_ros.cli.main(['dehaze', 'in.png', f'{index}.png', '--model', model])"
    )
    python("-c", program, *directories)
    for index, directory in enumerate(directories):
        expected = read_rgb8(directory / "dehazed.png")
        assert compute_psnr(read_rgb8(tmp_path / f"{index}.png"), expected) > 50
        assert compute_psnr(make_hazy_image(96, 64), expected) < 35


@pytest.mark.parametrize(
    ("camera", "directory"),
    [("imx250myr", FORMAT_1), ("rgb", FORMAT_1 / "maps"), ("rgb", FORMAT_1 / "picture")],
)
def test_the_back_ends_agree_on_an_old_model(camera, directory):
    model, frame = open_model(directory, SENSORS[camera]), make_frames(camera)[0]
    controls = make_controls(camera, frame, bgr=True)
    actual, _ = run_backend(
        selection.open_backend("cpu", model, "fast", threads=0), frame, controls
    )
    expected, _ = run_pytorch(FramePath.from_model(model, torch.float32), frame, controls)
    assert compute_psnr(actual, expected) > 45


@pytest.mark.parametrize(("directory", "steps"), [(FORMAT_1, (28, 30)), (FORMAT_2, (2, 4))])
def test_a_run_resumes_with_its_stored_settings(run_training, tmp_path, pairs, directory, steps):
    write_image(tmp_path / "clear" / "scene.png", make_clear_image())
    (tmp_path / "run").mkdir()
    shutil.copy(directory / checkpoint.FILE_NAME, tmp_path / "run")
    first_step = checkpoint.load_checkpoint(tmp_path / "run")[1]["step"]
    run_training("train", "run", "--resume")
    recipe, state = checkpoint.load_checkpoint(tmp_path / "run")
    assert (first_step, state["step"]) == steps
    if directory == FORMAT_2:
        # It trains on real fog, for which it must not fall back on a shipped model.
        assert recipe.needs_target_model
        stored_weights = checkpoint.load_checkpoint(directory)[1]["network"]
        torch.testing.assert_close(state["target"], stored_weights)
        provenance = read_provenance(tmp_path / "run")
        assert (provenance.licence, provenance.steps) == ("unknown", 60 + 4)
        assert "Synthetic test images" in provenance.legacy_cards[0]


@pytest.mark.parametrize("source", [FORMAT_1, FORMAT_1 / checkpoint.FILE_NAME])
def test_starting_from_another_architecture_names_the_settings_that_fit(source):
    def load_weights(*settings):
        config = load_recipe("imx250myr", settings).network
        load_starting_weights(source, network := build_network(config), config)
        return network.state_dict()

    with pytest.raises(ValueError, match=r'network\.head="maps"') as error:
        load_weights()
    weights = load_weights(*str(error.value).split(" --set ")[1:])
    torch.testing.assert_close(weights, checkpoint.load_checkpoint(FORMAT_1)[1]["network"])
