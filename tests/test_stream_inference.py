"""Properties inferred from pixels: bit depth, exposure, sensor type, freezing and borders."""

import io

import av
import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.core.config import DehazeConfig
from didh_ros.imaging.bit_depth import BitDepthEstimator, estimate_bit_depth
from didh_ros.imaging.borders.bars import Bars, find_bars
from didh_ros.imaging.linear_camera import LinearInputEncoder
from didh_ros.imaging.visibility import VisibilityEstimator
from didh_ros.io.messages.camera_stream import CameraStream
from tests.synthetic_images import (
    make_clear_image,
    make_hazy_image,
    make_hazy_mosaic,
    make_image_message,
)

SCENE = make_hazy_image(96, 64) / 255


def scale_scene(white):
    return np.rint(SCENE * white).astype(np.uint16)


def add_noise(image, sigma, rng):
    return (image + rng.normal(0, sigma, image.shape)).round().clip(0, 255).astype(np.uint8)


def track_white_levels(frames):
    estimator, white_levels = BitDepthEstimator(), []
    for frame in frames:
        estimator.update_bit_depth(frame)
        white_levels.append(estimator.white_level)
    return np.array(white_levels)


def test_hot_pixels_and_metadata_rows_do_not_change_bit_depth():
    frame = scale_scene(4095)
    frame[8, 8] = frame[20, 40] = frame[:4] = 65535
    assert estimate_bit_depth(frame) == 12


@pytest.mark.parametrize("index", [0, 1, 40])
@pytest.mark.parametrize("value", [0, 240, 257, 65535])
def test_white_level_recovers_from_one_flat_frame(index, value):
    frames = [scale_scene(4095)] * (index + 60)
    frames[index] = np.full_like(frames[0], value)
    assert set(track_white_levels(frames)[index + 28 :]) == {4095}


def test_covered_lens_at_black_level_does_not_change_bit_depth():
    frames = [scale_scene(4095)] * 10 + [np.full(SCENE.shape, 240, np.uint16)] * 60
    assert set(track_white_levels(frames)) == {4095}


def test_brightening_stream_has_no_brightness_step():
    frames = [scale_scene(white) for white in np.geomspace(500, 65535, 240)]
    white_levels = track_white_levels(frames)
    brightness = [frame.mean() for frame in frames] / white_levels
    assert np.abs(brightness[1:] / brightness[:-1] - 1).max() < 0.1
    assert white_levels[-1] == 65535


def test_bit_depth_survives_a_tunnel_but_is_not_permanent():
    bright, dark = scale_scene(4095), scale_scene(200)
    assert set(track_white_levels([bright] * 30 + [dark] * 600)) == {4095}
    white_levels = track_white_levels([bright] * 4 + [dark] * 200)
    assert white_levels[-1] == 1023
    assert (white_levels[:-1] / white_levels[1:]).max() < 1.07


def test_sudden_bright_frame_is_not_clipped():
    bright = scale_scene(65535)
    white_levels = track_white_levels([scale_scene(500)] * 20 + [bright] * 10)
    assert white_levels[20:].min() >= np.quantile(bright, 0.99)


def make_hdr_frame(scene_fraction):
    light = (make_clear_image(0, 160, 96) / 255) ** 2.2 * scene_fraction
    light[10:22, 10:22], light[10:22, 22:26] = 1, 1 / 8
    return np.rint(light * 65535).astype(np.uint16)


@pytest.mark.parametrize("bits", [None, 16])
def test_hdr_frame_is_exposed_for_the_scene(bits):
    dehazer = Dehazer(backend="cpu", strength=0, linear_input=True, bits=bits)
    image = dehazer(make_hdr_frame(1 / 64), 0.0).image
    assert 85 < image.mean() < 130
    assert np.unique(image[30:, :, 1]).size > 150
    scene_peak, halo, lamp = image[30:, :, 1].max(), image[15, 24, 1], image[15, 15, 1]
    assert scene_peak < halo < lamp == 255


def test_hdr_exposure_is_smoothed_and_12_bit_frames_get_no_gain():
    encoder = LinearInputEncoder()

    def encode_mean(frame, white, carry):
        return encoder.encode_frame(frame, (0, white), (1, 1, 1), carry)[30:].mean() / 257

    assert encode_mean(np.full((64, 64, 3), 41, np.uint16), 4095, 0) == pytest.approx(25, abs=1)
    initial = encode_mean(make_hdr_frame(1 / 64), 65535, 0)
    means = [encode_mean(make_hdr_frame(1 / 16), 65535, 0.9) for _ in range(40)]
    assert means[0] > 1.5 * initial
    assert means[-1] == pytest.approx(initial, rel=0.05)


def decode_frames(config, frames, encoding="mono8"):
    """Return (sensor names, warnings), with one of each per frame."""
    stream = CameraStream(config)
    messages = (make_image_message(frame, encoding) for frame in frames)
    rows = [(stream.decode_message(message).sensor.name, stream.warning) for message in messages]
    return tuple(zip(*rows, strict=True))


def test_noisy_or_striped_mono_scene_gets_no_warning():
    rng, grey = np.random.default_rng(0), make_hazy_image(240, 136)[..., 1]
    night = [add_noise(grey * 0.1, 3, rng) for _ in range(60)]
    striped = [(grey // 2 + 2 * (np.arange(240) % 2)).astype(np.uint8)] * 10
    assert not any(decode_frames(DehazeConfig(), night + striped)[1])


def test_weak_mosaic_with_unequal_diagonals_gets_no_warning():
    mosaic = make_hazy_mosaic(airlight_dolp=0.01)[0]
    imbalance = 1 + 0.02 * (np.indices(mosaic.shape).sum(0) % 2)
    frames = [np.rint(mosaic * imbalance).astype(np.uint8)] * 5
    assert not any(decode_frames(DehazeConfig(camera="auto"), frames)[1])


@pytest.mark.parametrize("check_mosaic", [True, False])
def test_wrong_camera_type_warns_without_dropping_frames(check_mosaic, caplog):
    mosaic, plain = make_hazy_mosaic()[0], make_hazy_image(320, 240)[..., 1]
    config = DehazeConfig(check_mosaic=check_mosaic)
    warnings = decode_frames(config, [mosaic] * 10 + [plain] * 25)[1]
    assert ("use polar_node" in warnings[9]) == check_mosaic
    assert (warnings[0], warnings[-1]) == ("", "")
    assert caplog.text.count("use polar_node") == check_mosaic


def test_mono_sensor_stays_mono_in_noisy_night_frames():
    rng, mosaic = np.random.default_rng(0), make_hazy_mosaic(width=160, height=120)[0]
    frames = [add_noise(mosaic * 0.15, 4, rng) for _ in range(60)]
    assert set(decode_frames(DehazeConfig(camera="auto"), frames)[0]) == {"imx250mzr"}


@pytest.mark.parametrize("is_colour", [False, True])
def test_one_frame_does_not_decide_the_sensor(is_colour):
    frame, outlier = make_hazy_mosaic(is_colour)[0], make_hazy_mosaic(not is_colour)[0]
    frames = [outlier, *[frame] * 22, outlier, *[frame] * 3]
    sensors = decode_frames(DehazeConfig(camera="auto"), frames)[0]
    assert set(sensors[2:]) == {"imx250myr" if is_colour else "imx250mzr"}
    assert set(decode_frames(DehazeConfig(camera="imx250mzr"), frames[:3])[0]) == {"imx250mzr"}


def track_visibility(frames, **options):
    estimator = VisibilityEstimator()
    return [
        estimator.update_visibility(frame, index / 30, 0.0, 0.75, **options)
        for index, frame in enumerate(frames)
    ]


@pytest.mark.parametrize("noise", [0, 2])
def test_parked_camera_through_h264_is_not_frozen(noise):
    rng, scene, encoded = np.random.default_rng(0), make_clear_image(0, 160, 96), io.BytesIO()
    with av.open(encoded, "w", format="h264") as container:
        options = {"qp": "26", "g": "60", "preset": "veryfast"}
        stream = container.add_stream("libx264", 30, options, width=160, height=96)
        for _ in range(90):
            frame = av.VideoFrame.from_ndarray(add_noise(scene, noise, rng), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    with av.open(io.BytesIO(encoded.getvalue()), format="h264") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    states = track_visibility(frames + frames[-1:] * 301)
    assert states[:90] == ["clear"] * 90
    assert states[-1] == "none"


@pytest.mark.parametrize("live_frame_count", [1, 20])
def test_noisy_camera_freezes_after_freeze_timeout(live_frame_count):
    rng, scene = np.random.default_rng(0), make_clear_image(0, 160, 96)
    live = [add_noise(scene, 1, rng) for _ in range(live_frame_count)]
    frames = live + live[-1:] * 40
    for options, frame_count in (({}, 24), ({"freeze_timeout": 0.2}, 6)):
        first_index = track_visibility(frames, **options).index("none") - live_frame_count
        assert first_index == pytest.approx(frame_count, abs=1)
    assert "none" not in track_visibility(frames, freeze_timeout=0)


@pytest.mark.parametrize("wrong_width", [10, 39, 41, 50])
def test_wrong_bar_width_from_one_frame_is_corrected(wrong_width):
    frame = make_hazy_image(320, 240).copy()
    frame[:40], frame[50] = 0, 255
    assert find_bars(frame, 1, Bars(top=wrong_width)) == Bars(top=40)
