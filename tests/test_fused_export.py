from functools import partial

import numpy as np
import onnx
import onnx.parser
import pytest

from didh_ros.backends.cpu.runtime import core
from didh_ros.detection import filter_confident, load_detector
from didh_ros.detection.fusion import insert_dehazer
from didh_ros.detection.graph_editing import set_outputs
from didh_ros.detection.onnx_file import read_detector_file
from tests.synthetic_images import add_fog
from tests.tiny_detector import make_street, write_detector, write_ultralytics_detector

WRITERS = {
    "yolox at opset 11": partial(write_detector, size=128, batch="batch"),
    "v8 at opset 20": partial(write_ultralytics_detector, opset=20, batch=2),
    "fp16": partial(write_ultralytics_detector, dtype=np.float16),
    "rt-detr": partial(write_ultralytics_detector, layout="rt_detr_rows"),
}


def create_dehazer(red_gain):
    """A stand-in that scales the red channel alone."""
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        dehazer (float[N, 3, H, W] images) => (float[N, 3, H, W] dehazed)
            <float[3, 1, 1] gains = {{{red_gain}, 1, 1}}, float one = {{1}}> {{
            scaled = Mul(images, gains)
            dehazed = Min(scaled, one)
        }}""")


def fuse_stand_in(file, camera_size, red_gain):
    letterbox = file.format.preprocessing.compute_letterbox(camera_size, file.input_size)
    return insert_dehazer(file, create_dehazer(red_gain), letterbox), letterbox


def compute_detector_input(fused, pixels):
    """Run `fused` as far as the tensor that its detector's first layer reads."""
    first_layer = next(n for n in fused.graph.node if n.op_type in ("Conv", "AveragePool"))
    model = core.read_model(fused.SerializeToString())
    model.add_outputs(first_layer.input[0])
    outputs = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(pixels)
    return outputs[len(outputs) - 1]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("camera_size", [(1280, 730), (300, 500)], ids=["wide", "tall"])
def test_only_the_letterbox_is_dehazed_and_the_interface_is_kept(tmp_path, name, camera_size):
    file = read_detector_file(WRITERS[name](tmp_path / "tiny.onnx"))
    fused, (left, top, width, height) = fuse_stand_in(file, camera_size, 0.5)
    onnx.checker.check_model(fused, full_check=True)
    assert list(fused.graph.input) == list(file.model.graph.input)
    assert list(fused.graph.output) == list(file.model.graph.output)
    assert list(fused.metadata_props) == list(file.model.metadata_props)

    preprocessing = file.format.preprocessing
    shape = (1 if name in ("fp16", "rt-detr") else 2, 3, 128, 128)
    pixels = np.random.default_rng(0).integers(0, 256, shape) * preprocessing.max_value / 255
    pixels = pixels.astype(np.float16 if name == "fp16" else np.float32)
    expected = pixels.copy()
    expected[:, 2 if preprocessing.is_bgr else 0, top : top + height, left : left + width] /= 2
    np.testing.assert_allclose(compute_detector_input(fused, pixels), expected, rtol=1e-5)


def test_unchanged_pixels_reach_the_detector_exactly(tmp_path):
    file = read_detector_file(write_detector(tmp_path / "tiny.onnx", size=128))
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 128, 128)).astype(np.float32)
    fused, _ = fuse_stand_in(file, (640, 360), 1)
    np.testing.assert_array_equal(compute_detector_input(fused, pixels), pixels)


def test_dynamic_input_takes_any_padding_but_only_one_scale(tmp_path):
    model = onnx.load(write_ultralytics_detector(tmp_path / "tiny.onnx", batch="batch"))
    for axis in (2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side_{axis}"
    onnx.helper.set_model_props(model, {"imgsz": "[128, 128]"})
    onnx.save(model, tmp_path / "tiny.onnx")
    fused, _ = fuse_stand_in(read_detector_file(tmp_path / "tiny.onnx"), (1280, 730), 0.5)
    assert onnx.helper.printable_type(fused.graph.input[0].type) == "FLOAT, batchx3xside_2x128"
    # This detector's anchors fit one size, so only its first layer is kept.
    set_outputs(fused.graph, next(n.output for n in fused.graph.node if n.op_type == "AveragePool"))
    for input_height, top in ((96, 11), (128, 27)):
        actual = compute_detector_input(fused, np.ones((1, 3, input_height, 128), np.float32))
        assert np.flatnonzero(actual[0, 0, :, 0] < 1).tolist() == list(range(top, top + 73))


@pytest.fixture
def fused_path(didh, tmp_path):
    write_detector(tmp_path / "tiny.onnx", size=640)
    labels = ",".join(f"class{index}" for index in range(80))
    options = ["--size", "1280x768", "--preset", "fast", "--labels", labels]
    assert "640x384 pixels" in didh("export", "fused.onnx", "--detector", "tiny.onnx", *options)
    return tmp_path / "fused.onnx"


def test_exported_graph_detects_in_fog_as_the_dehazer_does(fused_path, dehazer):
    fused, original = load_detector(str(fused_path)), load_detector("tiny.onnx")
    clear, boxes = make_street(1)
    assert filter_confident(original(add_fog(clear))) == []
    actual, expected = (
        {box: score for box, score, _ in detections if box in boxes}
        for detections in (fused(add_fog(clear)), original(dehazer(add_fog(clear)).image))
    )
    assert actual == pytest.approx(expected, abs=0.05)
    assert len(actual) == len(boxes)
    assert fused(clear)[:3] == [box._replace(label="class2") for box in original(clear)[:3]]


def test_invalid_exports_are_rejected(didh, fused_path):
    size = ["--size", "640x480"]
    for options, cause in (
        (["--detector", "fused.onnx", *size], "already contains the dehazer"),
        (["--detector", "tiny.onnx"], "needs --size"),
        (["--detector", "tiny.onnx", *size, "--camera", "imx250mzr"], "--camera cannot be"),
        (["--strength", "0.5"], "--strength needs --detector"),
    ):
        assert cause in didh("export", "out.onnx", *options, status=1)
    assert not fused_path.with_name("out.onnx").exists()
    original = fused_path.with_name("tiny.onnx").read_bytes()
    didh("export", "tiny.onnx", "--detector", "tiny.onnx", *size, "--overwrite", status=1)
    assert fused_path.with_name("tiny.onnx").read_bytes() == original
    assert "already contains" in didh("bench", "--detector", "fused.onnx", status=1)


@pytest.mark.slow
def test_fused_fp16_graph_builds_in_tensorrt(didh, tmp_path):
    trt = pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx")
    from didh_ros.backends.tensorrt.engine_builder import compile_engine
    from didh_ros.bench.compiled_plan import _get_log_recorder

    write_ultralytics_detector(tmp_path / "tiny.onnx", dtype=np.float16)
    didh("export", "fused.onnx", "--detector", "tiny.onnx", "--size", "1920x1080")
    logger = _get_log_recorder()
    logger.lines = []
    assert compile_engine((tmp_path / "fused.onnx").read_bytes(), trt, logger)
