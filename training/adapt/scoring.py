"""Compares models on the held-out segments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from didh_ros import Dehazer
from didh_ros.detection import Detector
from didh_ros.evaluation import detection_metrics
from didh_ros.evaluation.baselines import apply_clahe
from didh_ros.evaluation.coco_boxes import read_boxes
from didh_ros.evaluation.quality import UNTOUCHED_DB, compute_psnr
from didh_ros.evaluation.sources import BOXES_FILE
from didh_ros.imaging.arrays import Array
from didh_ros.io.images import list_images, read_rgb8

START, RAW, CLAHE = "starting model", "no dehazing", "CLAHE"
_BASELINES: dict[str, Callable[[Array], Array]] = {RAW: lambda image: image, CLAHE: apply_clahe}
Row = dict[str, Any]


def compare_models(
    models: Mapping[str, Path],
    fog_directory: Path,
    clear_directory: Path,
    detect: Detector,
    preset: str,
) -> list[Row]:
    """Return a row for each of `models`, which must include `START`, and for each baseline.

    A row has the AP in fog, its gain over `START` with a 95% interval, and the number of clear
    frames that the method changes. The models run with `preset`.
    """
    fog_images = {path.name: read_rgb8(path) for path in list_images(fog_directory)}
    clear_images = [read_rgb8(path) for path in list_images(clear_directory)]
    detections, changed_counts = {}, {}

    def evaluate_method(method: str, process: Callable[[Array], Array]) -> None:
        detections[method] = {name: detect(process(image)) for name, image in fog_images.items()}
        changed_counts[method] = sum(
            compute_psnr(process(image), image) < UNTOUCHED_DB for image in clear_images
        )

    for method, process in _BASELINES.items():
        evaluate_method(method, process)
    for method, model in models.items():
        with Dehazer(model=model, backend="cpu", preset=preset) as dehazer:
            evaluate_method(method, lambda image: dehazer(image).image)
    ground_truth = read_boxes(fog_directory / BOXES_FILE)
    return [
        {key: row[key] for key in ("method", "ap", "gain", "low", "high", "false_share")}
        | {"clear_frames_changed": changed_counts[row["method"]]}
        for row in detection_metrics.compute_average_precision(detections, ground_truth, START)
    ]


def select_best_model(rows: list[Row]) -> Row:
    """Return the model with the highest AP that changes no more clear frames than `START`."""
    start = next(row for row in rows if row["method"] == START)
    eligible = [
        row
        for row in rows
        if row["method"] not in _BASELINES
        and row["clear_frames_changed"] <= start["clear_frames_changed"]
    ]
    return max([start, *eligible], key=lambda row: row["ap"])


def format_summary(rows: list[Row]) -> str:
    """Return one line that compares the best model with `START`, no dehazing and CLAHE."""
    best = select_best_model(rows)
    gain = f"{best['gain']:+.1f} AP (95% interval {best['low']:+.1f} to {best['high']:+.1f})"
    if best["method"] == START:
        summary = "No better: no adapted model beat the starting model, so that is kept."
    elif best["low"] > 0:
        summary = f"Better: the model at {best['method']} gains {gain} over the starting model."
    else:
        summary = (
            f"No better than chance: the best model, at {best['method']}, gains {gain} over the "
            "starting model. It is kept, but only more recordings can show that it helps."
        )
    ap = {row["method"]: row["ap"] for row in rows if row["method"] in _BASELINES}
    ap["the kept model"] = best["ap"]
    return (
        f"{summary} Over {RAW}, the kept model gains {best['ap'] - ap[RAW]:+.1f} AP and {CLAHE} "
        f"{ap[CLAHE] - ap[RAW]:+.1f}: {max(ap, key=ap.__getitem__)} scores highest."
    )
