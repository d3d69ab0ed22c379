"""How much earlier objects are first detected in a sequence, with one method than another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from didh_ros.detection.base import Detection, compute_iou, filter_confident
from didh_ros.evaluation.detection_metrics import DetectionsByMethod

_TRACK_IOU = 0.3
_MAX_GAP_SECONDS = 1.0
_MIN_FRAMES = 3  # A detection in fewer frames is more likely noise than an object.


@dataclass
class _Track:
    """One object, as both methods detect it."""

    last_detection: Detection
    last_stamp: float
    stamps: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    """When the baseline detected it, and when the other method did."""


def compare_first_detections(
    detections: DetectionsByMethod, stamps: Mapping[str, float], baseline: str
) -> list[dict[str, Any]]:
    """Return one row per method other than `baseline`. `stamps` gives each frame's time, in order.

    Confident detections of both methods are linked into tracks by overlap. A method detects an
    object if it does so in three frames, and its lead is the baseline's first time less its own.
    Objects that both detect in the first frame have no measurable lead, and are excluded.
    """
    rows, start = [], next(iter(stamps.values()))
    for method in (name for name in detections if name != baseline):
        first_stamps = [
            [times[0] if len(times) >= _MIN_FRAMES else None for times in track.stamps]
            for track in _link_tracks(detections[baseline], detections[method], stamps)
        ]
        leads = [
            before - after
            for before, after in first_stamps
            if before is not None and after is not None and max(before, after) > start
        ]
        is_detected = [(before is not None, after is not None) for before, after in first_stamps]
        rows.append(
            {
                "method": method,
                "objects": len(leads),
                "earlier": sum(lead > 0 for lead in leads),
                "later": sum(lead < 0 for lead in leads),
                "median_lead_s": float(np.median(leads)) if leads else None,
                "mean_lead_s": float(np.mean(leads)) if leads else None,
                "objects_gained": is_detected.count((False, True)),
                "objects_lost": is_detected.count((True, False)),
            }
        )
    return rows


def _link_tracks(
    before: Mapping[str, list[Detection]],
    after: Mapping[str, list[Detection]],
    stamps: Mapping[str, float],
) -> list[_Track]:
    tracks: list[_Track] = []
    active: list[_Track] = []
    previous_stamp = float("-inf")
    for name, stamp in stamps.items():
        min_stamp = min(previous_stamp, stamp - _MAX_GAP_SECONDS)  # Also under one frame a second.
        active = [track for track in active if track.last_stamp >= min_stamp]
        for method_index, by_frame in enumerate((before, after)):
            unmatched = list(active)
            for detection in filter_confident(by_frame[name]):
                overlaps = [compute_iou(track.last_detection, detection) for track in unmatched]
                if max(overlaps, default=0) >= _TRACK_IOU:
                    track = unmatched.pop(int(np.argmax(overlaps)))
                    track.last_detection, track.last_stamp = detection, stamp
                else:
                    track = _Track(detection, stamp)
                    tracks.append(track)
                    active.append(track)
                track.stamps[method_index].append(stamp)
        previous_stamp = stamp
    return tracks
