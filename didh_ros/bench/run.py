"""Runs the requested parts of a benchmark, and gathers them in one report."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from didh_ros import detection
from didh_ros.bench import command, compiled_plan, detector_latency, speed, system_info
from didh_ros.bench.summary import summarize_report
from didh_ros.core.config import DehazeConfig
from didh_ros.detection.onnx_detector import OnnxDetector
from didh_ros.evaluation import angles, detection_metrics, quality
from didh_ros.evaluation.baselines import BASELINE_NAMES
from didh_ros.evaluation.clip_evaluation import ClipEvaluation, evaluate_clip
from didh_ros.evaluation.coco_boxes import read_boxes
from didh_ros.evaluation.examples import Example
from didh_ros.evaluation.sources import Clip, SourceOptions, open_clips, resize_frame
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.visibility import HAZY_THRESHOLD
from didh_ros.model.contract import FrameFormat
from didh_ros.model.presets import resolve_preset
from didh_ros.model.storage import open_model

PARTS = ("speed", "live", "quality")
_TIMED_PARTS = ("speed", "encodings", "files", "live", "plan")
_SCORED_PARTS = (
    "quality",
    "quality_by_weather",
    "detector",
    "detector_by_weather",
    "detector_by_haze",
    "first_detection",
)
_TIMED_FRAMES = 30
_DEFAULT_RATE = 30.0
_log = logging.getLogger("didh_ros")


@dataclass(frozen=True)
class BenchmarkPlan:
    """What to measure, as the options of `didh bench` give it."""

    source: Path
    source_options: SourceOptions = field(default_factory=SourceOptions)
    config: DehazeConfig = field(default_factory=DehazeConfig)
    parts: Sequence[str] = ()
    """Empty selects PARTS, without `live` if ROS is not installed."""
    baselines: Collection[str] = BASELINE_NAMES
    sizes: Sequence[tuple[int, int]] = ()
    frames: int | None = None
    seconds: float = 2.0
    live_seconds: float = 5.0
    cameras: int = 1
    detector: str | None = None
    labels: Sequence[str] = ()
    exposure: float = 1.0
    clear: Path | None = None


def run_benchmark(plan: BenchmarkPlan) -> tuple[dict[str, Any], list[Example]]:
    """Return the report, which is plain JSON, and its before-and-after examples.

    A missing dependency raises ImportError, and an invalid detector or annotation file ValueError,
    before anything is measured.
    """
    clips = [
        clip.limit_frames(plan.frames) for clip in open_clips(plan.source, plan.source_options)
    ]
    plan = replace(plan, parts=plan.parts or _get_default_parts())
    _check_requirements(plan, clips)
    detect = detection.load_detector(plan.detector, plan.labels) if plan.detector else None
    if isinstance(detect, OnnxDetector):
        detect.file.check_not_fused()
    report: dict[str, Any] = {
        "source": plan.source.resolve().name,
        "machine": system_info.describe_system(),
    }
    report["settings"] = {**asdict(plan.config), "detector": plan.detector}
    report |= {
        section: [] for section in (*_TIMED_PARTS, *_SCORED_PARTS, "haze", "detector_latency")
    }
    if set(_TIMED_PARTS) & set(plan.parts):
        _measure_timing(clips[0], _get_clip_plan(plan, clips[0], clips), detect, report)
    examples = (
        _evaluate_clips(clips, plan, detect, report)
        if "quality" in plan.parts or plan.detector
        else []
    )
    report["verdict"] = summarize_report(report)
    return report, examples


def _get_default_parts() -> Sequence[str]:
    if find_spec("rclpy"):
        return PARTS
    _log.warning("ROS is not installed, so latency through the nodes is not measured")
    return [part for part in PARTS if part != "live"]


def _check_requirements(plan: BenchmarkPlan, clips: list[Clip]) -> None:
    if "live" in plan.parts and not find_spec("rclpy"):
        raise ImportError(
            "--only live needs ROS: source its setup script, or install the [ros] extra"
        )
    if "plan" in plan.parts and not find_spec("tensorrt_rtx"):
        raise ImportError("--only plan needs TensorRT for RTX: pip install tensorrt-rtx")
    if plan.labels and not plan.detector:
        raise ValueError("--labels needs --detector")
    for boxes in {clip.boxes for clip in clips if clip.boxes and plan.detector}:
        detection_metrics.check_ap_dependencies()
        read_boxes(boxes)


def _get_clip_plan(plan: BenchmarkPlan, clip: Clip, clips: list[Clip]) -> BenchmarkPlan:
    """Route the settings to `clip`, because a bag may hold both RGB and mosaic cameras."""
    rig = [rig_clip.is_mosaic for rig_clip in clips]
    return replace(plan, config=plan.config.select_for_camera(clip.is_mosaic, rig))


def _measure_timing(
    clip: Clip, plan: BenchmarkPlan, detect: detection.Detector | None, report: dict[str, Any]
) -> None:
    items = list(clip.limit_frames(_TIMED_FRAMES).items())
    if not items:
        raise ValueError(f"{clip.name} has no frame that can be read")
    gaps = np.diff([item.stamp for item in items if item.stamp is not None])
    native_rate = 1 / float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else _DEFAULT_RATE
    sizes: Sequence[tuple[int, int] | None] = plan.sizes
    for size in sizes or [None]:
        frames = [resize_frame(item.frame, size) for item in items]
        frames = [frame for frame in frames if frame.pixels.shape == frames[0].pixels.shape]
        if "speed" in plan.parts:
            report["speed"] += speed.measure_speed(
                frames, plan.config, plan.seconds, plan.baselines
            )
        if "encodings" in plan.parts:
            report["encodings"] += speed.measure_encodings(frames[0], plan.config, plan.seconds)
        if "files" in plan.parts:
            report["files"] += command.measure_command(frames, plan.config)
        if "plan" in plan.parts:
            model = open_model(plan.config.model, frames[0].sensor)
            layout = astuple(FrameFormat.from_frame(np.atleast_3d(frames[0].pixels)))[:4]
            preset = resolve_preset(plan.config.preset, model, is_gpu=True)
            frame_format = FrameFormat.from_camera(
                model.sensor, layout, plan.config.output_width, preset=preset
            )
            report["plan"].append(compiled_plan.measure_plan(model, frame_format))
        if detect and not clip.is_mosaic and {"speed", "live"} & set(plan.parts):
            report["detector_latency"] += _measure_detector_latency(frames, plan, detect)
        if "live" in plan.parts:
            from didh_ros.bench import live

            rate = plan.source_options.rate or native_rate
            for config in (plan.config, replace(plan.config, enabled=False, output_width=0)):
                report["live"].append(
                    live.measure_latency(frames, config, rate, plan.live_seconds, plan.cameras)
                )


def _measure_detector_latency(
    frames: Sequence[Frame], plan: BenchmarkPlan, detect: detection.Detector
) -> list[dict[str, Any]]:
    rows = []
    with detector_latency.write_fused_file(detect, frames[0], plan.config) as fused_path:
        names = {detector_latency.ALONE: str(plan.detector)}
        names |= {detector_latency.FUSED: fused_path} if fused_path else {}
        if "speed" in plan.parts:
            detectors = {detector_latency.ALONE: detect}
            if fused_path:
                detectors[detector_latency.FUSED] = detection.load_detector(fused_path)
            rows += detector_latency.measure_in_process(
                frames, plan.config, detectors, plan.seconds
            )
        if "live" in plan.parts:
            rows += detector_latency.measure_through_ros(
                frames, plan.config, names, plan.live_seconds
            )
    return rows


def _evaluate_clips(
    clips: list[Clip],
    plan: BenchmarkPlan,
    detect: detection.Detector | None,
    report: dict[str, Any],
) -> list[Example]:
    clear_clips = (
        open_clips(plan.clear, SourceOptions(plan.source_options.sensor)) if plan.clear else []
    )
    clear_levels = [
        level
        for clip in clear_clips
        for level in evaluate_clip(clip, plan.config, baselines=()).haze
    ]
    examples = []
    for clip in clips:
        result = evaluate_clip(
            clip, _get_clip_plan(plan, clip, clips).config, detect, plan.exposure, plan.baselines
        )
        for part in _SCORED_PARTS:
            report[part] += [{"clip": clip.name, **row} for row in getattr(result, part)]
        report["haze"].append({"clip": clip.name, **_build_haze_row(result, clear_levels)})
        shown = result.examples[: 2 if len(clips) > 2 else None]
        examples += [
            example._replace(caption=f"{clip.name}: {example.caption}") for example in shown
        ]
    if len(clips) > 1:
        report["quality"] += _compute_mean_rows([row for row in report["quality"] if "psnr" in row])
    report["demosaicing"] = [
        row for scene in angles.find_scenes(plan.source) for row in angles.score_demosaicing(scene)
    ]
    return examples


def _build_haze_row(result: ClipEvaluation, clear_levels: list[float]) -> dict[str, Any]:
    hazy = [level for level in result.haze if level >= HAZY_THRESHOLD]
    stamps = [stamp for stamp in result.stamps if stamp is not None]
    return {
        "frames": len(result.haze),
        "hazy_share": len(hazy) / len(result.haze),
        "median": float(np.median(result.haze)),
        "median_when_hazy": float(np.median(hazy)) if hazy else None,
        "preset": result.preset,
        "p50_ms": float(np.median(result.seconds)) * 1e3,
        **({"auc": quality.compute_auc(result.haze, clear_levels)} if clear_levels else {}),
        "over_time": result.haze,
        "seconds": [stamp - stamps[0] for stamp in stamps],
    }


def _compute_mean_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"clip": "mean of the sets", "method": method}
        | {
            score: float(np.mean([row[score] for row in rows if row["method"] == method]))
            for score in ("psnr", "ssim", "ms_ssim", "clipped_fraction")
        }
        for method in dict.fromkeys(row["method"] for row in rows)
    ]
