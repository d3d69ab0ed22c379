"""A model's licence and origin, as typed fields of its manifest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

Licence = Literal["commercial", "unknown", "non-commercial"]
LICENCES: tuple[Licence, ...] = get_args(Licence)
"""In ascending order of restrictiveness."""


@dataclass(frozen=True)
class TrainingSet:
    """One use of a data set in training."""

    directory: str
    use: str
    """A recipe's `use`, such as `pairs` or `fog`."""
    licence: str = ""
    credit: str = ""


@dataclass(frozen=True)
class TrainingDetector:
    """A detector whose loss was backpropagated into the weights."""

    name: str
    sha256: str = ""
    credit: str = ""


@dataclass(frozen=True)
class Provenance:
    """The defaults describe a model whose manifest has no `provenance`, as in formats 1 and 2.

    The constructor also accepts the JSON form of `dataclasses.asdict`.

    Raises:
        ValueError: `licence` is not in `LICENCES`.
    """

    licence: Licence = "unknown"
    """What the terms of its training data allow: the most restrictive value in its lineage."""
    terms: str = "Its manifest states no terms: see the README.md beside it."
    """One or two sentences that explain `licence`, which a node logs at start."""
    other_terms: tuple[str, ...] = ()
    """The remaining terms in its lineage, which also apply."""
    steps: int = 0
    """Training steps, including the recorded steps of its starting models."""
    training_sets: tuple[TrainingSet, ...] = ()
    detectors: tuple[TrainingDetector, ...] = ()
    legacy_cards: tuple[str, ...] = ()
    """Opaque Markdown from ancestors that have no typed provenance."""
    recipe: str = ""
    """The settings of its last training run, as YAML."""
    known_failures: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.licence not in LICENCES:
            raise ValueError(f"licence must be one of {', '.join(LICENCES)}, not {self.licence!r}")
        for name in ("other_terms", "legacy_cards", "known_failures"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name, record_type in (("training_sets", TrainingSet), ("detectors", TrainingDetector)):
            records = (
                record_type(**record) if isinstance(record, dict) else record
                for record in getattr(self, name)
            )
            object.__setattr__(self, name, tuple(records))

    def merge_parent(self, parent: Provenance) -> Provenance:
        """Return a copy that includes the licence, terms, steps and origin of `parent`.

        The more restrictive of the two supplies `licence` and `terms`; `self` does in a tie.
        """
        strictest = max(self, parent, key=lambda provenance: LICENCES.index(provenance.licence))
        all_terms = _deduplicate_items(
            self.terms, *self.other_terms, parent.terms, *parent.other_terms
        )
        return replace(
            self,
            licence=strictest.licence,
            terms=strictest.terms,
            other_terms=tuple(terms for terms in all_terms if terms != strictest.terms),
            steps=self.steps + parent.steps,
            training_sets=_deduplicate_items(*self.training_sets, *parent.training_sets),
            detectors=_deduplicate_items(*self.detectors, *parent.detectors),
            legacy_cards=_deduplicate_items(*self.legacy_cards, *parent.legacy_cards),
        )


def _deduplicate_items(*items: Any) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))
