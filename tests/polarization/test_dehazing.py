import cv2
import numpy as np
import pytest

from didh_ros import Dehazer, demosaic
from didh_ros.backends.cpu.backend import CpuBackend
from didh_ros.evaluation.angles import to_mosaic
from didh_ros.imaging.airlight import estimate_airlight_dolp
from tests.backends.frames import get_frame_path, make_controls, run_backend, run_pytorch
from tests.synthetic_images import (
    compute_psnr,
    make_clear_image,
    make_hazy_image,
    make_hazy_mosaic,
    simulate_polarizers,
)


@pytest.fixture(scope="module", params=["imx250mzr", "imx250myr"])
def linear_dehazer(request):
    return Dehazer(request.param, backend="cpu", linear=True)


def make_scene(dehazer, **options):
    return make_hazy_mosaic(dehazer.camera == "imx250myr", 640, 480, **options)


@pytest.mark.parametrize("dolp", [0.25, 0.0])
def test_haze_is_removed_with_or_without_polarization(linear_dehazer, dolp):
    mosaic, scene = make_scene(linear_dehazer, airlight_dolp=dolp)
    result = linear_dehazer(mosaic)
    assert (result.image.shape, result.image.dtype) == (scene.shape, np.uint8)
    assert (
        compute_psnr(result.image, scene)
        > compute_psnr(demosaic(mosaic, linear_dehazer.camera).intensity, scene) + 6
    )
    assert 0.2 < result.haze < 0.85


def test_a_blank_scene_is_the_mean_of_its_four_angles(linear_dehazer):
    mosaic = np.tile(np.array([[80, 100], [100, 120]], np.uint8), (16, 16))
    assert (linear_dehazer(mosaic).image == 100).all()


def test_bits_black_level_and_offset(linear_dehazer):
    mosaic, _ = make_scene(linear_dehazer)
    expected = linear_dehazer(mosaic).image
    deep = np.rint(mosaic * ((4095 - 200) / 255) + 200).astype(np.uint16)
    assert compute_psnr(linear_dehazer(deep, bits=12, black_level=200).image, expected) > 42
    assert (
        compute_psnr(linear_dehazer(mosaic[3:-1, 1:-3], offset=(1, 3)).image, expected[3:-1, 1:-3])
        > 35
    )


@pytest.mark.slow
def test_the_default_image_is_white_balanced_and_srgb():
    green_cast = np.kron(np.array([[30, 55], [55, 22]], np.uint8), np.ones((2, 2), np.uint8))
    mosaic = np.tile(green_cast, (8, 8))
    dehazer = Dehazer("imx250myr", backend="cpu")
    assert dehazer(mosaic).image[16, 16] == pytest.approx([128, 128, 128], abs=1.5)
    unbalanced = dehazer(mosaic, white_balance=(1, 1, 1)).image
    assert unbalanced[16, 16] == pytest.approx([96, 128, 83], abs=1)
    as_bgr = dehazer(mosaic, bgr=True, white_balance=(1, 1, 1)).image
    assert np.array_equal(cv2.cvtColor(as_bgr, cv2.COLOR_BGR2RGB), unbalanced)


@pytest.mark.parametrize("dolp", [0.0, 0.3])
def test_airlight_dolp_is_estimated(dolp):
    measured = estimate_airlight_dolp(make_hazy_mosaic(airlight_dolp=dolp)[0], 0, 255)
    assert measured == pytest.approx(dolp * 0.7, abs=0.05)


@pytest.mark.slow
def test_the_colour_image_is_sharper_than_a_bilinear_debayering():
    scene = cv2.resize(make_clear_image(0, 160, 120), (320, 240), interpolation=cv2.INTER_CUBIC)
    mosaic = to_mosaic(np.array([scene] * 4))
    image = Dehazer("imx250myr", backend="cpu", strength=0, linear=True)(mosaic).image
    bayer = cv2.resize(mosaic, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    bilinear = cv2.resize(cv2.cvtColor(bayer, cv2.COLOR_BayerBG2RGB), (320, 240))
    assert compute_psnr(image, scene) > compute_psnr(bilinear, scene) + 1.5


@pytest.mark.slow
def test_saturated_sky_causes_no_shadow_colour_cast():
    grey = make_hazy_mosaic()[0].astype(np.float32)
    response = np.tile(np.kron([[0.55, 1], [1, 0.45]], np.ones((2, 2))), (60, 80))
    mosaic = np.rint(grey * response * 1.5).clip(0, 255).astype(np.uint8)
    mosaic[:30] = 255
    dehazer = Dehazer("imx250myr", backend="cpu", white_balance=(1 / 0.55, 1, 1 / 0.45))
    result = dehazer(mosaic)
    assert result.haze > 0.05
    assert np.ptp(result.image[110:].mean((0, 1))) < 10
    assert result.image[:20].min() == 255


def make_patchy_fog(colour, dolp, seed):
    """Fog banks that owe nothing to the scene. Gives (the mosaic, the scene, the transmission)."""
    scene = (make_clear_image(seed, 640, 480) / 255) ** 2.2 * 200
    banks = np.random.default_rng(seed).normal(0, 0.5, (5, 6))
    transmission = np.exp(-0.7 * np.exp(cv2.resize(banks, (640, 480), interpolation=2)))
    transmission[:40] = 0
    scene, left = (scene, transmission[..., None]) if colour else (scene.mean(2), transmission)
    angles = simulate_polarizers(scene * left, 0.04, 2.0) + simulate_polarizers(
        160 * (1 - left) + 0 * scene, dolp, 0.4
    )
    return to_mosaic(np.rint(angles).astype(np.uint8)), scene, transmission


@pytest.mark.parametrize("seed", range(3))
def test_polarization_improves_patchy_fog_estimate(linear_dehazer, seed):
    errors = []
    for dolp in (0.25, 0.0):
        mosaic, scene, transmission = make_patchy_fog(
            linear_dehazer.camera == "imx250myr", dolp, seed
        )
        result, truth = linear_dehazer(mosaic), cv2.resize(transmission, (64, 64))
        errors.append(np.abs(result.transmission - truth)[8:].mean())
        errors.append(np.abs(result.image - scene)[60:].mean())
    assert errors[0] < min(0.1, errors[2] / 2)
    assert errors[1] < 0.75 * errors[3]


def test_unpolarized_input_matches_rgb_model(linear_dehazer, dehazer):
    light = (make_hazy_image(640, 360) / 255) ** 2.2 * 230
    light = light if linear_dehazer.camera == "imx250myr" else light.mean(2)
    mosaic = to_mosaic(np.rint(simulate_polarizers(light, 0.014, 0.4) * 257).astype(np.uint16))
    polar = Dehazer(linear_dehazer.camera, backend="cpu", bits=16)
    result, polar.strength = polar(mosaic), 0
    plain = polar(mosaic).image
    expected = dehazer(plain)
    assert compute_psnr(result.image, expected.image) > max(
        28, compute_psnr(plain, expected.image) + 8
    )
    assert result.haze == pytest.approx(expected.haze, abs=0.08)
    assert result.visibility == expected.visibility


def test_cpu_branch_selection_is_independent_of_history(linear_dehazer):
    pytest.importorskip("torch", reason="the whole network is run in PyTorch")
    camera = linear_dehazer.camera
    cpu, path = CpuBackend(linear_dehazer.model, "fast", 0), get_frame_path(camera, "float32")
    for dolp in (0.3, 0.0, 0.0, 0.038, 0.3, 0.038, 0.0):
        mosaic = make_patchy_fog(camera == "imx250myr", dolp, 0)[0][..., None]
        inputs = (mosaic, make_controls(camera, mosaic))
        assert compute_psnr(run_backend(cpu, *inputs)[0], run_pytorch(path, *inputs)[0]) > 45


@pytest.mark.parametrize("seed", range(3))
def test_clear_wet_road_with_undeclared_black_level_is_unchanged(linear_dehazer, seed):
    light = (make_clear_image(seed, 640, 480) / 255) ** 2.2 * 170
    light = light if linear_dehazer.camera == "imx250myr" else light.mean(2)
    dolp = np.repeat([0.05, 0.35], 240).reshape(-1, *[1] * (light.ndim - 1))
    mosaic = to_mosaic(
        np.rint(simulate_polarizers(light, dolp, 0.1) + 8).clip(0, 255).astype(np.uint8)
    )
    result = linear_dehazer(mosaic)
    assert result.visibility == "clear"
    assert (
        compute_psnr(
            result.image, Dehazer(linear_dehazer.camera, linear=True, strength=0)(mosaic).image
        )
        > 45
    )
