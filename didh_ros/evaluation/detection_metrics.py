"""Detection metrics, for detections that are indexed by method and then by image name."""

from __future__ import annotations

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from didh_ros.detection import coco
from didh_ros.detection.base import (
    CONFIDENCE_THRESHOLD,
    SAME_OBJECT_IOU,
    Detection,
    compute_iou,
    filter_confident,
)
from didh_ros.evaluation.coco_boxes import GroundTruth, ImageIndex, normalize_label
from didh_ros.imaging.arrays import Array
from didh_ros.system.log import warn_once

DetectionsByMethod = dict[str, dict[str, list[Detection]]]
_RESAMPLES = 300
_MIN_BOXES_PER_CLASS = 30


class _MatchResult(NamedTuple):
    ap: Array
    """One value per resample of the images."""
    false_fraction: float
    """The fraction of the confident detections that match no true box."""


def check_ap_dependencies() -> None:
    """Raise ImportError, naming the extra, if `compute_average_precision` cannot run."""
    if not find_spec("pycocotools"):
        raise ImportError(
            "scoring against true boxes needs pycocotools: install it alone, or install didh_ros "
            "with its [detector] extra"
        )


def compute_average_precision(
    found: DetectionsByMethod, truth: GroundTruth, baseline: str
) -> list[dict[str, Any]]:
    """Return each method's COCO AP@[.5:.95], with all categories as one class, and its gain.

    `low` and `high` bound the gain over `baseline` with 95% confidence, by a paired bootstrap over
    images. `intervals_against` holds the same interval against every method. Raises ValueError if
    `truth` matches none of the image names or none of the labels.
    """
    index = ImageIndex(truth)
    ids = {name: image["id"] for name in found[baseline] if (image := index.find_image(name))}
    names = list(ids)
    if not names:
        actual_name = next(iter(found[baseline]))
        expected_name = next((image.get("file_name") for image in truth["images"]), None)
        raise ValueError(
            f"the boxes name none of the images: they have {expected_name!r}, not {actual_name!r}"
        )
    truth = _ignore_unknown_classes(truth, found)
    rng = np.random.default_rng(0)
    draws = [np.arange(len(names)), *rng.integers(0, len(names), (_RESAMPLES, len(names)))]
    classes = _select_frequent_classes(truth, set(ids.values()))
    rows, ap = [], {}
    for method in dict.fromkeys([baseline, *found]):
        by_id = {ids[name]: found[method][name] for name in names}
        ap[method], false_fraction = _match_detections(by_id, truth, draws)
        low, high = _compute_interval(ap[method] - ap[baseline])
        rows.append(
            {
                "method": method,
                "ap": ap[method][0].item(),
                "gain": (ap[method][0] - ap[baseline][0]).item(),
                "low": low,
                "high": high,
                "false_share": false_fraction,
                "ap_by_class": {
                    name: _match_detections(by_id, part, draws[:1]).ap.item()
                    for name, part in classes.items()
                },
            }
        )
    for row in rows:
        row["intervals_against"] = {
            rival: _compute_interval(ap[row["method"]] - ap[rival]) for rival in ap
        }
    return rows


def _compute_interval(differences: Array) -> list[float]:
    """Return the 95% interval of the resamples, which follow the original sample."""
    return np.percentile(differences[1:], [2.5, 97.5]).tolist()


def _ignore_unknown_classes(truth: GroundTruth, found: DetectionsByMethod) -> GroundTruth:
    """Boxes of classes that the detector lacks become crowd regions, which COCO ignores."""
    labels = {
        normalize_label(d.label)
        for by_image in found.values()
        for ds in by_image.values()
        for d in ds
    }
    names = {category["id"]: category["name"] for category in truth["categories"]}
    if labels and not labels & set(names.values()):
        raise ValueError(
            f"the boxes' categories ({', '.join(names.values())}) match none of the labels that "
            f"the detector gave ({', '.join(sorted(labels))}): rename one or the other"
        )
    used = {names[annotation["category_id"]] for annotation in truth["annotations"]}
    if unknown := used - labels - set(coco.LABELS):
        warn_once(
            f"the detector has no label for {', '.join(sorted(unknown))}: those boxes are ignored"
        )
    annotations = [
        annotation | {"iscrowd": 1} if names[annotation["category_id"]] in unknown else annotation
        for annotation in truth["annotations"]
    ]
    categories = [category for category in truth["categories"] if category["name"] not in unknown]
    return truth | {"annotations": annotations, "categories": categories}


def _select_frequent_classes(truth: GroundTruth, image_ids: set[int]) -> dict[str, GroundTruth]:
    """Return the ground truth of each class that has enough boxes in `image_ids`."""
    counts = Counter(
        annotation["category_id"]
        for annotation in truth["annotations"]
        if annotation["image_id"] in image_ids
    )
    return {
        category["name"]: {
            "images": truth["images"],
            "categories": [category],
            "annotations": [a for a in truth["annotations"] if a["category_id"] == category["id"]],
        }
        for category in truth["categories"]
        if counts[category["id"]] >= _MIN_BOXES_PER_CLASS
    }


def compare_detections(found: DetectionsByMethod, baseline: str) -> list[dict[str, Any]]:
    """Without ground truth: count the confident detections gained and lost against `baseline`."""
    rows = []
    for method, by_image in found.items():
        total, baseline_total, score_changes = 0, 0, []
        for name, detections in by_image.items():
            before, after = filter_confident(found[baseline][name]), filter_confident(detections)
            total, baseline_total = total + len(after), baseline_total + len(before)
            score_changes += [new.score - old.score for old, new in _pair_boxes(before, after)]
        rows.append(
            {
                "method": method,
                "detections": total,
                "gained": total - len(score_changes),
                "lost": baseline_total - len(score_changes),
                "confidence_change": float(np.mean(score_changes or [0.0])),
            }
        )
    return rows


class FrameComparator:
    """Compares one frame's confident detections before and after dehazing."""

    def __init__(self, truth: GroundTruth | None) -> None:
        truth = truth or {"images": [], "annotations": [], "categories": []}
        self._index = ImageIndex(truth)
        self._labels = {category["name"] for category in truth["categories"]}
        self._true_boxes = defaultdict(list)
        for annotation in truth["annotations"]:
            left, top, width, height = annotation["bbox"]
            box = Detection((left, top, left + width, top + height), 1.0, "")
            self._true_boxes[annotation["image_id"]].append(box)

    def compare_frame(
        self, name: str, before: Sequence[Detection], after: Sequence[Detection]
    ) -> tuple[int, str]:
        """Return the net improvement and a caption for it.

        That is the change in correct less false detections if the image `name` has ground truth,
        and otherwise the change in their number.
        """
        image = self._index.find_image(name)
        if image is None:
            counts = [len(filter_confident(detections)) for detections in (before, after)]
            return counts[1] - counts[0], "detections: {} before, {} after".format(*counts)
        correct, false = [], []
        for detections in map(filter_confident, (before, after)):
            scored = [box for box in detections if normalize_label(box.label) in self._labels]
            correct.append(len(_pair_boxes(scored, self._true_boxes[image["id"]])))
            false.append(len(scored) - correct[-1])
        caption = "correct detections: {} before, {} after; false: {} before, {} after"
        return correct[1] - correct[0] - false[1] + false[0], caption.format(*correct, *false)


def _pair_boxes(
    queries: Sequence[Detection], candidates: Sequence[Detection]
) -> list[tuple[Detection, Detection]]:
    """Greedily pair each of `queries` with a distinct candidate that covers the same object."""
    pairs, unmatched = [], list(candidates)
    for query in queries:
        overlaps = [compute_iou(query, candidate) for candidate in unmatched]
        if max(overlaps, default=0) >= SAME_OBJECT_IOU:
            pairs.append((query, unmatched.pop(int(np.argmax(overlaps)))))
    return pairs


def _match_detections(
    found: dict[int, list[Detection]], truth: GroundTruth, draws: list[Array]
) -> _MatchResult:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def to_coco(annotations: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": truth["images"],
            "categories": [{"id": 1}],
            "annotations": [
                {
                    "iscrowd": 0,
                    **annotation,
                    "id": index,
                    "category_id": 1,
                    "area": annotation["bbox"][2] * annotation["bbox"][3],
                }
                for index, annotation in enumerate(annotations, 1)
            ],
        }
        coco.createIndex()
        return coco

    category_names = {category["name"] for category in truth["categories"]}
    results = [
        {"image_id": image, "bbox": [left, top, right - left, bottom - top], "score": score}
        for image, detections in found.items()
        for (left, top, right, bottom), score, label in detections
        if normalize_label(label) in category_names
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(to_coco(truth["annotations"]), to_coco(results), "bbox")
        settings = evaluation.params
        settings.imgIds, settings.maxDets, settings.areaRng = (
            sorted(found),
            [100],
            settings.areaRng[:1],
        )
        evaluation.evaluate()
    matches = {index: result for index, result in enumerate(evaluation.evalImgs) if result}
    # The first of COCO's thresholds is an IoU of 0.5.
    is_false = [
        not true_box
        for result in matches.values()
        for score, true_box in zip(result["dtScores"], result["dtMatches"][0], strict=True)
        if score >= CONFIDENCE_THRESHOLD
    ]
    ap = _accumulate_ap(matches, draws, settings.recThrs)
    return _MatchResult(ap, float(np.mean(is_false or [False])))


def _accumulate_ap(matches: dict[int, Any], draws: list[Array], recall_levels: Array) -> Array:
    """Return the AP of each resample in `draws`, from COCOeval's `matches` by image index.

    It equals `COCOeval.accumulate`, whose Python loops take minutes over 300 resamples.
    """
    ap = np.zeros(len(draws))
    if not matches:
        return ap

    def concatenate(key: str) -> Array:
        return np.concatenate([result[key] for result in matches.values()], axis=-1)

    order = np.argsort(-concatenate("dtScores"), kind="stable")
    image_indices = np.repeat(list(matches), [len(r["dtScores"]) for r in matches.values()])[order]
    is_scored = concatenate("dtIgnore")[:, order] == 0
    is_correct = is_scored & (concatenate("dtMatches")[:, order] != 0)
    box_counts = [np.count_nonzero(result["gtIgnore"] == 0) for result in matches.values()]
    for draw_index, draw in enumerate(draws):
        image_weights = np.bincount(draw, minlength=len(draw))
        if box_count := image_weights[list(matches)] @ box_counts:
            correct = (is_correct * image_weights[image_indices]).cumsum(1)
            precision = correct / (is_scored * image_weights[image_indices]).cumsum(1).clip(1)
            # The best precision at each recall or beyond, which is 0 past the last detection.
            envelope = np.maximum.accumulate(np.pad(precision, ((0, 0), (0, 1)))[:, ::-1], axis=1)
            ap[draw_index] = 100 * np.mean(
                [
                    row[np.searchsorted(counts / box_count, recall_levels)]
                    for row, counts in zip(envelope[:, ::-1], correct, strict=True)
                ]
            )
    return ap
