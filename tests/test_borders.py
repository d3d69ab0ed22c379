"""Black and grey borders are preserved, and do not affect the image inside them."""

import cv2
import numpy as np
import pytest

from didh_ros.imaging.borders.bars import Bars
from didh_ros.imaging.borders.border import Border
from tests.synthetic_images import add_fog, compute_psnr, make_clear_image, make_hazy_image

IMAGE = make_hazy_image(480, 270)


def add_bars(image, bars, grey):
    margins = [bars[:2], bars[2:], (0, 0)][: image.ndim]
    return np.pad(image, margins, constant_values=grey)


def make_surround_mask(shape):
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in IMAGE.shape[:2]), indexing="ij")
    return {
        "fisheye": np.hypot(x * 1.5, y * 0.85) > 1.2,
        "pincushion": (np.abs(y) > 0.8 + 0.2 * x**2) | (np.abs(x) > 0.88 + 0.12 * y**2),
        "tilted": (np.abs(y + 0.12 * x) > 0.92) | (np.abs(x - 0.05 * y) > 0.97),
    }[shape]


@pytest.mark.parametrize("seed", range(6))
def test_bars_of_any_width_change_nothing(dehazer, seed):
    rng = np.random.default_rng(seed)
    bars = Bars(*(rng.integers(1, 90, 4) * (rng.random(4) < 0.7)).tolist())
    grey = [0, 16, 114, 128][seed % 4]
    image = add_fog(make_clear_image(seed))
    image = [image, image[..., 1].copy(), image * np.uint16(257)][seed % 3]
    framed = add_bars(image, bars, grey * (np.iinfo(image.dtype).max // 255))
    plain, result = dehazer(image), dehazer(framed)
    assert np.array_equal(result.image, add_bars(plain.image, bars, grey))
    assert result.haze == plain.haze


@pytest.mark.parametrize("width", [30, 45, 61])
def test_bars_are_found_through_jpeg(width):
    bars = Bars(top=width, bottom=width)
    encoded = cv2.imencode(".jpg", add_bars(IMAGE, bars, 0), [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    assert Border().update_border(cv2.imdecode(encoded, cv2.IMREAD_COLOR), 255).bars == bars


@pytest.mark.parametrize("grey", [0, 60])
@pytest.mark.parametrize("shape", ["fisheye", "pincushion", "tilted"])
def test_a_curved_border_stays_and_the_image_is_dehazed_as_before(dehazer, shape, grey):
    border = make_surround_mask(shape)
    frame = np.where(border[..., None], np.uint8(grey), IMAGE)
    actual, plain = dehazer(frame).image, dehazer(IMAGE).image
    assert (actual[border] == grey).all()
    assert compute_psnr(actual[~border], plain[~border]) > compute_psnr(IMAGE, plain) + 8


def test_sky_and_night_are_not_borders():
    flat_sky, night = make_clear_image(), make_clear_image()
    flat_sky[:90] = np.linspace(170, 185, 90).clip(175)[:, None, None]
    night = np.maximum(night.astype(int) - 110, 0).astype(np.uint8)
    whiteout = add_fog(make_clear_image(), 4, airlight=150)
    for frame in (flat_sky, night, whiteout):
        assert Border().update_border(frame, 255) == Border()


@pytest.mark.parametrize("shape", ["bars", "fisheye"])
def test_border_persists_in_dark_frames_and_resets_when_absent(shape):
    def add_border(image):
        if shape == "bars":
            return add_bars(image[40:-40], Bars(40, 40), 0)
        return image * ~make_surround_mask(shape)[..., None]

    first = Border().update_border(add_border(IMAGE), 255)
    assert first != Border()
    assert first.update_border(add_border(IMAGE // 100), 255) == first
    assert first.update_border(IMAGE, 255) == Border()
