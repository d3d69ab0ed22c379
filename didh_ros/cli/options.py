"""Command-line options that several commands share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from didh_ros import settings
from didh_ros.core.config import DehazeConfig
from didh_ros.detection import LABELS_DESCRIPTION
from didh_ros.imaging.frames import check_size
from didh_ros.settings import Setting
from didh_ros.system.commands import Options

PROCESSING_SETTINGS = (
    settings.CAMERA,
    *settings.DEHAZER,
    settings.BITS,
    settings.LINEAR_INPUT,
    *settings.TONE,
    *settings.MOSAIC,
)


def add_settings(parser: argparse.ArgumentParser, declared: Sequence[Setting]) -> None:
    """Add an option for each of the `declared` settings."""
    for setting in declared:
        flag = "--" + setting.name.replace("_", "-")
        if setting.default is False:
            parser.add_argument(flag, action="store_true", help=setting.description)
        elif setting.default is True:
            negated, text = f"--no-{flag[2:]}", f"Do not {setting.description.lower()}"
            parser.add_argument(negated, dest=setting.name, action="store_false", help=text)
        else:
            limits = (
                f" ({setting.constraint_text}; default {setting.default})"
                if setting.default != ""
                else ""
            )
            kind = partial(_parse_argument, setting.parse_value)
            parser.add_argument(
                flag, type=kind, default=setting.default, help=setting.description + limits
            )


def add_topics(parser: argparse.ArgumentParser) -> None:
    """Add `--topic` and `--polar-topic`, which select a bag's cameras."""
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "TOPIC"}
    parser.add_argument("--topic", help="In a bag, take only this camera. Repeatable.", **repeated)
    parser.add_argument(
        "--polar-topic", help="In a bag, a topic that carries a mosaic.", **repeated
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    """Add `--labels`, whose value `detection.parse_labels` parses."""
    parser.add_argument("--labels", default="", metavar="NAMES", help=LABELS_DESCRIPTION)


def build_config(options: Options) -> DehazeConfig:
    """Return the settings among the parsed `options`."""
    return DehazeConfig.from_values(vars(options))


def parse_size(text: str) -> tuple[int, int]:
    """Parse WIDTHxHEIGHT, as an argparse type."""
    return _parse_argument(_parse_dimensions, text)


def parse_count(text: str) -> int:
    """Parse a positive integer, as an argparse type."""
    return _parse_argument(Setting("the count", 1, "", (1, 10**9)).parse_value, text)


def parse_positive_float(text: str) -> float:
    """Parse a positive number, as an argparse type."""
    return _parse_argument(Setting("the value", 1.0, "", (0.001, 10**6)).parse_value, text)


def _parse_dimensions(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)\s*[xX*]\s*(\d+)", text.strip())
    if match is None:
        raise ValueError(f"a size must be WIDTHxHEIGHT, such as 1920x1080, not {text!r}")
    width, height = int(match[1]), int(match[2])
    check_size(width, height)
    return width, height


def _parse_argument(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
