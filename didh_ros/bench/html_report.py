"""A report as one HTML page with no external resources."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from didh_ros.bench.columns import COLUMN_DESCRIPTIONS
from didh_ros.evaluation.examples import Example
from didh_ros.evaluation.tables import Table, build_tables
from didh_ros.imaging.arrays import Array
from didh_ros.io import codec

_Lines = Mapping[str, Sequence[Sequence[float]]]


class _Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: _Lines

    @property
    def limits(self) -> list[float]:
        return np.maximum(np.vstack(list(self.lines.values())).max(0), 1e-3).tolist()


def render_report(report: dict[str, Any], examples: Sequence[Example]) -> str:
    """Return the HTML of `report`, with a slider for each of `examples`."""
    latency = {f"{row['node']}, {row['size']}": row["over_time"] for row in report["live"]}
    timed = {
        r["clip"]: list(zip(r["seconds"], r["over_time"], strict=True))
        for r in report["haze"]
        if r["seconds"]
    }
    stills = {
        r["clip"]: list(enumerate(r["over_time"])) for r in report["haze"] if not r["seconds"]
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    templates.filters["jpeg"] = _encode_base64_jpeg
    return templates.get_template("report.html").render(
        source=report["source"],
        verdict=report["verdict"],
        meanings=COLUMN_DESCRIPTIONS,
        tables=build_tables(report),
        examples=examples,
        has_detector=bool(report["detector"]),
        charts=[
            _Chart("Latency over time", "seconds", "ms", _filter_drawable_lines(latency)),
            _Chart("Haze over time", "seconds", "haze", _filter_drawable_lines(timed)),
            _Chart("Haze of each image", "image", "haze", _filter_drawable_lines(stills)),
        ],
        machine=Table("Machine", ["", ""], [list(fact) for fact in report["machine"].items()]),
    )


def _filter_drawable_lines(lines: _Lines) -> _Lines:
    return {name: points for name, points in lines.items() if len(points) > 1}


def _encode_base64_jpeg(image: Array) -> str:
    return base64.b64encode(codec.encode_image(image[..., ::-1], ".jpg", 88).data).decode()
