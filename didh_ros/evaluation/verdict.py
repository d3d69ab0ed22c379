"""One comparison of a dehazer with no dehazing and with other methods, in plain sentences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_Row = Mapping[str, Any]


def describe_ap_comparison(rows: Sequence[_Row], method: str, raw_method: str) -> str:
    """Compare the AP of `method` with every other row's, and name the best.

    `rows` come from `compute_average_precision`, and `raw_method` names the one with no dehazing.
    The text begins in lower case, so that a caller can say where it was measured.
    """

    def get_name(row: _Row) -> str:
        return "no dehazing" if row["method"] == raw_method else row["method"]

    by_method = {row["method"]: row for row in rows}
    raw, subject = by_method.pop(raw_method), by_method.pop(method)
    others = list(by_method.values())
    scores = [f"{raw['ap']:.1f} with no dehazing"] + [
        f"{row['ap']:.1f} with {get_name(row)} ({row['ap'] - raw['ap']:+.1f})"
        for row in (subject, *others)
    ]
    best = max((raw, *others, subject), key=lambda row: row["ap"])
    margins = []
    for rival in (raw, *others):
        low, high = subject["intervals_against"][rival["method"]]
        difference = subject["ap"] - rival["ap"]
        if low > 0 or high < 0:
            margins.append(f"clearly {'better' if low > 0 else 'worse'} than {get_name(rival)}")
        else:
            margins.append(f"within the margin of error of {get_name(rival)} ({difference:+.1f})")
    is_tie = all(row["ap"] == raw["ap"] for row in rows)
    ranking = "All scores are equal" if is_tie else f"The best score is with {get_name(best)}"
    return (
        f"the detector's score (AP, out of 100) was {join_phrases(scores)}. "
        f"{ranking}: {method} is {join_phrases(margins)}."
    )


def join_phrases(phrases: Sequence[str]) -> str:
    """Return `a`, `a and b`, or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
