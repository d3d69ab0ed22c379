import cv2
import numpy as np
import onnx
import pytest

from didh_ros.detection import formats, load_detector, parse_labels
from tests.synthetic_images import add_fog
from tests.tiny_detector import (
    ULTRALYTICS_LAYOUTS,
    make_street,
    write_detector,
    write_ultralytics_detector,
)


def filter_confident(detections):
    return sorted((box, label) for box, score, label in detections if score > 0.5)


def make_image_with_square(width, height, box):
    """Only the blue of `box` is dark, so a wrong channel order finds nothing."""
    image = np.full((height, width, 3), 200, np.uint8)
    image[box[1] : box[3], box[0] : box[2], 2] = 0
    return image


@pytest.mark.parametrize("options", [{}, {"decoded": True}, {"batch": "batch"}], ids=str)
def test_yolox_returns_boxes_in_image_coordinates(tmp_path, options):
    detect = load_detector(str(write_detector(tmp_path / "tiny.ONNX", size=64, **options)))
    image, boxes = make_street(0)
    for scale in (0.5, 3):
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        actual_boxes, labels = zip(*filter_confident(detect(resized)), strict=True)
        np.testing.assert_allclose(actual_boxes, np.array(sorted(boxes)) * scale, atol=0.1)
        assert set(labels) == {"car"}


@pytest.mark.parametrize("layout", ULTRALYTICS_LAYOUTS)
def test_ultralytics_formats_return_boxes_in_image_coordinates(tmp_path, layout):
    path = write_ultralytics_detector(tmp_path / "tiny.onnx", layout, names=("a", "b", "buoy"))
    detect = load_detector(str(path))
    # RT-DETR stretches its input, so one cell covers a different part of the image.
    box = (64, 32, 128, 64) if layout.startswith("rt_detr") else (64, 64, 128, 128)
    for image, expected_box in (
        (make_image_with_square(256, 128, box), box),
        (make_image_with_square(256, 128, box).transpose(1, 0, 2), np.take(box, [1, 0, 3, 2])),
    ):
        [(actual_box, label)] = filter_confident(detect(image))
        assert (actual_box, label) == (pytest.approx(expected_box, abs=0.01), "buoy")


@pytest.mark.parametrize("options", [{"dtype": np.float16}, {"batch": 2}, {"batch": "n"}], ids=str)
def test_any_precision_and_batch_axis_is_accepted(tmp_path, options):
    path = write_ultralytics_detector(tmp_path / "tiny.onnx", names=None, **options)
    detections = load_detector(str(path))(make_image_with_square(128, 128, (0, 32, 32, 64)))
    assert filter_confident(detections) == [((0, 32, 32, 64), "car")]


def test_letterbox_fits_the_input_and_keeps_the_aspect_ratio():
    sizes = np.random.default_rng(0).integers(1, 4000, (200, 2)).tolist()
    for width, height in sizes:
        box = formats.ULTRALYTICS.preprocessing.compute_letterbox((width, height), (640, 384))
        assert 640 - box.width - 2 * box.left in (0, 1)
        assert 384 - box.height - 2 * box.top in (0, 1)
        assert min(box.left, box.top) == 0
        assert abs(box.width * height - box.height * width) <= max(width, height)


def test_labels_replace_class_names(tmp_path):
    path = str(write_ultralytics_detector(tmp_path / "tiny.onnx", names=("a", "b", "c")))
    (tmp_path / "names.txt").write_text("cone\r\nsign\r\nfire truck\r\n\r\n")
    labels = parse_labels(str(tmp_path / "names.txt"))
    assert labels == parse_labels("cone, sign,fire truck")
    image = make_image_with_square(128, 128, (0, 0, 32, 32))
    assert load_detector(path, labels)(image)[0].label == "fire truck"
    with pytest.raises(ValueError, match="has 3 classes, but --labels names 2"):
        load_detector(path, labels[:2])
    with pytest.raises(ValueError, match="class 1 has an empty name"):
        parse_labels("a,,b")
    with pytest.raises(ValueError, match="only to an ONNX file"):
        load_detector("mine.py:make", labels)


def test_yolox_that_expects_imagenet_normalization_is_rejected(tmp_path):
    # It fires on any input value over 40, which a normalized input never reaches.
    path = write_detector(tmp_path / "old.onnx", 40, size=64, polarity=-1)
    with pytest.raises(ValueError, match="expects ImageNet normalization"):
        load_detector(str(path))


def test_dehazing_restores_detections_lost_to_fog(tmp_path, dehazer):
    detect = load_detector(str(write_detector(tmp_path / "tiny.onnx")))
    image, boxes = make_street(1)
    assert filter_confident(detect(add_fog(image))) == []
    found = {
        tuple(map(round, box)) for box, _ in filter_confident(detect(dehazer(add_fog(image)).image))
    }
    assert found >= set(boxes)


def test_unsupported_files_are_rejected(tmp_path, dehazer):
    (tmp_path / "text.onnx").write_text("not a model")
    with pytest.raises(ValueError, match="not an ONNX file"):
        load_detector(str(tmp_path / "text.onnx"))
    with pytest.raises(ValueError, match="not a YOLOX"):
        load_detector(str(dehazer.model.directory / "model.onnx"))
    model = onnx.load(write_ultralytics_detector(tmp_path / "pose.onnx"))
    onnx.helper.set_model_props(model, {"task": "pose"})
    onnx.save(model, tmp_path / "pose.onnx")
    with pytest.raises(ValueError, match="its task is 'pose'"):
        load_detector(str(tmp_path / "pose.onnx"))
