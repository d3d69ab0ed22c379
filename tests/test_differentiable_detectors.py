from functools import partial

import numpy as np
import pytest

from didh_ros.detection import load_detector
from tests.tiny_detector import write_detector, write_ultralytics_detector

torch = pytest.importorskip("torch", reason="needs the [train] extra")
from didh_ros.detection.differentiable import load_candidates  # noqa: E402

CPU = torch.device("cpu")
WRITERS = {
    "yolox": partial(write_detector, size=64),
    "decoded yolox": partial(write_detector, size=64, decoded=True, batch="batch"),
    "v8": write_ultralytics_detector,
    "v8 fp16": partial(write_ultralytics_detector, dtype=np.float16),
    "end to end": partial(write_ultralytics_detector, layout="end_to_end"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_candidates_match_inference_and_take_any_size(tmp_path, name):
    path = str(WRITERS[name](tmp_path / "tiny.onnx"))
    side = 640 if "yolox" in name else 128  # The size at which inference does not resize.
    image = np.full((side, side, 3), 200, np.uint8)
    image[32:64, 64:96, 2] = 50
    expected = load_detector(path)(image)[0]
    candidates = load_candidates(path, ["bus", "car"], CPU)
    images = torch.from_numpy(image).permute(2, 0, 1)[None] / 255
    boxes, scores = candidates(images)
    assert scores.max().item() == pytest.approx(expected.score, abs=2e-3)
    assert boxes[0, scores.argmax()].tolist() == pytest.approx(expected.box, abs=0.01)

    crops = images[..., :70, :100].repeat(2, 1, 1, 1).requires_grad_()
    boxes, scores = candidates(crops)
    assert boxes[1, scores[1].argmax()].tolist() == pytest.approx(expected.box, abs=0.01)
    scores[1].max().backward()
    assert crops.grad[1, 2, 32:64, 64:96].max() < 0
    assert not crops.grad[0].any()


def test_untrainable_detectors_are_rejected(tmp_path):
    (tmp_path / "mine.py").write_text("def make():\n    return lambda rgb: []\n")
    for name, labels, cause in (
        (write_detector(tmp_path / "odd.onnx", extra_operator="Softsign"), ["car"], "Softsign"),
        (write_detector(tmp_path / "tiny.onnx"), ["tractor"], "none of the classes"),
        (write_detector(tmp_path / "old.onnx", 40, size=64, polarity=-1), ["car"], "ImageNet"),
        (write_ultralytics_detector(tmp_path / "a.onnx", "rt_detr_rows"), ["car"], "is RT-DETR"),
        (write_ultralytics_detector(tmp_path / "b.onnx", "v5"), ["car"], "is YOLOv5"),
        (f"{tmp_path}/mine.py:make", ["car"], "`candidates` method"),
    ):
        with pytest.raises(ValueError, match=cause):
            load_candidates(str(name), labels, CPU)
