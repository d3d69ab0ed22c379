import json
import shutil

import cv2
import numpy as np
import pytest

from didh_ros import BackendError, Dehazer, FrameError, ModelError
from didh_ros.evaluation import quality
from didh_ros.system.resources import ENGINES_DIRECTORY
from tests.synthetic_images import add_fog, compute_psnr, make_clear_image, make_hazy_image


def test_fog_is_removed(dehazer):
    clear = make_clear_image()
    foggy = add_fog(clear)
    assert compute_psnr(dehazer(foggy).image, clear) > compute_psnr(foggy, clear) + 8.5


def test_haze_level_rises_with_density(dehazer):
    levels = [
        dehazer(add_fog(make_clear_image(), density)).haze for density in (0, 0.3, 0.6, 1, 1.5)
    ]
    assert levels[0] < 0.02
    assert (np.diff(levels) > 0.03).all()
    assert levels[-1] < 1


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (180, 170, 200)])
def test_flat_frames_are_unchanged(dehazer, colour):
    frame = np.full((90, 120, 3), colour, np.uint8)
    result = dehazer(frame)
    assert np.array_equal(result.image, frame)
    assert result.haze == 1


@pytest.mark.parametrize("brightness", [30, 60, 90, 108])
def test_dim_fog_gains_contrast_and_keeps_its_brightness(dehazer, brightness):
    for scene in (make_hazy_image(), add_fog(make_clear_image(), 1.5)):
        frame = np.rint(scene * (brightness / scene.mean())).astype(np.uint8)
        image = dehazer(frame).image
        assert image.mean() > 0.85 * frame.mean()
        if brightness > 30:  # a darker frame may pass for a clear night with a raised black level
            contrast = quality.compute_local_contrast(frame)
            assert quality.compute_local_contrast(image) > 1.25 * contrast


def test_a_clear_frame_is_untouched(dehazer):
    assert np.array_equal(dehazer(make_clear_image()).image, make_clear_image())


def test_any_size_depth_and_layout_gives_the_same_image(dehazer):
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (1, 7), (7, 1), (2, 3), (3, 257), *rng.integers(1, 400, (6, 2)).tolist()]
    for index, size in enumerate(sizes):
        frame = [
            make_hazy_image(*size),
            make_hazy_image(*size)[..., 1],
            make_hazy_image(*size)[..., 1:2],
        ][index % 3]
        expected = dehazer(frame).image
        assert (expected.shape, expected.dtype) == (frame.shape, np.uint8)
        frozen = np.frombuffer(frame.tobytes(), np.uint8).reshape(frame.shape)
        for same in (np.asfortranarray(frame), frame[::-1].copy()[::-1], frozen):
            assert np.array_equal(dehazer(same).image, expected)
        deep = frame.astype(np.uint16) * 257
        assert compute_psnr(dehazer(deep).image, expected) > 40
        assert np.array_equal(dehazer(deep.astype(">u2")).image, dehazer(deep).image)


def test_bits_sets_white_level(dehazer):
    twelve_bit = np.rint(make_hazy_image() * (4095 / 255)).astype(np.uint16)
    assert compute_psnr(dehazer(twelve_bit, bits=12).image, dehazer(make_hazy_image()).image) > 45


@pytest.mark.parametrize("bits", range(8, 17))
def test_every_sample_of_every_depth_keeps_its_level(bits):
    samples = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    image = Dehazer(backend="cpu", strength=0, bits=bits)(samples).image
    assert np.abs(image - np.minimum(samples / (2**bits - 1), 1) * 255).max() < 0.63


def test_bgr_is_rgb_in_another_order(dehazer):
    swapped = dehazer(make_hazy_image()[..., ::-1], bgr=True).image
    assert np.array_equal(swapped[..., ::-1], dehazer(make_hazy_image()).image)


def test_result_image_is_not_overwritten_by_later_calls(dehazer):
    frame = make_hazy_image()
    image = dehazer(frame).image
    kept = image.copy()
    dehazer(255 - frame)
    assert np.array_equal(image, kept)
    assert np.array_equal(frame, make_hazy_image())


def test_strength_and_max_gain():
    dehazer, frame = Dehazer(backend="cpu"), add_fog(make_clear_image())
    full = dehazer(frame)
    dehazer.strength = 0
    assert np.array_equal(dehazer(frame).image, frame)
    assert dehazer(frame).haze == full.haze
    dehazer.strength = 0.5
    assert compute_psnr(dehazer(frame).image, frame / 2 + full.image / 2) > 40
    dehazer.strength, dehazer.max_gain = 1, 1.5
    noise = np.random.default_rng(0).integers(-3, 4, frame.shape)
    noisy = (frame + noise).astype(np.uint8)
    change = dehazer(noisy).image.astype(int) - dehazer(frame).image
    assert 1 < (change * noise).sum() / (noise * noise).sum() < 1.55


def test_a_small_far_object_gains_contrast(dehazer):
    frame = add_fog(make_clear_image(width=960, height=540), 1.2)
    frame[60:120, 400:520] = 205
    frame[88:93, 458:463] = 193
    before, after = (
        (image[90, 452].astype(int) - image[90, 460]).min()
        for image in (frame, dehazer(frame).image)
    )
    assert after >= 1.5 * before


class TestSmoothing:
    def test_flicker_is_damped(self, dehazer):
        rng = np.random.default_rng(0)
        wide = make_hazy_image(480, 180)
        frames = [(wide[:, i : i + 320] + rng.normal(0, 2, (180, 320, 3))) for i in range(30)]
        frames = [frame.clip(0, 255).astype(np.uint8) for frame in frames]

        def measure_flicker(stamps):
            images = (
                dehazer(frame, stamp).image for frame, stamp in zip(frames, stamps, strict=True)
            )
            return quality.compute_flicker(
                list(map(quality.compute_low_frequency_change, images, frames))
            )

        assert measure_flicker(np.arange(30) / 30) < 0.25 * measure_flicker([None] * 30)

    @pytest.mark.parametrize("stamp", [None, 5.0, 10.0, 11.5])
    def test_stamp_discontinuity_resets_state(self, dehazer, stamp):
        before, after = add_fog(make_clear_image(), 0.9), add_fog(make_clear_image(), 1.1)
        still = dehazer(after).image
        dehazer(before, 10.0)
        assert not np.array_equal(dehazer(after, 10.03).image, still)
        dehazer(before, 10.0)
        assert np.array_equal(dehazer(after, stamp).image, still)

    def test_size_change_resets_state(self, dehazer):
        still = dehazer(make_hazy_image(200, 100)).image
        dehazer(make_hazy_image() // 10 * 9, 1.0)
        assert np.array_equal(dehazer(make_hazy_image(200, 100), 1.03).image, still)

    @pytest.mark.parametrize(
        "after", [make_clear_image(1), add_fog(make_clear_image(2), 0.8), make_hazy_image(320, 240)]
    )
    def test_output_converges_within_half_second_of_scene_change(self, dehazer, after):
        still = dehazer(after).image
        dehazer(add_fog(make_clear_image(), 1.4), 0.0)
        images = [dehazer(after, step / 30).image for step in range(1, 16)]
        assert compute_psnr(images[-1], still) > 38

    def test_moving_object_causes_no_ghosting(self, dehazer):
        for step in range(12):
            frame = add_fog(make_clear_image())
            cv2.rectangle(frame, (20 * step, 110), (20 * step + 16, 130), (90, 90, 90), -1)
            image = dehazer(frame, step / 30).image
        lag = image.astype(np.float32) - dehazer(frame).image
        where_it_was, above, below = (lag[top : top + 20, 120:200].mean() for top in (110, 90, 130))
        assert abs(where_it_was - (above + below) / 2) < 2.5


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.zeros((4, 4, 3), np.int32), "uint16 or floats, not int32"),
        (np.full((4, 4, 3), 200.0), "from 0 to 1, not from 200"),
        (np.full((4, 4, 3), np.nan), "from 0 to 1, not from nan"),
        (np.zeros((8, 8, 5), np.uint8), "HxW or HxWx3"),
        (np.zeros(4, np.uint8), "HxW or HxWx3"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (np.broadcast_to(np.uint8(0), (90_000, 90_000, 3)), "64 megapixels"),
        (None, "not NoneType"),
    ],
)
def test_invalid_frames_are_rejected(dehazer, frame, cause):
    with pytest.raises(FrameError, match=cause):
        dehazer(frame)


@pytest.mark.parametrize(
    "setting",
    [
        {"strength": 2},
        {"strength": float("nan")},
        {"strength": "1"},
        {"camera": "nikon"},
        {"backend": "tpu"},
        {"bits": 12.5},
        {"max_gain": 0.5},
        {"white_balance": (1, 1)},
        {"offset": (1, -1)},
        {"output_width": -1},
    ],
)
def test_invalid_setting_error_names_setting(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Dehazer(**setting)


def test_nan_raises_and_resets_state():
    dehazer = Dehazer(backend="cpu")
    expected = dehazer(make_hazy_image(), 0.0).image
    dehazer._processor.state.estimate.next_state[:] = np.nan
    with pytest.raises(BackendError, match="NaN"):
        dehazer(make_hazy_image(), 0.03)
    assert np.array_equal(dehazer(make_hazy_image(), 0.06).image, expected)


class TestModels:
    @pytest.fixture
    def model_directory(self, tmp_path):
        return shutil.copytree(ENGINES_DIRECTORY / "rgb", tmp_path / "mön model")

    def test_model_opens_from_file_path(self, model_directory, dehazer):
        image = Dehazer(model=model_directory / "model.onnx", backend="cpu")(
            make_hazy_image()
        ).image
        assert np.array_equal(image, dehazer(make_hazy_image()).image)

    @pytest.mark.parametrize("name", ["model.onnx", "weights.safetensors", "model.json"])
    def test_corrupt_or_missing_file_is_rejected(self, model_directory, name):
        content = bytearray((model_directory / name).read_bytes())
        content[-2] ^= 1
        (model_directory / name).write_bytes(content)
        with pytest.raises(ModelError, match=f"{name} is damaged"):
            Dehazer(model=model_directory)
        (model_directory / name).unlink()
        with pytest.raises(ModelError, match=name):
            Dehazer(model=model_directory)

    def test_model_for_other_camera_is_rejected(self, model_directory):
        with pytest.raises(ModelError, match="for the rgb camera, not imx250mzr"):
            Dehazer("imx250mzr", model_directory)

    def test_newer_format_is_rejected(self, model_directory):
        manifest = json.loads((model_directory / "model.json").read_text())
        (model_directory / "model.json").write_text(json.dumps({**manifest, "format": 99}))
        with pytest.raises(ModelError, match="upgrade"):
            Dehazer(model=model_directory)


def test_running_loads_neither_ros_nor_pytorch(python):
    program = (
        "import sys, numpy, didh_ros\n"
        "didh_ros.Dehazer(backend='cpu')(numpy.zeros((4, 4), 'u1'))\n"
        "print({'torch', 'rclpy'} & set(sys.modules))"
    )
    assert python("-c", program).stdout.strip() == "set()"


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_estimated_bit_depth_persists_in_dark_frames(bits):
    inferred, declared = Dehazer(backend="cpu"), Dehazer(backend="cpu", bits=bits)
    for index, light in enumerate([1, 0.5, 0.05, 0.002, 1]):
        frame = np.rint(make_hazy_image() / 255 * light * (2**bits - 1)).astype(np.uint16)
        assert np.array_equal(inferred(frame, index / 30).image, declared(frame, index / 30).image)


@pytest.mark.parametrize("scale", [16 * 16, 257])
def test_dark_full_scale_frame_is_estimated_as_16_bit(scale):
    dark = make_hazy_image() // 20
    assert (
        compute_psnr(Dehazer(backend="cpu", strength=0)(dark * np.uint16(scale)).image, dark) > 60
    )


def test_bytes_shifted_up_to_12_bits_are_12_bits(dehazer):
    shifted = make_hazy_image().astype(np.uint16) << 4
    assert np.array_equal(dehazer(shifted).image, dehazer(shifted, bits=12).image)
