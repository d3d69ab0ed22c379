from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.imaging.resizing import compute_output_size, resize_image
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import read_image
from didh_ros.io.messages.camera_info import resize_camera_info
from tests.synthetic_images import compute_psnr, make_hazy_image, make_hazy_mosaic


def downsample_image(image, reference):
    return cv2.resize(image, reference.shape[1::-1], interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("camera", ["rgb", "imx250mzr", "imx250myr"])
@pytest.mark.parametrize("width", [700, 401, 250, 64])
def test_output_matches_downsampled_full_image(camera, width):
    frame = (
        make_hazy_image(960, 540)
        if camera == "rgb"
        else make_hazy_mosaic(camera == "imx250myr", 960, 540)[0]
    )
    full = Dehazer(camera, backend="cpu")(frame)
    small = Dehazer(camera, backend="cpu", output_width=width)(frame)
    assert small.image.shape == (round(540 * width / 960), width, *full.image.shape[2:])
    assert compute_psnr(small.image, downsample_image(full.image, small.image)) > 33
    assert small.haze == full.haze


@pytest.mark.parametrize("seed", range(20))
def test_detail_that_is_too_fine_does_not_alias(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(100, 500, 2).tolist()
    target_size = compute_output_size((width, height), int(width / rng.uniform(2, 9)))
    noise = rng.normal(128, 30, (height, width, 1)).astype(np.float32)
    # Leaving pixels out would keep the noise as it is; their mean has far less.
    assert resize_image(noise, target_size).std() < 1.4 * 30 * target_size[0] / width
    compute_ramp = np.tile(np.arange(width, dtype=np.float32), (height, 1))
    centres = (np.arange(target_size[0]) + 0.5) * width / target_size[0] - 0.5
    np.testing.assert_allclose(resize_image(compute_ramp, target_size)[0], centres, atol=0.1)


@pytest.mark.slow
def test_a_letterbox_and_a_mosaic_out_of_phase_are_resized_too():
    boxed = np.pad(make_hazy_image(640, 360), ((60, 60), (0, 0), (0, 0)))
    for camera, frame, offset in (
        ("rgb", boxed, (0, 0)),
        ("imx250mzr", make_hazy_mosaic()[0], (2, 2)),
    ):
        full = Dehazer(camera, backend="cpu", offset=offset)(frame).image
        small = Dehazer(camera, backend="cpu", offset=offset, output_width=160)(frame).image
        assert compute_psnr(small, downsample_image(full, small)) > 45


def test_a_file_keeps_its_alpha(didh, tmp_path):
    alpha = np.tile(np.arange(320, dtype=np.uint16) * 255 // 319, (180, 1)).astype(np.uint8)
    cv2.imwrite(str(tmp_path / "in.png"), np.dstack([make_hazy_image(), alpha]))
    didh("dehaze", "in.png", "out.png", "--output-width", 160)
    pixels, kept = read_image(tmp_path / "out.png")
    assert pixels.shape == (90, 160, 3)
    assert compute_psnr(kept, downsample_image(alpha, kept)) > 50
    write_image(tmp_path / "wide.png", make_hazy_image(2, 400))
    assert "megapixels" in didh("dehaze", "wide.png", "o.png", "--output-width", 16000, status=1)


@pytest.mark.parametrize(
    ("roi", "binning"), [((0, 0, 0, 0), 0), ((0, 0, 0, 0), 2), ((100, 40, 1280, 720), 1)]
)
@pytest.mark.parametrize("names", ["kp", "KP"])
def test_camera_info_projects_onto_the_resized_image(roi, binning, names):
    k = np.array([[900, 0, 950.0], [0, 910, 530], [0, 0, 1]])
    p = np.c_[k, [-108, 0, 0]]
    info = SimpleNamespace(
        **dict(zip(names, (k.ravel(), p.ravel()), strict=True)),
        width=1920,
        height=1080,
        binning_x=binning,
        binning_y=binning,
        roi=SimpleNamespace(x_offset=roi[0], y_offset=roi[1], width=roi[2], height=roi[3]),
    )
    resized = resize_camera_info(info, 640)
    assert (resized.width, resized.height, resized.roi.width, resized.binning_x) == (640, 360, 0, 0)
    point = np.array([0.3, -0.2, 4, 1])
    for matrix, name in zip((k, p), names, strict=True):
        before = matrix @ point[: matrix.shape[1]]
        after = getattr(resized, name).reshape(3, -1) @ point[: matrix.shape[1]]
        fraction = (before[:2] / before[2] + 0.5 - roi[:2]) / (roi[2] or 1920, roi[3] or 1080)
        np.testing.assert_allclose(after[:2] / after[2], fraction * (640, 360) - 0.5)
    assert (info.width, info.roi.width) == (1920, roi[2])
    assert resize_camera_info(info, 0) is info
