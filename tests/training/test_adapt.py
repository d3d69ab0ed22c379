import hashlib

import numpy as np
import pytest

from didh_ros.evaluation.sources import Clip, ClipFrame
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import RGB
from didh_ros.io.image_writer import write_image
from didh_ros.model.storage import open_model
from tests.synthetic_images import add_fog, make_clear_image
from tests.tiny_detector import make_street, write_detector, write_foggy_streets
from tests.training.fixtures import LEGACY_MODEL, QUICK_SETTINGS
from training.adapt import frames, scoring


@pytest.fixture(scope="module")
def adapt_command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    detector = write_detector(directory / "tiny.onnx", darker_than=15)
    fog = write_foggy_streets(directory / "streets", 10)
    (fog / "images" / "broken.png").write_text("not an image")
    for seed in range(10):
        write_image(directory / "clear" / f"{seed}.png", make_clear_image(seed, 96, 64))
    return ["adapt", "run", "--fog", fog, "--clear", directory / "clear", "--detector", detector]


@pytest.mark.slow
@pytest.mark.usefixtures("shipped_open_model")
def test_adapting_the_open_model_adds_no_non_commercial_terms(
    run_training, adapt_command, tmp_path, monkeypatch
):
    monkeypatch.setattr(scoring, "select_best_model", lambda rows: rows[-1])
    command, settings = [*adapt_command, "--start-from", "open"], [*QUICK_SETTINGS, "steps=1"]
    output = run_training(*command, settings=settings)
    assert all(text in output for text in ("broken.png", "accurate preset", "given boxes", "CLAHE"))

    model = open_model(tmp_path / "run" / "model", RGB)
    assert model.has_refiner
    assert (model.provenance.licence, model.provenance.steps) == ("commercial", 7 + 1)
    card = (model.directory / "README.md").read_text()
    digest = hashlib.sha256(adapt_command[-1].read_bytes()).hexdigest()
    assert all(text in card for text in (digest, "CC BY 2.0", "photographers", "scores highest"))
    assert not any(text in card for text in ("non-commercial", str(tmp_path.parent)))

    assert run_training(*command, settings=settings).splitlines()[-2:] == output.splitlines()[-2:]
    output = run_training(*command, "--teacher", "other.onnx", status=1)
    assert "other recordings or options" in output


@pytest.mark.slow
def test_a_run_that_learns_nothing_keeps_the_starting_model(run_training, adapt_command, tmp_path):
    settings = [*QUICK_SETTINGS, "steps=1", "optimiser.rate=1e-12"]
    output = run_training(*adapt_command, "--start-from", LEGACY_MODEL, settings=settings)
    assert "No better:" in output
    kept, candidate = (
        open_model(tmp_path / "run" / name, RGB) for name in ("model", "candidates/1")
    )
    assert kept.digests == open_model(LEGACY_MODEL, RGB).digests
    assert (candidate.has_refiner, candidate.provenance.licence) == (False, "unknown")
    assert "for non-commercial use only" in (candidate.directory / "README.md").read_text()


def create_row(method, ap, changed_count=0, low=1.0):
    gain = {"gain": ap - 30, "low": low, "high": 9.0}
    return {"method": method, "ap": ap, "clear_frames_changed": changed_count, **gain}


def create_rows(candidates, raw_ap=25, clahe_ap=28):
    baselines = [create_row(scoring.RAW, raw_ap), create_row(scoring.CLAHE, clahe_ap)]
    return [*candidates, *baselines, create_row(scoring.START, 30, changed_count=1)]


@pytest.mark.parametrize(
    ("candidates", "expected_method", "expected_prefix"),
    [
        ([create_row("step 1", 32), create_row("step 2", 31)], "step 1", "Better:"),
        ([create_row("step 1", 35, 2), create_row("step 2", 31)], "step 2", "Better:"),
        ([create_row("step 1", 31, low=-1.0)], "step 1", "No better than chance"),
        ([create_row("step 1", 30)], scoring.START, "No better:"),
    ],
)
def test_the_best_model_is_kept_unless_it_changes_more_clear_frames(
    candidates, expected_method, expected_prefix
):
    rows = create_rows(candidates, raw_ap=40, clahe_ap=41)
    assert scoring.select_best_model(rows)["method"] == expected_method
    assert scoring.format_summary(rows).startswith(expected_prefix)


@pytest.mark.parametrize(
    ("raw_ap", "clahe_ap", "expected"),
    [
        (25, 28, "gains +7.0 AP and CLAHE +3.0: the kept model scores highest."),
        (25, 34, "gains +7.0 AP and CLAHE +9.0: CLAHE scores highest."),
        (35, 34, "gains -3.0 AP and CLAHE -1.0: no dehazing scores highest."),
    ],
)
def test_the_summary_compares_with_both_baselines(raw_ap, clahe_ap, expected):
    rows = create_rows([create_row("step 1", 32)], raw_ap, clahe_ap)
    assert scoring.format_summary(rows).endswith(expected)


def test_a_long_recording_is_subsampled_evenly_and_repeats_count_once(monkeypatch):
    monkeypatch.setattr(frames, "_MAX_FRAMES", 10)
    views = [make_clear_image(seed, 64, 48) for seed in range(40)]
    images = [views[0]] * 200 + views[1:]
    clip = Clip("clip", lambda: (ClipFrame("frame", Frame(image, bgr=False)) for image in images))
    (selected,) = frames.select_frames([clip])
    np.testing.assert_array_equal([frame.image for frame in selected], views[::4])


def test_clear_frames_of_a_foggy_recording_are_dropped(dehazer):
    images = [
        make_clear_image(0),
        add_fog(make_clear_image(1)),
        make_clear_image(2),
        add_fog(make_street(3)[0], 0.8),
    ]
    selected = [frames.SelectedFrame(image, None) for image in images]
    foggy = frames.filter_foggy_frames(selected, dehazer)
    assert list(map(id, foggy)) == [id(selected[1]), id(selected[3])]


@pytest.mark.parametrize("count", [10, 37, 500])
def test_no_training_frame_is_adjacent_to_a_held_out_one(count):
    training, held_out = frames.split_frames([list(range(count))]).values()
    assert np.abs(np.subtract.outer(training, held_out)).min() == 2
    assert len(held_out) == pytest.approx(count / 5, abs=1)
