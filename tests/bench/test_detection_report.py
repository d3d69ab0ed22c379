import contextlib
import io
import json

import numpy as np
import pytest

from didh_ros.detection import Detection
from didh_ros.evaluation import detection_metrics
from didh_ros.evaluation.coco_boxes import read_boxes
from didh_ros.evaluation.examples import MostChangedExamples
from didh_ros.evaluation.first_detection import compare_first_detections
from didh_ros.evaluation.verdict import describe_ap_comparison


@pytest.mark.parametrize("seed", range(5))
def test_ap_equals_pycocotools(seed):
    pytest.importorskip("pycocotools", reason="AP needs the [detector] extra")
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng, annotations, results = np.random.default_rng(seed), [], []
    for image_id in range(1, 13):
        for box in rng.uniform(10, 60, (rng.integers(4), 4)):
            entry = {"image_id": image_id, "category_id": 1, "area": 1, "id": len(annotations) + 1}
            annotations.append(entry | {"bbox": box.tolist(), "iscrowd": int(rng.random() < 0.1)})
            results += [
                entry | {"bbox": (box + rng.normal(0, 2, 4)).tolist(), "score": rng.random()}
                for _ in range(rng.integers(3))
            ]
    truth = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(1, 13)],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": annotations,
    }
    detections = {image["file_name"]: [] for image in truth["images"]}
    for result in results:
        left, top, width, height = result["bbox"]
        box = (left, top, left + width, top + height)
        detections[f"{result['image_id']}.png"].append(Detection(box, result["score"], "car"))
    [row] = detection_metrics.compute_average_precision({"a": detections}, truth, "a")
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCO()
        reference.dataset = truth | {"info": {}}
        reference.createIndex()
        evaluation = COCOeval(reference, reference.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    assert row["ap"] == pytest.approx(100 * evaluation.stats[0])
    assert row["ap"] > 5


@pytest.mark.parametrize(
    ("section", "change", "expected"),
    [
        ("images", {"file_name": None}, r"images\[1\]: file_name is None"),
        ("images", {"id": 0}, r"images\[1\]: id 0 is used twice"),
        ("annotations", {"bbox": [0, float("nan"), 1, 1]}, r"annotations\[1\]: bbox is \[0, nan"),
        ("annotations", {"bbox": [0, 0, -1, 1]}, r"annotations\[1\]: bbox"),
        ("annotations", {"bbox": None}, r"annotations\[1\]"),
        ("annotations", {"image_id": 7}, r"annotations\[1\]: image_id 7 is not listed"),
    ],
)
def test_invalid_coco_entry_is_named(tmp_path, section, change, expected):
    stored = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(2)],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"image_id": i, "category_id": 1, "bbox": [0, 0, 5, 5]} for i in range(2)],
    }
    stored[section][1] |= change
    (tmp_path / "boxes.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=expected):
        read_boxes(tmp_path / "boxes.json")


def test_first_detection_follows_moving_objects():
    # The frames in which each object is detected with no dehazing, and with it.
    visibility = [
        (range(12, 20), range(4, 20)),
        (range(6, 20), range(8, 20)),
        (range(9, 20), [2, *range(5, 20)]),
        (range(20), range(20)),  # Present from the start.
        ([], range(3, 9)),
        ([], [7]),  # Noise.
        (range(3, 9), []),
    ]
    detections = {
        method: {
            str(frame): [
                Detection(
                    (100 * index + 4 * frame, 0, 100 * index + 4 * frame + 40, 40), 0.9, "car"
                )
                for index, frames in enumerate(visibility)
                if frame in frames[method_index]
            ]
            for frame in range(20)
        }
        for method_index, method in enumerate(("raw", "didh"))
    }
    [row] = compare_first_detections(detections, {str(n): 5 + n / 10 for n in range(20)}, "raw")
    assert row == {
        "method": "didh",
        "objects": 3,
        "earlier": 2,
        "later": 1,
        "median_lead_s": pytest.approx(0.7),
        "mean_lead_s": pytest.approx((0.8 - 0.2 + 0.7) / 3),
        "objects_gained": 1,
        "objects_lost": 1,
    }


@pytest.mark.parametrize(("interval", "expected"), [(None, [3, 6, 2, 1]), (0.4, [3, 6, 7, 1])])
def test_examples_are_the_largest_gains_and_losses(interval, expected):
    selector = MostChangedExamples()
    for index, change in enumerate([1, -2, 4, 5, 0, -1, -3, 2, 0]):
        selector.add_frame(change, interval and index * interval, lambda index=index: index)
    assert selector.examples == expected


def test_verdict_names_the_best_method_even_if_it_is_a_baseline():
    rows = [
        {"method": "input", "ap": 30.0},
        {"method": "didh", "ap": 30.4, "intervals_against": {"input": [-1, 2], "CLAHE": [-3, -1]}},
        {"method": "CLAHE", "ap": 32.5},
    ]
    assert describe_ap_comparison(rows, "didh", "input") == (
        "the detector's score (AP, out of 100) was 30.0 with no dehazing, 30.4 with didh (+0.4) "
        "and 32.5 with CLAHE (+2.5). The best score is with CLAHE: didh is within the margin of "
        "error of no dehazing (+0.4) and clearly worse than CLAHE."
    )
