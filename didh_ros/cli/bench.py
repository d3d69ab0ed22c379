"""`didh bench`."""

from __future__ import annotations

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from didh_ros import detection
from didh_ros.cli import options as cli_options
from didh_ros.evaluation.baselines import BASELINE_NAMES
from didh_ros.imaging.sensors import SENSORS
from didh_ros.system.commands import Options, add_command
from didh_ros.system.files import check_overwrite, write_atomically
from didh_ros.system.resources import SAMPLE_IMAGE

_DEFAULT_REPORT = Path("didh_report")
_BASELINES = {name.lower().replace(" ", "-"): name for name in BASELINE_NAMES}


def add_commands(commands: Any) -> None:
    """Add `bench` to the subparsers `commands`."""
    parser = add_command(commands, "bench", run_bench)
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        nargs="?",
        type=Path,
        default=SAMPLE_IMAGE,
        help="A bag, a video, a directory or an image. Default: the shipped sample.",
    )
    add(
        "--report",
        type=Path,
        default=_DEFAULT_REPORT,
        metavar="NAME",
        help="Writes NAME.json and NAME.html.",
    )
    add("--overwrite", action="store_true", help="Replace a report that exists.")
    add(
        "--only",
        action="append",
        choices=("speed", "live", "quality", "encodings", "files", "plan"),
        help="Repeatable. Default: speed, live and quality.",
    )
    add(
        "--size",
        action="append",
        type=cli_options.parse_size,
        default=[],
        metavar="WxH",
        help="Time at this size. Repeatable.",
    )
    add(
        "--baselines",
        type=_parse_baselines,
        default=BASELINE_NAMES,
        metavar="NAMES",
        help=f"Compare with only these: none, or any of {','.join(_BASELINES)}. Default: all.",
    )
    add("--frames", type=cli_options.parse_count, help="Take only the first frames.")
    add(
        "--rate",
        type=cli_options.parse_positive_float,
        metavar="HZ",
        help="Play at this rate; a directory is then a sequence.",
    )
    add(
        "--seconds",
        type=cli_options.parse_positive_float,
        default=2.0,
        help="Seconds of timing for each method.",
    )
    add(
        "--live-seconds",
        type=cli_options.parse_positive_float,
        default=5.0,
        help="Seconds for each run through a node.",
    )
    add(
        "--detector",
        nargs="?",
        const=detection.DEFAULT_DETECTOR,
        metavar="NAME",
        help=f"{detection.DEFAULT_DETECTOR}, which is downloaded; FILE.onnx; or FILE.py:FACTORY.",
    )
    cli_options.add_labels(parser)
    add("--cameras", type=cli_options.parse_count, default=1, help="How many nodes to run at once.")
    add("--boxes", type=Path, metavar="COCO.json", help="Default: boxes.json in the directory.")
    add("--references", type=Path, metavar="DIRECTORY", help="Clear images with the same names.")
    add("--scored", type=Path, metavar="DIRECTORY", help="Masks: white where a reference counts.")
    add(
        "--exposure",
        type=cli_options.parse_positive_float,
        default=1.0,
        help="The frames' exposure relative to their references.",
    )
    add("--clear", type=Path, metavar="SOURCE", help="Clear frames, for the haze level's AUC.")
    cli_options.add_topics(parser)
    cli_options.add_settings(parser, cli_options.PROCESSING_SETTINGS)


def run_bench(options: Options) -> int:
    """Measure speed, latency, image quality and a detector's scores, and write a report."""
    from didh_ros.bench import html_report, run
    from didh_ros.evaluation import sources, tables

    stem = (
        options.report.with_suffix("")
        if options.report.suffix in (".json", ".html")
        else options.report
    )
    json_path, html_path = (Path(f"{stem}.{suffix}") for suffix in ("json", "html"))
    for path in (json_path, html_path):
        check_overwrite(options.boxes, path, options.overwrite or stem == _DEFAULT_REPORT)
    source_options = sources.SourceOptions(
        SENSORS[options.camera],
        options.rate,
        options.topic,
        options.polar_topic,
        options.references,
        options.boxes,
        options.scored,
    )
    plan = run.BenchmarkPlan(
        options.source,
        source_options,
        cli_options.build_config(options),
        parts=options.only or (),
        baselines=options.baselines,
        sizes=options.size,
        frames=options.frames,
        seconds=options.seconds,
        live_seconds=options.live_seconds,
        cameras=options.cameras,
        detector=options.detector,
        labels=detection.parse_labels(options.labels),
        exposure=options.exposure,
        clear=options.clear,
    )
    logging.getLogger("didh_ros").setLevel(logging.WARNING)
    report, examples = run.run_benchmark(plan)
    report["command"] = options.command
    for table in tables.build_tables(report):
        print(tables.format_text(table), end="\n\n")
    print(*report["verdict"], sep="\n", end="\n\n")
    for path, text in (
        (json_path, json.dumps(report, indent=1)),
        (html_path, html_report.render_report(report, examples)),
    ):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, "utf-8", "replace")
    print(f"wrote {json_path} and {html_path}")
    return 0


def _parse_baselines(text: str) -> list[str]:
    keys = [key.strip() for key in text.lower().split(",") if key.strip() != "none"]
    if unknown := [key for key in keys if key not in _BASELINES]:
        raise argparse.ArgumentTypeError(
            f"{unknown[0]!r} is not none or one of {', '.join(_BASELINES)}"
        )
    return [_BASELINES[key] for key in keys]
