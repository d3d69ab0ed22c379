"""Selects the frames that a report shows before and after dehazing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2

from didh_ros.detection import Detection, draw_detections
from didh_ros.imaging.arrays import Array

_MAX_EXAMPLES = 4
_EXAMPLE_WIDTH = 960
_MIN_SEPARATION_SECONDS = 1.0


class Example(NamedTuple):
    """One frame, as RGB images with their detections drawn."""

    caption: str
    before: Array
    after: Array


class EvenlySpacedExamples:
    """Keeps up to four `examples`, evenly spaced over a stream of unknown length."""

    def __init__(self) -> None:
        self.examples: list[Example] = []
        self._frame_count, self._stride = 0, 1

    def add_frame(self, create_example: Callable[[], Example]) -> None:
        """Offer the next frame. `create_example` is called only if it is selected."""
        if self._frame_count % self._stride == 0:
            self.examples.append(create_example())
            if len(self.examples) > _MAX_EXAMPLES:
                self.examples, self._stride = self.examples[::2], self._stride * 2
        self._frame_count += 1


class _RankedExample(NamedTuple):
    magnitude: int
    stamp: float | None
    example: Example


class MostChangedExamples:
    """Keeps the two frames whose detections improved most, and the two that worsened most."""

    def __init__(self) -> None:
        self._gains: list[_RankedExample] = []
        self._losses: list[_RankedExample] = []

    @property
    def examples(self) -> list[Example]:
        """The largest gain and the largest loss, then the second largest of each."""
        return [
            ranking[rank].example
            for rank in range(_MAX_EXAMPLES // 2)
            for ranking in (self._gains, self._losses)
            if rank < len(ranking)
        ]

    def add_frame(
        self, change: int, stamp: float | None, create_example: Callable[[], Example]
    ) -> None:
        """Offer a frame whose detections improved by `change`.

        Of frames less than a second apart, which look alike, only the most changed is kept.
        """
        ranking = self._gains if change > 0 else self._losses
        rivals = [
            entry
            for entry in ranking
            if stamp is not None
            and entry.stamp is not None
            and abs(entry.stamp - stamp) < _MIN_SEPARATION_SECONDS
        ] or ranking[_MAX_EXAMPLES // 2 - 1 :]
        if abs(change) > max((entry.magnitude for entry in rivals), default=0):
            ranking[:] = [entry for entry in ranking if all(entry is not r for r in rivals)]
            ranking.append(_RankedExample(abs(change), stamp, create_example()))
            ranking.sort(key=lambda entry: -entry.magnitude)


def render_example(image: Array, detections: Sequence[Detection]) -> Array:
    """Return `image` with its confident `detections` drawn, at most 960 pixels wide."""
    drawn = draw_detections(image, detections)
    width = min(_EXAMPLE_WIDTH, drawn.shape[1])
    height = max(round(len(drawn) * width / drawn.shape[1]), 1)
    return cv2.resize(drawn, (width, height), interpolation=cv2.INTER_AREA)
