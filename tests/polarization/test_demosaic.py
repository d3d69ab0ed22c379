import cv2
import numpy as np
import pytest

from didh_ros import FrameError, demosaic
from didh_ros.evaluation.angles import to_mosaic
from didh_ros.imaging.intensity import compute_intensity
from didh_ros.imaging.mosaic import unpack_12_bit
from tests.synthetic_images import compute_psnr, make_hazy_image, simulate_polarizers

SENSORS = ["imx250mzr", "imx250myr"]


def test_mosaic_layout_matches_sensor():
    # Light at 12.5 degrees gives four different levels, by Malus's law.
    level = {a: round(100 + 80 * np.cos(np.deg2rad(2 * a - 25))) for a in (0, 45, 90, 135)}
    block = np.array([[level[90], level[45]], [level[135], level[0]]], np.uint8)
    angles = demosaic(np.tile(block, (8, 8))).angles
    assert angles[:, 8, 8] == pytest.approx(list(level.values()), abs=0.5)
    horizontal = np.tile(np.array([[0, 100], [100, 200]], np.uint8), (8, 8))
    assert demosaic(horizontal).angles[:, 5, 6] == pytest.approx([200, 100, 0, 100])
    rggb = np.kron(np.array([[200, 100], [100, 20]], np.uint8), np.ones((2, 2), np.uint8))
    colour = demosaic(np.tile(rggb, (4, 4)), "imx250myr").intensity
    assert colour[7, 9] == pytest.approx([200, 100, 20])


@pytest.mark.parametrize("camera", SENSORS)
def test_polarization_round_trips_at_any_offset(camera):
    rng = np.random.default_rng(0)
    for left, top in np.ndindex(5, 5):
        dolp, aolp = rng.uniform(0.05, 0.9), rng.uniform(0.05, np.pi - 0.05)
        level = rng.uniform(8000, 30000, 3 if camera == "imx250myr" else None)
        truth = simulate_polarizers(np.ones((40, 40, *np.shape(level))) * level, dolp, aolp)
        mosaic = to_mosaic(np.rint(truth + 500).astype(np.uint16))
        height, width = 2 * rng.integers(4, 16, 2)
        roi = np.s_[top : top + height, left : left + width]
        planes = demosaic(mosaic[roi], camera, black_level=500, offset=(left, top))
        np.testing.assert_allclose(planes.angles, truth[:, roi[0], roi[1]], atol=2)
        np.testing.assert_allclose(planes.dolp, dolp, atol=1e-3)
        np.testing.assert_allclose(planes.aolp, aolp, atol=5e-3)
        np.testing.assert_allclose(planes.stokes[1], (truth[0] - truth[2])[roi], atol=3)


def test_demosaic_outperforms_bilinear_across_strips():
    truth = simulate_polarizers(make_hazy_image(640, 720)[..., 1] * 0.7, 0.3, 1.0)
    mosaic = to_mosaic(np.rint(truth).astype(np.uint8))
    at_90 = np.zeros(mosaic.shape, np.float32)
    at_90[::2, ::2] = mosaic[::2, ::2]
    bilinear = cv2.sepFilter2D(at_90, -1, np.array([0.5, 1, 0.5]), np.array([0.5, 1, 0.5]))
    assert compute_psnr(demosaic(mosaic).angles[2], truth[2]) > compute_psnr(bilinear, truth[2]) + 2


@pytest.mark.parametrize("camera", SENSORS)
def test_black_saturated_and_noisy_pixels_stay_in_range(camera):
    noise = np.random.default_rng(0).choice([0, 255], (32, 32))
    for mosaic in (np.zeros((16, 16)), np.full((16, 16), 255), noise):
        planes = demosaic(mosaic.astype(np.uint8), camera, black_level=4)
        for plane, top in ((planes.angles, 251), (planes.dolp, 1), (planes.aolp, np.pi + 1e-6)):
            assert ((plane >= 0) & (plane <= top)).all()


def test_both_packings_of_12_bits():
    rng = np.random.default_rng(0)
    for _ in range(20):
        mosaic = rng.integers(0, 4096, 2 * rng.integers(4, 12, 2), np.uint16)
        a, b = mosaic[:, ::2], mosaic[:, 1::2]
        packings = {
            "12p": [a & 255, a >> 8 | (b & 15) << 4, b >> 4],
            "12packed": [a >> 4, a & 15 | (b & 15) << 4, b >> 4],
        }
        for packing, triples in packings.items():
            rows = np.dstack(triples).astype(np.uint8).reshape(len(mosaic), -1)
            assert np.array_equal(unpack_12_bit(rows, packing), mosaic)
            assert np.array_equal(
                demosaic(rows, packing=packing).angles, demosaic(mosaic, bits=12).angles
            )


@pytest.mark.parametrize(
    ("shape", "cause"), [((9, 8), "must be even"), ((4, 4), "at least 8"), ((8, 8, 3), "debayered")]
)
def test_invalid_mosaic_shapes_are_rejected(shape, cause):
    with pytest.raises(FrameError, match=cause):
        demosaic(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("start", range(100, 104))
@pytest.mark.parametrize("is_upright", [True, False])
def test_thin_line_has_no_colour_fringe(start, is_upright):
    scene = np.full((64, 200, 3), 180.0)
    scene[:, start : start + 3] = 40
    scene, cast = scene if is_upright else scene.swapaxes(0, 1), np.array([0.6, 1, 0.5])
    mosaic = to_mosaic(np.rint([scene * cast] * 4).astype(np.uint8))
    image = compute_intensity(mosaic, colour=True) / cast
    # Of a contrast of 140. Bilinear debayering leaves about 100.
    assert np.abs(image[..., 0] - image[..., 2]).max() < 20
    assert image.min() < 90
