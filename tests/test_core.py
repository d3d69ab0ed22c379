"""The stream state, the shared gate of a rig, and the CPU's graph cache."""

from dataclasses import replace

import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.backends.base import HazeEstimate
from didh_ros.backends.cpu import map_estimator
from didh_ros.backends.tensorrt import engine_cache
from didh_ros.core.config import DehazeConfig
from didh_ros.core.exposure_compensation import ExposureCompensator
from didh_ros.core.preprocess import preprocess_frame
from didh_ros.core.processor import FrameProcessor
from didh_ros.core.rig import process_synchronized_frames
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import RGB, SENSORS
from didh_ros.model.contract import HAZE_PROBABILITY_CHANNEL
from didh_ros.pipeline import Pipeline
from tests.synthetic_images import add_fog, make_clear_image, make_hazy_image, make_hazy_mosaic

CONFIG = DehazeConfig(backend="cpu")


def prepare_view(processor, image, stamp, config=CONFIG):
    return preprocess_frame(Frame(image, bgr=False), stamp, np.uint8, config, processor.state)


@pytest.fixture
def estimate_calls(monkeypatch):
    """The `carry` of each inference."""
    carries, estimate_maps = [], map_estimator.MapEstimator.estimate_maps

    def record_call(estimator, small, controls, state):
        carries.append(controls.carry)
        return estimate_maps(estimator, small, controls, state)

    monkeypatch.setattr(map_estimator.MapEstimator, "estimate_maps", record_call)
    return carries


def test_letterbox_change_resets_smoothing(dehazer, estimate_calls):
    frames = [make_hazy_image(), make_hazy_image(), make_hazy_image().copy()]
    frames[2][:12] = frames[2][-12:] = 0
    for index, frame in enumerate([*frames, frames[2]]):
        dehazer(frame, 100 + index / 30)
    assert [carry > 0 for carry in estimate_calls] == [False, True, False, True]


@pytest.mark.parametrize(
    ("haze", "probability", "inference_count"), [(0.0, 0.0, 1), (0.5, 0.0, 3), (0.0, 0.9, 3)]
)
def test_inference_is_skipped_only_if_level_and_gate_are_both_clear(
    monkeypatch, haze, probability, inference_count
):
    estimate, calls = HazeEstimate.from_identity(3)._replace(haze=haze), []
    estimate.next_state[0, HAZE_PROBABILITY_CHANNEL] = probability
    monkeypatch.setattr(
        map_estimator.MapEstimator, "estimate_maps", lambda *_: calls.append(1) or estimate
    )
    dehazer = Dehazer(backend="cpu")
    for index in range(3):
        dehazer(make_clear_image(), index / 30)
    assert len(calls) == inference_count


def test_reset_forgets_earlier_frames():
    processor, frame = FrameProcessor(CONFIG, RGB), Frame(add_fog(make_clear_image(), 1.1))
    expected = processor.process_frame(frame, None, CONFIG).image
    processor.process_frame(Frame(add_fog(make_clear_image(), 0.9)), 1.0, CONFIG)
    processor.state.reset()
    assert np.array_equal(processor.process_frame(frame, 1.03, CONFIG).image, expected)


def test_rig_infers_once_for_each_view_and_shares_the_gate(estimate_calls):
    processors = [FrameProcessor(CONFIG, RGB) for _ in range(2)]
    images = [make_hazy_image(), make_clear_image()]
    views = [(p, prepare_view(p, image, 0.0)) for p, image in zip(processors, images, strict=True)]
    results = process_synchronized_frames(views, ExposureCompensator())
    assert len(estimate_calls) == 2
    assert not np.array_equal(results[1].image, images[1])
    alone = processors[1].process_frame(Frame(images[1], bgr=False), 0.03, CONFIG)
    assert np.array_equal(alone.image, images[1])


@pytest.mark.parametrize(("camera", "width"), [("rgb", 0), ("rgb", 160), ("imx250mzr", 160)])
def test_passthrough_equals_zero_strength(camera, width):
    config = replace(CONFIG, camera=camera, output_width=width, strength=0.0, bits=12)
    pixels = make_hazy_image() if camera == "rgb" else make_hazy_mosaic(colour=False)[0]
    pipeline, frame = Pipeline(config), Frame(pixels * np.uint16(16), SENSORS[camera])
    expected = pipeline.dehaze_frame(frame, None).image
    assert np.array_equal(pipeline.render_passthrough(frame).pixels, expected)


def test_automatic_sensor_compiles_only_the_model_that_the_stream_needs(monkeypatch):
    compiled, estimator_class = [], map_estimator.MapEstimator

    def record_model(model, *arguments):
        compiled.append(model.sensor.name)
        return estimator_class(model, *arguments)

    monkeypatch.setattr("didh_ros.backends.cpu.backend.MapEstimator", record_model)
    frame = Frame(make_hazy_mosaic(colour=True)[0], SENSORS["imx250myr"])
    Pipeline(replace(CONFIG, camera="auto")).dehaze_frame(frame, 0.0)
    assert compiled == ["imx250myr"]


def test_second_start_loads_the_compiled_graph_unless_it_is_damaged(monkeypatch, empty_cache):
    expected = Dehazer(backend="cpu")(make_hazy_image()).image
    [entry] = engine_cache.get_cache_directory().glob("*.openvino")
    with monkeypatch.context() as patch:
        patch.delattr(map_estimator, "build_frame_graph")
        assert np.array_equal(Dehazer(backend="cpu")(make_hazy_image()).image, expected)
    entry.write_bytes(entry.read_bytes()[:-100])
    assert np.array_equal(Dehazer(backend="cpu")(make_hazy_image()).image, expected)


def test_attributes_are_validated():
    dehazer = Dehazer(backend="cpu")
    with pytest.raises(ValueError, match="dense_haze"):
        dehazer.dense_haze = 7
    with pytest.raises(AttributeError, match="output_width"):
        dehazer.output_width = 320
    assert dehazer.dense_haze == 0.75


def test_one_nan_among_floats_is_rejected(dehazer):
    frame = make_hazy_image().astype(np.float32) / 255
    frame[33, 7, 1] = np.nan
    with pytest.raises(ValueError, match="nan"):
        dehazer(frame)
