"""One pass over a clip with each method: image quality, haze levels and detections."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import compress, pairwise
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from didh_ros import detection
from didh_ros.core.config import DehazeConfig
from didh_ros.dehazer import Dehazer
from didh_ros.detection import Detection
from didh_ros.evaluation import detection_metrics, polar_baselines, quality
from didh_ros.evaluation.baselines import BASELINE_NAMES, CLASSICAL_METHODS, CLOSED_FORM, RGB_MODEL
from didh_ros.evaluation.coco_boxes import GroundTruth, read_boxes
from didh_ros.evaluation.examples import (
    EvenlySpacedExamples,
    Example,
    MostChangedExamples,
    render_example,
)
from didh_ros.evaluation.first_detection import compare_first_detections
from didh_ros.evaluation.sources import Clip, ClipFrame
from didh_ros.evaluation.tracking import Tracker
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.intensity import tone_map_to_uint8
from didh_ros.imaging.visibility import HAZY_THRESHOLD
from didh_ros.io.images import to_rgb8
from didh_ros.pipeline import Pipeline, configure_for_stills

INPUT, DIDH = "input", "didh"
_TRACKED_METHODS = (INPUT, DIDH, "CLAHE", RGB_MODEL)  # Those given to the detector and trackers.
_DIM_BRIGHTNESS = 110
_HAZE_BIN_EDGES = (0, HAZY_THRESHOLD, 0.4, 0.6, 0.8, 1)

Row = dict[str, Any]


@dataclass
class ClipEvaluation:
    """A clip's results. Each list of rows is a table of the report."""

    quality: list[Row] = field(default_factory=list)
    detector: list[Row] = field(default_factory=list)
    quality_by_weather: list[Row] = field(default_factory=list)
    detector_by_weather: list[Row] = field(default_factory=list)
    """Hazy and clear frames separately, if the clip has both."""
    detector_by_haze: list[Row] = field(default_factory=list)
    first_detection: list[Row] = field(default_factory=list)
    """Only for a sequence."""
    preset: str = "auto"
    """The preset in effect."""
    haze: list[float] = field(default_factory=list)
    stamps: list[float | None] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    """The time to dehaze each frame."""
    examples: list[Example] = field(default_factory=list)
    """The frames whose detections changed most; if none did, evenly spaced hazy frames."""


class _FrameRecord(NamedTuple):
    name: str
    haze: float
    scores: dict[str, Row]
    detections: dict[str, list[Detection]]


def evaluate_clip(
    clip: Clip,
    config: DehazeConfig,
    detect: detection.Detector | None = None,
    exposure: float = 1.0,
    baselines: Collection[str] | Literal[False] = BASELINE_NAMES,
) -> ClipEvaluation:
    """Score the input, the dehazer and the named `baselines` on every frame of `clip`.

    `exposure` is the brightness of the frames relative to their references. Raises ValueError if
    the clip has no readable frame or invalid boxes.
    """
    result, records = ClipEvaluation(), []
    truth = read_boxes(clip.boxes) if detect and clip.boxes else None
    comparator = detection_metrics.FrameComparator(truth)
    hazy_examples, clear_examples = EvenlySpacedExamples(), EvenlySpacedExamples()
    changed_examples = MostChangedExamples()
    trackers: dict[str, Tracker] = defaultdict(Tracker)
    with ExitStack() as stack:
        pipeline = None
        get_rgb_model = cache(
            lambda: stack.enter_context(Dehazer(backend="cpu", preset=result.preset))
        )
        for item in tqdm(clip.items(), clip.name, unit="frame", leave=False, disable=None):
            pipeline = pipeline or stack.enter_context(closing(_open_pipeline(item, config)))
            start = time.perf_counter()
            dehazed = pipeline.dehaze_frame(item.frame, item.stamp)
            result.seconds.append(time.perf_counter() - start)
            result.preset = pipeline.processor.preset
            result.haze.append(dehazed.haze)
            result.stamps.append(item.stamp)
            images = _render_methods(item, dehazed.image, pipeline, baselines or (), get_rgb_model)
            scores = {
                method: _compute_scores(image, images[INPUT], item, exposure)
                for method, image in images.items()
            }
            tracked = {method: images[method] for method in _TRACKED_METHODS if method in images}
            for method, image in tracked.items() if item.stamp is not None else ():
                scores[method] |= trackers[method].update_tracks(image)
            found = _detect_objects(tracked, detect) if detect else {}
            scaled = _scale_to_frame(found, item, images[INPUT])
            records.append(_FrameRecord(item.name, dehazed.haze, scores, scaled))
            create_example = partial(_create_example, images, found)
            spaced_examples = hazy_examples if dehazed.haze >= HAZY_THRESHOLD else clear_examples
            spaced_examples.add_frame(partial(create_example, item.name))
            if detect:
                change, text = comparator.compare_frame(item.name, scaled[INPUT], scaled[DIDH])
                caption = f"{item.name} ({text})"
                changed_examples.add_frame(change, item.stamp, partial(create_example, caption))
    if not records:
        raise ValueError(f"{clip.name} has no frame that can be read")
    result.examples = changed_examples.examples or hazy_examples.examples or clear_examples.examples
    _fill_tables(result, records, truth)
    return result


def _fill_tables(
    result: ClipEvaluation, records: Sequence[_FrameRecord], truth: GroundTruth | None
) -> None:
    def summarize_group(group: Sequence[_FrameRecord], **columns: Any) -> list[Row]:
        with suppress(ValueError):  # None of the group's images may be annotated.
            return [columns | row for row in _summarize_detections(group, truth)]
        return []

    result.quality = _summarize_quality(records)
    result.detector = _summarize_detections(records, truth)
    hazy = [record for record in records if record.haze >= HAZY_THRESHOLD]
    clear = [record for record in records if record.haze < HAZY_THRESHOLD]
    for weather, group in (("hazy", hazy), ("clear", clear)) if hazy and clear else ():
        result.quality_by_weather += [{"weather": weather} | r for r in _summarize_quality(group)]
        result.detector_by_weather += summarize_group(group, weather=weather)
    for haze_range, group in _group_by_haze(records):
        rows = summarize_group(group, haze_level=haze_range, frames=len(group))
        result.detector_by_haze += [
            {key: value for key, value in row.items() if key != "ap_by_class"} for row in rows
        ]
    stamps = {
        record.name: stamp
        for record, stamp in zip(records, result.stamps, strict=True)
        if stamp is not None
    }
    if result.detector and len(stamps) > 1:
        result.first_detection = compare_first_detections(_index_by_method(records), stamps, INPUT)


def _group_by_haze(records: Sequence[_FrameRecord]) -> Iterator[tuple[str, list[_FrameRecord]]]:
    bin_indices = np.digitize([record.haze for record in records], _HAZE_BIN_EDGES[1:-1])
    for index, (low, high) in enumerate(pairwise(_HAZE_BIN_EDGES)):
        if group := list(compress(records, bin_indices == index)):
            yield f"{low:g} to {high:g}", group


def _summarize_quality(records: Sequence[_FrameRecord]) -> list[Row]:
    series: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for method, scores in record.scores.items():
            for key, score in scores.items():
                series[method][key].append(score)
    return [{"method": method, **_summarize_scores(scores)} for method, scores in series.items()]


def _summarize_detections(records: Sequence[_FrameRecord], truth: GroundTruth | None) -> list[Row]:
    if truth:
        return detection_metrics.compute_average_precision(_index_by_method(records), truth, INPUT)
    return detection_metrics.compare_detections(_index_by_method(records), INPUT)


def _index_by_method(records: Sequence[_FrameRecord]) -> detection_metrics.DetectionsByMethod:
    indexed: detection_metrics.DetectionsByMethod = defaultdict(dict)
    for record in records:
        for method, detections in record.detections.items():
            indexed[method][record.name] = detections
    return indexed


def _create_example(
    images: dict[str, Array], found: dict[str, list[Detection]], caption: str
) -> Example:
    return Example(caption, *(render_example(images[m], found.get(m, [])) for m in (INPUT, DIDH)))


def _detect_objects(
    images: dict[str, Array], detect: detection.Detector
) -> dict[str, list[Detection]]:
    raw = detect(images[INPUT])
    return {
        method: raw if np.array_equal(image, images[INPUT]) else detect(image)
        for method, image in images.items()
    }


def _scale_to_frame(
    found: dict[str, list[Detection]], item: ClipFrame, image: Array
) -> dict[str, list[Detection]]:
    """Scale boxes from `image` to the frame, whose pixels true boxes use at any `output_width`."""
    scale = np.tile(np.divide(item.frame.pixels.shape[1::-1], image.shape[1::-1]), 2)
    return {
        method: [
            detection._replace(box=tuple((scale * detection.box).tolist()))
            for detection in detections
        ]
        for method, detections in found.items()
    }


def _open_pipeline(first: ClipFrame, config: DehazeConfig) -> Pipeline:
    config = replace(config, camera=first.frame.sensor.name)
    return Pipeline(configure_for_stills(config) if first.stamp is None else config)


def _render_methods(
    item: ClipFrame,
    dehazed: Array,
    pipeline: Pipeline,
    baselines: Collection[str],
    get_rgb_model: Callable[[], Dehazer],
) -> dict[str, Array]:
    passthrough = pipeline.render_passthrough(item.frame)
    images = {
        INPUT: to_rgb8(passthrough.pixels, passthrough.bgr),
        DIDH: to_rgb8(dehazed, item.frame.bgr),
    }
    if not item.frame.sensor.is_mosaic:
        return images | {
            name: method(images[INPUT])
            for name, method in CLASSICAL_METHODS.items()
            if name in baselines
        }
    if CLOSED_FORM in baselines:
        config, planes = pipeline.config, pipeline.compute_planes(item.frame)
        radiance = np.ascontiguousarray(polar_baselines.dehaze_closed_form(planes)[..., ::-1])
        closed_form = tone_map_to_uint8(
            radiance, (0, planes.white), config.linear, config.white_balance
        )
        images[CLOSED_FORM] = to_rgb8(cv2.resize(closed_form, passthrough.pixels.shape[1::-1]))
    if RGB_MODEL in baselines:
        dehazed_as_rgb = get_rgb_model()(passthrough.pixels, item.stamp, bgr=True).image
        images[RGB_MODEL] = to_rgb8(dehazed_as_rgb)
    return images


def _compute_scores(
    image: Array, original: Array, item: ClipFrame, exposure: float
) -> dict[str, Any]:
    scores: dict[str, Any] = {"clipped_fraction": quality.compute_clipped_fraction(image)}
    if item.reference is None:
        scores["change"] = quality.compute_psnr(image, original)
        scores["far_contrast"] = quality.compute_far_contrast_gain(image, original)
        scores["contrast"] = quality.compute_local_contrast(image) / quality.compute_local_contrast(
            original
        )
        if 0 < (brightness := original.mean()) < _DIM_BRIGHTNESS:
            scores["dim_brightness"] = image.mean() / brightness
    else:
        actual, reference = image.astype(np.float32), item.reference.astype(np.float32)
        size = min(actual.shape[1::-1], reference.shape[1::-1])
        actual, reference = (
            cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (actual, reference)
        )
        scored = item.scored
        if scored is not None:
            scored = cv2.resize(scored.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
        actual = np.minimum(actual / exposure, 255)
        scores["psnr"] = quality.compute_psnr(actual, reference, scored)
        if scored is not None:
            actual[~scored] = reference[~scored]
        scores |= {
            "ssim": quality.compute_ssim(actual, reference),
            "ms_ssim": quality.compute_ms_ssim(actual, reference),
        }
    if item.stamp is not None:
        scores["broad_change"] = quality.compute_low_frequency_change(image, original)
    return scores


def _summarize_scores(scores: dict[str, list[Any]]) -> dict[str, float]:
    summary: dict[str, float] = {
        name: float(np.mean(scores[name])) for name in ("psnr", "ssim", "ms_ssim") if name in scores
    }
    summary["clipped_fraction"] = float(np.mean(scores["clipped_fraction"]))
    if "change" in scores:
        summary["against_input_median_db"] = float(np.median(scores["change"]))
        summary["against_input_least_db"] = min(scores["change"])
        summary["untouched"] = sum(change >= quality.UNTOUCHED_DB for change in scores["change"])
        summary["far_contrast_gain"] = float(np.median(scores["far_contrast"]))
        summary["local_contrast_gain"] = float(np.median(scores["contrast"]))
    if "dim_brightness" in scores:
        summary["least_brightness_if_dim"] = float(min(scores["dim_brightness"]))
    for name in ("orb_inliers", "klt_tracks"):
        if name in scores:
            summary[name] = float(np.mean(scores[name]))
    if len(scores.get("broad_change", ())) > 2:
        summary["flicker"] = quality.compute_flicker(scores["broad_change"])
    return summary
