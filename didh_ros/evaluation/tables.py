"""A report's tables, for the terminal, the HTML report and model cards."""

from __future__ import annotations

from typing import Any, NamedTuple

from tabulate import tabulate

_TITLES = {
    "detector": "Detector",
    "detector_by_weather": "Detector, hazy and clear frames",
    "detector_by_haze": "Detector, by haze level",
    "first_detection": "First detection of each object, against no dehazing",
    "detector_latency": "Latency, camera to detections",
    "speed": "Speed, uint8 in to uint8 out",
    "encodings": "Encodings, message to image",
    "files": "didh dehaze, files to files",
    "live": "Through real nodes, publish to receive",
    "plan": "TensorRT's compiled plan",
    "quality": "Image quality",
    "quality_by_weather": "Image quality, hazy and clear frames",
    "haze": "Haze level",
    "demosaicing": "Demosaicing, PSNR of the angles",
}
_DECIMALS = {
    **dict.fromkeys(("ssim", "ms_ssim", "confidence_change", "auc", "false_share"), 3),
    "clipped_fraction": 4,
}
_EXCLUDED_KEYS = ("over_time", "seconds", "intervals_against")


class Table(NamedTuple):
    """A table of formatted cells."""

    title: str
    header: list[str]
    rows: list[list[str]]


def build_tables(report: dict[str, Any]) -> list[Table]:
    """Return a table for each non-empty section of `report`."""
    return [
        build_table(title, report[section])
        for section, title in _TITLES.items()
        if report.get(section)
    ]


def build_table(title: str, rows: list[dict[str, Any]]) -> Table:
    """Format `rows`, with a column for each key that any of them has."""
    keys = list(dict.fromkeys(key for row in rows for key in row if key not in _EXCLUDED_KEYS))
    cells = [[_format_cell(key, row.get(key)) for key in keys] for row in rows]
    return Table(title, [key.replace("_", " ") for key in keys], cells)


def format_text(table: Table) -> str:
    """Return `table` as aligned plain text, under its title."""
    return f"{table.title}\n{tabulate(table.rows, table.header, 'plain', disable_numparse=True)}"


def format_markdown(table: Table) -> str:
    """Return `table` as GitHub Markdown, without its title."""
    rows = [[cell.replace("|", "\\|") for cell in row] for row in table.rows]
    return tabulate(rows, table.header, "github", disable_numparse=True)


def _format_cell(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_cell(name, part)}" for name, part in value.items())
    if isinstance(value, float):
        return f"{value:.{_DECIMALS.get(key, 2)}f}"
    return "" if value is None else "".join(c if c.isprintable() else "?" for c in str(value))
