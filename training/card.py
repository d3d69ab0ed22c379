"""Formats a model's card: its licence, data, scores, known failures and recipe."""

from __future__ import annotations

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from didh_ros.evaluation import tables
from didh_ros.model.provenance import Provenance, TrainingDetector, TrainingSet
from didh_ros.networks.build import Network
from didh_ros.networks.config import NetworkConfig
from training.lineage import remove_machine_path

_USE_DESCRIPTIONS = {
    "pairs": "hazy and clear pairs",
    "transfer": "real haze applied to another scene",
    "rehaze": "haze simulated on known depth",
    "fog": "simulated fog",
    "clear": "clear images, to pass unchanged",
    "unpaired": "real haze with no reference",
    "boxes": "true or model-labelled boxes for the detector",
}


def format_card(
    network: Network, config: NetworkConfig, provenance: Provenance, scores: Sequence[str]
) -> str:
    """Return the card as Markdown. `scores` are paragraphs and tables in Markdown."""
    summary = f"{sum(parameter.numel() for parameter in network.parameters()):,} parameters"
    if provenance.steps:
        lower_bound = "at least " * bool(provenance.legacy_cards)
        summary += f", trained for {lower_bound}{provenance.steps:,} steps in all"
    presets = (
        "`fast`, `balanced` and `accurate`" if config.refiner_widths else "`fast` and `balanced`"
    )
    simulation_note = " Its polarized haze was all simulated." * config.sensor.is_mosaic
    sections = [
        f"# A didh_ros model for the `{config.camera}` camera",
        f"{summary}. Presets: {presets}.{simulation_note}",
        "## Data and terms",
        f"Licence: `{provenance.licence}`. {provenance.terms}",
    ]
    if provenance.other_terms:
        sections += ["Parts of its lineage have further terms:"]
        sections += [_format_list(provenance.other_terms)]
    if provenance.training_sets:
        sections.append(_format_training_sets(provenance.training_sets))
    sections += map(_format_detector, provenance.detectors)
    sections += ["## Scores", *(scores or ["Not measured."])]
    if provenance.known_failures:
        sections += ["## Known failures", _format_list(provenance.known_failures)]
    if provenance.recipe:
        sections += ["## Recipe of the last run", f"```yaml\n{provenance.recipe}```"]
    if provenance.legacy_cards:
        sections += ["## Earlier models", "It derives from these models, whose terms also apply."]
        sections += map(_format_quotation, provenance.legacy_cards)
    return "\n\n".join(sections) + "\n"


def format_scores(report: dict[str, Any]) -> str:
    """Return the command and the table of a `didh bench` JSON report, as Markdown."""
    section = "detector" if report["detector"] else "quality"
    words = []
    for word in shlex.split(report["command"]):
        option, separator, value = word.rpartition("=")
        if option != "--model":  # `evaluate` scores a temporary copy of the model.
            words.append(option + separator + remove_machine_path(value))
    table = tables.format_markdown(tables.build_table(section, report[section]))
    return f"`{shlex.join(words)}`\n\n{table}"


def _format_list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _format_quotation(text: str) -> str:
    quoted = textwrap.indent(text.strip(), "> ", lambda _: True)
    return "\n".join(line.rstrip() for line in quoted.splitlines())


def _format_training_sets(training_sets: Sequence[TrainingSet]) -> str:
    groups: dict[str, list[TrainingSet]] = defaultdict(list)
    for training_set in training_sets:
        groups[training_set.directory].append(training_set)

    def join_distinct(values: list[str]) -> str:
        return "; ".join(dict.fromkeys(filter(None, values)))

    rows = [
        {
            "directory": directory,
            "used for": join_distinct([_USE_DESCRIPTIONS[entry.use] for entry in group]),
            "licence": join_distinct([entry.licence for entry in group]) or "not stated",
            "credit": join_distinct([entry.credit for entry in group]),
        }
        for directory, group in groups.items()
    ]
    return tables.format_markdown(tables.build_table("Data", rows))


def _format_detector(detector: TrainingDetector) -> str:
    facts = [
        f"It was trained through the detector `{detector.name}`",
        detector.credit,
        detector.sha256 and f"SHA-256 `{detector.sha256}`",
    ]
    return "; ".join(filter(None, facts)) + "."
