"""A node's frame handling and diagnostics, without DDS."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from didh_ros import Dehazer, demosaic
from didh_ros.errors import BackendError
from didh_ros.ros.nodes.health import ERROR, OK, WARN
from tests import golden
from tests.bags import recordings
from tests.nodes.recording_sink import (
    FRAME_INTERVAL,
    RecordingSink,
    add_noise,
    make_camera_info,
    make_header,
)
from tests.synthetic_images import (
    add_fog,
    compute_psnr,
    make_clear_image,
    make_hazy_image,
    make_hazy_mosaic,
)

FRAME = make_hazy_image(160, 96)
TWELVE_BITS = np.rint(FRAME * (4095 / 255)).astype(np.uint16)


def update_settings(sink, **changes):
    sink.handler.pipeline.config = replace(sink.handler.pipeline.config, **changes)


def test_bit_depths_and_encodings_are_detected(dehazer, caplog):
    caplog.set_level(logging.INFO, "didh_ros")
    sink, expected = RecordingSink(), dehazer(FRAME).image
    assert np.array_equal(sink.send_frame(FRAME[..., ::-1], "8UC3")[..., ::-1], expected)
    assert compute_psnr(sink.send_frame(TWELVE_BITS, "rgb16")[..., ::-1], expected) > 40
    grey = sink.send_frame(TWELVE_BITS[..., 1], "16UC1")
    assert compute_psnr(grey, dehazer(FRAME[..., 1]).image) > 40
    assert sink.send_frame(TWELVE_BITS // 50, "rgb16").max() < 12  # A tunnel stays dark.
    assert caplog.text.count("hold 12 bits") == 1


def test_transmission_output(dehazer):
    sink = RecordingSink(["dehazed/transmission"])
    sink.send_frame(FRAME)
    message = sink.published["dehazed/transmission"]
    assert (message.encoding, message.header.frame_id) == ("32FC1", "front")
    values = np.frombuffer(message.data, np.float32).reshape(message.height, message.width)
    assert np.array_equal(values, dehazer(FRAME).transmission)


def test_disabled_camera_forwards_unknown_encodings():
    sink = RecordingSink(enabled=False)
    frame = sink.receive_frame(FRAME, "vendor_specific")
    assert sink.handler.create_context(frame) is None
    assert sink.published["dehazed/image"] is frame.message


def test_frames_without_stamps_are_smoothed(dehazer):
    sink, thick = RecordingSink(), add_fog(make_clear_image(), 1.1)
    for pixels in (add_fog(make_clear_image(), 0.9), thick):
        image = sink.send_frame(pixels, interval=FRAME_INTERVAL, header=make_header(0))
    assert not np.array_equal(image, dehazer(thick).image)


def test_bad_frames_get_one_log_line_and_no_output(caplog):
    sink = RecordingSink()
    assert all(sink.send_frame(FRAME, step=step) is None for step in range(1, 9))
    report = sink.build_report()
    assert (report.level, report.values["frames_bad"]) == (ERROR, "8")
    [line] = [record.message for record in caplog.records if record.levelno == logging.ERROR]
    assert all(part in line for part in ("/image_raw", "step is", "fix the publisher"))
    assert sink.send_frame(FRAME) is not None
    assert sink.build_report().level == OK


def test_frames_pass_through_while_inference_fails(dehazer, monkeypatch):
    def raise_backend_error(*_, **__):
        raise BackendError("the back end computed NaN")

    sink, expected = RecordingSink(), dehazer(FRAME).image
    with monkeypatch.context() as patch:
        patch.setattr("didh_ros.backends.cpu.runtime.Request.run", raise_backend_error)
        assert np.array_equal(sink.send_frame(FRAME), FRAME)
    report = sink.build_report()
    assert (report.level, "undehazed" in report.message) == (ERROR, True)
    assert np.array_equal(sink.send_frame(FRAME), expected)
    assert sink.build_report().level == OK


@pytest.mark.parametrize("enabled", [True, False])
def test_visibility_updates_without_subscribers(enabled):
    sink, rng, clear = (
        RecordingSink([], enabled=enabled),
        np.random.default_rng(0),
        make_clear_image(),
    )

    def report_after(pixels, noise):
        for _ in range(5):
            sink.send_frame(add_noise(pixels, noise, rng), interval=0.3)
        report = sink.build_report()
        visibility = report.values["visibility"]
        assert (f"visibility is {visibility}" in report.message) == bool(report.level)
        return visibility, report.level

    assert report_after(clear, 2) == ("clear", OK)
    assert sink.trigger_count == 0
    assert report_after(np.full_like(clear, 220), 2) == ("none", WARN)
    assert sink.trigger_count > 0
    assert report_after(add_fog(clear, 0.7), 2) == ("hazy", OK)
    assert report_after(add_fog(clear, 2.6), 1) == ("dense", WARN)
    assert report_after(clear, 0) == ("none", WARN)
    update_settings(sink, freeze_timeout=0.0)
    assert report_after(clear, 0) == ("clear", OK)
    update_settings(sink, dense_haze=0.2)
    assert report_after(add_fog(clear, 0.7), 2) == ("dense", WARN)
    assert sink.published == {}


@pytest.mark.parametrize("enabled", [True, False])
def test_output_width_resizes_image_and_camera_info(enabled):
    sink = RecordingSink(output_width=160, enabled=enabled)
    assert sink.send_frame(make_hazy_image(640, 360)).shape == (90, 160, 3)
    resized = sink.handler.update_camera_info(make_camera_info(640, 360), 0.0)
    assert (resized.width, resized.k[0], resized.k[2], resized.k[5]) == (160, 100, 79.5, 44.5)


def test_settings_and_latched_camera_info_survive_a_model_release():
    sink = RecordingSink(["dehazed/image", "dehazed/camera_info"])
    sink.handler.update_camera_info(make_camera_info(160, 96), 0.0)
    update_settings(sink, strength=0.0)
    sink.handler.release_model()
    sink.handler.load_model()
    assert np.array_equal(sink.send_frame(FRAME), FRAME)
    assert sink.published["dehazed/camera_info"].width == 160


def test_wrong_camera_type_is_a_warning():
    sink = RecordingSink()
    for _ in range(3):
        assert sink.send_frame(make_hazy_mosaic()[0], "mono8") is not None
    report = sink.build_report()
    assert (report.level, "use polar_node" in report.message) == (WARN, True)


@pytest.mark.parametrize("camera", golden.ENCODINGS)
def test_output_matches_golden_image(camera):
    sink = RecordingSink(["dehazed/image", "dehazed/haze"], camera=camera)
    for index in range(golden.FRAME_COUNT):
        frame, encoding = golden.make_frame(camera, index), golden.ENCODINGS[camera]
        image = sink.send_frame(frame, encoding, golden.FRAME_INTERVAL_NS * 1e-9)
    golden.assert_matches(camera, image, sink.published["dehazed/haze"].data)


@pytest.mark.parametrize(
    ("encoding", "camera"), [("PolarizeMono8", "imx250mzr"), ("bayer_rggb8", "imx250myr")]
)
def test_polarization_planes_and_passthrough(encoding, camera):
    names = ("angle_45", "intensity", "dolp", "aolp")
    sink = RecordingSink(["dehazed/image", *(f"polarization/{n}" for n in names)], camera="auto")
    mosaic = make_hazy_mosaic(camera == "imx250myr")[0]
    planes = demosaic(mosaic, camera)
    update_settings(sink, strength=0.0)
    unmodified = sink.send_frame(mosaic, encoding)
    assert unmodified.ndim == (3 if camera == "imx250myr" else 2)
    for name, plane in (("angle_45", planes.angles[1]), ("intensity", planes.intensity)):
        light = sink.get_image(f"polarization/{name}")
        assert compute_psnr(light if light.ndim == 2 else light[..., ::-1], plane) > 55
    for name in ("dolp", "aolp"):
        message = sink.published[f"polarization/{name}"]
        assert message.encoding == "32FC1"
        plane = np.frombuffer(message.data, np.float32).reshape(mosaic.shape)
        np.testing.assert_allclose(plane, getattr(planes.in_grey, name), atol=1e-4)
    update_settings(sink, strength=1.0, enabled=False)
    assert compute_psnr(sink.send_frame(mosaic, encoding), unmodified) > 45


def test_imx250mzr_diagnostics():
    sink = RecordingSink(camera="auto")
    for pixels, encoding, level, expected_text in (
        (make_hazy_mosaic(airlight_dolp=0)[0], "mono8", WARN, "too weak"),
        (make_hazy_mosaic(density=0.6)[0], "mono8", OK, "publishing"),
        (make_hazy_image(), "bgr8", ERROR, "use dehaze_node"),
        (make_hazy_mosaic()[0][1:], "mono8", ERROR, "must be even"),
        (make_hazy_image(640, 360)[..., 1], "mono8", WARN, "use dehaze_node"),
    ):
        for _ in range(3):
            assert (sink.send_frame(pixels, encoding) is None) == (level == ERROR)
        report = sink.build_report()
        assert (report.level, expected_text in report.message) == (level, True)


def test_imx250myr_with_mono_encoding_and_roi():
    sink = RecordingSink(camera="auto")
    mosaic = np.ascontiguousarray(make_hazy_mosaic(colour=True)[0][2:-2, 1:-3])
    sink.handler.update_camera_info(make_camera_info(x_offset=1, y_offset=2), 0.0)
    expected = Dehazer("imx250myr", backend="cpu", offset=(1, 2))(mosaic, bgr=True).image
    assert np.array_equal(sink.send_frame(mosaic, "mono8"), expected)
    sink.handler.update_camera_info(make_camera_info(binning=2), 0.0)
    assert sink.send_frame(mosaic, "mono8") is None
    assert "binned" in sink.build_report().message


def test_bag_output_matches_node_output(didh, tmp_path):
    didh("dehaze", recordings.record_bag(tmp_path), "out", "--backend", "cpu")
    sink, stored_messages = RecordingSink(), recordings.read_bag(tmp_path / "out")[1]
    for index, stored in enumerate(stored_messages["/front/dehazed/image"]):
        sink.send_frame(recordings.make_frame(index), header=stored.header)
        assert bytes(sink.published["dehazed/image"].data) == stored.data.tobytes()


@pytest.mark.slow
def test_paper_network_loads_via_model_setting(tmp_path):
    torch = pytest.importorskip("torch", reason="the model is exported from PyTorch")
    from didh_ros.networks.build import build_network
    from didh_ros.networks.config import NetworkConfig
    from didh_ros.networks.export import write_model

    config = NetworkConfig(head="picture", widths=(8, 8, 8, 8))
    network = build_network(config)
    torch.nn.init.constant_(network.generator.head.bias, 10 / 255)
    torch.nn.init.constant_(network.hazy.bias, 20)
    write_model(network, config, tmp_path)
    image = RecordingSink(model=str(tmp_path)).send_frame(FRAME // 2)
    assert np.array_equal(image, FRAME // 2 + 10)


STREAMS = {
    "8-bit": (FRAME, "rgb8", {"output_width": 400}),
    "12-bit": (TWELVE_BITS, "rgb16", {}),
    "letterboxed": (np.pad(FRAME, ((24, 24), (0, 0), (0, 0))), "bgr8", {}),
    "linear HDR": (TWELVE_BITS // 2, "rgb16", {"linear_input": True, "bits": 16}),
    "imx250mzr": (make_hazy_mosaic(width=160, height=120)[0], "mono8", {"camera": "auto"}),
}
CORRUPTIONS = (
    "noise",
    "flat",
    "hot pixel",
    "torn",
    "wider border",
    "size",
    "step",
    "encoding",
    "truncated",
    "stamp",
    "camera_info",
)


def send_corrupt_message(sink, kind, pixels, encoding, rng):
    pixels, fields, max_value = pixels.copy(), {}, np.iinfo(pixels.dtype).max
    if kind == "noise":
        pixels = rng.integers(0, max_value + 1, pixels.shape, pixels.dtype)
    elif kind == "flat":
        pixels[:] = rng.choice([0, 240, max_value])
    elif kind == "hot pixel":
        pixels[rng.integers(len(pixels)), 8] = max_value
    elif kind == "torn":
        pixels[rng.integers(len(pixels)) :] = rng.choice([0, max_value])
    elif kind == "wider border":
        pixels[: rng.integers(25, 40)] = 0
    elif kind == "size":
        fields = {rng.choice(["width", "height"]): int(rng.choice([0, 1, 2**31]))}
    elif kind == "step":
        fields = {"step": int(rng.choice([0, 1, 2**31]))}
    elif kind == "encoding":
        encoding = rng.choice(["", "32FC1", "nv12", "\x00"])
    elif kind == "truncated":
        fields = {"data": pixels.tobytes()[: rng.integers(pixels.nbytes)]}
    elif kind == "stamp":
        fields = {"header": make_header(rng.choice([0, sink.now, 2.0**31 - 1]))}
    else:
        sink.handler.update_camera_info(make_camera_info(1, 480), sink.now)
    sink.send_frame(pixels, encoding, FRAME_INTERVAL, **fields)


@pytest.mark.parametrize("name", STREAMS)
def test_output_recovers_within_a_second_of_any_corrupt_message(name):
    pixels, encoding, settings = STREAMS[name]
    sink, rng = RecordingSink(**settings), np.random.default_rng(list(STREAMS).index(name))
    # A static noiseless scene has one correct output, so any difference is a lasting effect.
    update_settings(sink, freeze_timeout=0.0)
    expected = sink.send_frame(pixels, encoding).astype(int)
    for kind in rng.permutation(CORRUPTIONS):
        send_corrupt_message(sink, kind, pixels, encoding, rng)
        for _ in range(9):
            sink.send_frame(pixels, encoding, 0.1)
        sink.build_report()
        image = sink.send_frame(pixels, encoding, 0.1)
        assert np.abs(image - expected).mean() < 2, kind
        assert sink.build_report().level != ERROR, kind


def test_brightening_16_bit_stream_has_no_brightness_step():
    sink = RecordingSink(strength=0.0)
    frames = (
        np.rint(FRAME / 255 * white).astype(np.uint16) for white in np.geomspace(800, 6000, 60)
    )
    means = np.array([sink.send_frame(frame, "rgb16", FRAME_INTERVAL).mean() for frame in frames])
    assert np.abs(means[1:] / means[:-1] - 1).max() < 0.1
