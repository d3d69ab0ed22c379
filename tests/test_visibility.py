import cv2
import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.imaging.patterns import detect_pattern
from didh_ros.imaging.sensors import SENSORS
from didh_ros.imaging.visibility import VisibilityEstimator
from tests.synthetic_images import add_fog, make_clear_image, make_hazy_image, make_hazy_mosaic


@pytest.mark.parametrize("camera", SENSORS)
@pytest.mark.parametrize("level", [4, 40, 150, 235])
def test_a_whiteout_or_a_covered_lens_is_never_clear(camera, level):
    down, across = np.mgrid[-1:1:480j, -1:1:640j]
    frame = level * (1 - 0.15 * (across**2 + down**2))
    frame = (frame + np.random.default_rng(0).normal(0, 1.5, frame.shape)).clip(0, 255)
    assert Dehazer(camera, backend="cpu")(frame.astype(np.uint8)).visibility in ("dense", "none")


def test_dark_or_low_contrast_scene_has_visibility(dehazer):
    assert dehazer(make_clear_image() // 12).visibility != "none"
    assert dehazer(add_fog(make_clear_image(), 2.5)).visibility != "none"


def test_visibility_has_hysteresis():
    estimator, levels = VisibilityEstimator(), [0.0, 0.5, 0.76, 0.74, 0.76, 0.72, 0.69, 0.08, 0.04]
    states = [
        estimator.update_visibility(np.array([n]), n / 30, haze, 0.75)
        for n, haze in enumerate(levels)
    ]
    assert states == ["clear", "hazy", *["dense"] * 4, "hazy", "hazy", "clear"]


def test_transmission_map_matches_fog_and_excludes_bars(dehazer):
    result = dehazer(add_fog(make_clear_image()))
    truth = np.exp(-np.linspace(1.3, 0.5, 64))[:, None]
    assert (result.transmission.shape, result.transmission.dtype) == ((64, 64), np.float32)
    assert np.abs(result.transmission - truth).mean() < 0.12
    assert result.haze == pytest.approx(1 - result.transmission.mean(), abs=1e-4)
    letterboxed = dehazer(
        np.pad(add_fog(make_clear_image()), ((120, 120), (0, 0), (0, 0)))
    ).transmission
    assert not letterboxed[np.r_[:16, 48:64]].any()
    assert np.abs(letterboxed[16:48] - result.transmission[::2]).mean() < 0.02


@pytest.mark.parametrize("seed", range(6))
def test_plain_images_are_not_detected_as_mosaics(seed):
    rng = np.random.default_rng(seed)
    grey = (make_hazy_image(640, 480) if seed % 2 else make_clear_image(seed, 640, 480))[..., 1]
    striped = grey * (1 + 0.004 * (-1) ** np.arange(640))  # a sensor's odd and even columns
    blocky = cv2.imdecode(cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 8])[1], 0)
    doubled = cv2.resize(grey, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    for image in (grey, grey + rng.normal(0, 12, grey.shape), striped, blocky, doubled):
        assert detect_pattern(image, 255) in ("plain", "ambiguous", "unknown")


@pytest.mark.parametrize("dolp", [0.0, 0.05, 0.3])
def test_mosaic_types_are_distinguished(dolp):
    assert detect_pattern(make_hazy_mosaic(True, airlight_dolp=dolp)[0], 255) == "colour_mosaic"
    assert detect_pattern(make_hazy_mosaic(airlight_dolp=dolp)[0], 255) in (
        "mono_mosaic",
        *["ambiguous"] * (not dolp),
    )
