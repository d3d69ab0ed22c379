import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.backends.cpu.runtime import Request
from tests.synthetic_images import (
    add_fog,
    compute_psnr,
    make_clear_image,
    make_hazy_image,
    make_hazy_mosaic,
)


@pytest.fixture
def inference_calls(monkeypatch):
    """One entry for each run of the network, which alone is given values."""
    runs, run = [], Request.run
    monkeypatch.setattr(Request, "run", lambda *a: [runs.extend(a[1:2]), run(*a)])
    return runs


def add_noise(image, index):
    noise = np.random.default_rng(index).integers(0, 2, image.shape)
    return np.minimum(image + noise, 255).astype(np.uint8)


def test_clear_stream_skips_most_inference(inference_calls):
    dehazer = Dehazer(backend="cpu")
    for index in range(60):
        frame = add_noise(make_clear_image(), index)
        result = dehazer(frame, index / 30)
        assert np.array_equal(result.image, frame)
        assert not np.shares_memory(result.image, frame)
        assert result.visibility == "clear"
    assert 8 <= len(inference_calls) <= 10


def test_hazy_frames_and_stills_always_run_inference(inference_calls):
    dehazer = Dehazer(backend="cpu")
    for index in range(5):
        dehazer(make_hazy_image(), index / 30)
    for _ in range(5):
        dehazer(make_clear_image())
    assert len(inference_calls) == 10


@pytest.mark.parametrize("rate", [5, 10, 15, 30, 60])
@pytest.mark.parametrize("start", range(1, 8, 2))
def test_fog_onset_is_dehazed_within_latency_limit(rate, start, monkeypatch):
    # With scene changes out of the way, only the clock can end the rest.
    monkeypatch.setattr("didh_ros.imaging.inference_skip._SCENE_CHANGE_THRESHOLD", np.inf)
    dehazer, foggy = Dehazer(backend="cpu"), add_fog(make_clear_image(), 0.7)
    for index in range(start):
        dehazer(add_noise(make_clear_image(), index), index / rate)
    later = [dehazer(foggy, (start + index) / rate) for index in range(int(0.3 * rate))]
    assert (
        compute_psnr(later[-1].image, make_clear_image())
        > compute_psnr(foggy, make_clear_image()) + 3
    )


def test_scene_change_triggers_inference():
    dehazer = Dehazer(backend="cpu")
    for index in range(3):
        dehazer(make_clear_image(), index / 30)
    assert (
        compute_psnr(
            dehazer(make_hazy_image(320, 240), 0.1).image,
            Dehazer()(make_hazy_image(320, 240)).image,
        )
        > 45
    )


def test_frozen_clear_stream_is_detected():
    dehazer = Dehazer(backend="cpu")
    assert [dehazer(make_clear_image(), index / 30) for index in range(28)][-1].visibility == "none"


@pytest.mark.parametrize(
    ("camera", "frame", "width"),
    [
        ("rgb", make_clear_image(), 160),
        ("rgb", make_clear_image() * np.uint16(257), 0),
        ("imx250myr", make_hazy_mosaic(colour=True, density=0)[0], 0),
    ],
    ids=["resized", "deep", "mosaic"],
)
def test_skipped_frame_is_still_converted(inference_calls, camera, frame, width):
    dehazer = Dehazer(camera, backend="cpu", output_width=width)
    first, second = (dehazer(frame, index / 30).image for index in range(2))
    assert len(inference_calls) == 1
    assert np.array_equal(first, second)


def test_setting_change_triggers_inference():
    mosaic = make_hazy_mosaic(colour=True, density=0)[0]
    dehazer = Dehazer("imx250myr", backend="cpu", white_balance=(1, 1, 1))
    neutral = [dehazer(mosaic, index / 30).image for index in range(2)][-1]
    redder = dehazer(mosaic, 2 / 30, white_balance=(2, 1, 1)).image
    assert redder[..., 0].mean() > 1.2 * neutral[..., 0].mean()
