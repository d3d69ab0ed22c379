"""A report's findings in a few plain sentences."""

from __future__ import annotations

from typing import Any

from didh_ros.bench.detector_latency import ALONE, FUSED, SEPARATE
from didh_ros.evaluation.clip_evaluation import DIDH, INPUT
from didh_ros.evaluation.verdict import describe_ap_comparison, join_phrases

_Row = dict[str, Any]
_MIN_RELIABLE_FRAMES = 30  # A bootstrap over fewer understates the margin of error.


def summarize_report(report: dict[str, Any]) -> list[str]:
    """Return paragraphs on how much of `report` was hazy, what detection gained, and the cost."""
    sentences = []
    for haze in report["haze"]:
        name = f"{haze['clip']}: " * (len(report["haze"]) > 1)
        sentences.append(
            name + " ".join([_describe_haze(haze), *_describe_detection(report, haze)])
        )
        sentences += [
            name + _describe_first_detection(row)
            for row in report["first_detection"]
            if (row["clip"], row["method"]) == (haze["clip"], DIDH)
            and (row["objects"] or row["objects_gained"] or row["objects_lost"])
        ]
    if report["haze"] and not report["detector"]:
        sentences.append("No detector was run. Add --detector to see what yours gains.")
    return sentences + _describe_cost(report) + _describe_latency(report["detector_latency"])


def _describe_haze(haze: _Row) -> str:
    frames = f"{haze['frames']:,} frame{'s' * (haze['frames'] != 1)}"
    if not haze["hazy_share"]:
        return f"There was no haze in the {frames}."
    return (
        f"{haze['hazy_share']:.0%} of the {frames} had haze, typically "
        f"{haze['median_when_hazy']:.2f} on a scale from 0, clear, to 1, opaque."
    )


def _describe_detection(report: dict[str, Any], haze: _Row) -> list[str]:
    dominant_weather = "hazy" if haze["hazy_share"] >= 0.5 else "clear"
    rows = [row for row in report["detector_by_weather"] if row["clip"] == haze["clip"]] or [
        row | {"weather": dominant_weather}
        for row in report["detector"]
        if row["clip"] == haze["clip"]
    ]
    sentences = []
    for weather, where in (("hazy", "In the haze"), ("clear", "In clear air")):
        by_method = {row["method"]: row for row in rows if row["weather"] == weather}
        if not by_method:
            continue
        if "ap" in by_method[DIDH]:
            comparison = describe_ap_comparison(list(by_method.values()), DIDH, INPUT)
        else:
            raw_count = by_method.pop(INPUT)["detections"]
            counts = [f"to {row['detections']:,} with {name}" for name, row in by_method.items()]
            comparison = f"confident detections went from {raw_count:,} {join_phrases(counts)}."
        sentences.append(f"{where}, {comparison}")
    if rows and haze["frames"] < _MIN_RELIABLE_FRAMES:
        sentences.append(f"With under {_MIN_RELIABLE_FRAMES} frames, this is only a rough guide.")
    if rows and "ap" not in rows[0]:
        sentences.append("With no true boxes, it is not known how many of them are right.")
    return sentences


def _describe_first_detection(row: _Row) -> str:
    exclusive = (
        f"Objects detected only with didh: {row['objects_gained']:,}; only without it: "
        f"{row['objects_lost']:,}."
    )
    if not row["objects"]:
        return exclusive
    lead = row["mean_lead_s"]
    return (
        f"With didh, objects were first detected {abs(lead):.2f} s "
        f"{'later' if lead < 0 else 'earlier'} on average: of {row['objects']:,} detected both "
        f"ways, {row['earlier']:,} earlier and {row['later']:,} later. {exclusive}"
    )


def _describe_latency(rows: list[_Row]) -> list[str]:
    phrases = {
        ALONE: "with the detector alone",
        FUSED: "with the fused graph",
        SEPARATE: "with a separate dehazer",
    }
    groups: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        phrase = f"{row['p50_ms']:.1f} ms {phrases[row['chain']]}"
        groups.setdefault((row["size"], row["route"]), []).append(phrase)
    return [
        f"From a {size} frame to its detections, {route}, took {join_phrases(times)}."
        for (size, route), times in groups.items()
    ]


def _describe_cost(report: dict[str, Any]) -> list[str]:
    sentences = [
        f"A frame of {row['size']} took {row['p50_ms']:.1f} ms on the {row['method'].split()[1]} "
        f"back end, with {row['cpu_cores']:.1f} processor cores busy meanwhile."
        for row in report["speed"]
        if row["stages_ms"]
    ] or [f"A frame took {row['p50_ms']:.1f} ms to dehaze." for row in report["haze"][:1]]
    for dehazing, forwarding in zip(report["live"][::2], report["live"][1::2], strict=True):
        if "p50_ms" in dehazing and "p50_ms" in forwarding:
            sentences.append(
                f"Through ROS it reached a subscriber in {dehazing['p50_ms']:.1f} ms, against "
                f"{forwarding['p50_ms']:.1f} ms when only forwarded."
            )
    return sentences
