"""The interface of a back end. A back end holds compiled graphs, and no stream state."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.model.contract import (
    HAZE_PROBABILITY_CHANNEL,
    STATE_SHAPE,
    Controls,
    FrameFormat,
    compute_gate,
)
from didh_ros.model.heads import MAP_SIZE


class HazeEstimate(NamedTuple):
    """The outputs of the frame graph's `ESTIMATE_PART`. Any back end can apply it."""

    correction: Array
    """1 x (2 x channels) x rows x columns: gain less one, then offset, before the gate."""
    haze: float
    next_state: Array
    transmission: Array

    @classmethod
    def from_identity(cls, channels: int) -> HazeEstimate:
        """Return the estimate of clear air, which leaves an image of `channels` unchanged."""
        correction = np.zeros((1, 2 * channels, MAP_SIZE, MAP_SIZE), np.float32)
        state = np.zeros(STATE_SHAPE, np.float32)
        return cls(correction, 0.0, state, np.ones((MAP_SIZE, MAP_SIZE), np.float32))

    @property
    def haze_probability(self) -> float:
        """The probability that there is haze, averaged over time."""
        return float(self.next_state[0, HAZE_PROBABILITY_CHANNEL, 0, 0])

    def compute_weight(self, controls: Controls) -> float:
        """Return the fraction of `correction` to apply: the gate times the strength."""
        probability = max(self.haze_probability, controls.min_haze_probability)
        return compute_gate(probability) * controls.strength


class Stopwatch(dict[str, float]):
    """The seconds that each stage took, by name."""

    def __init__(self) -> None:
        self._last_time = time.perf_counter()

    def record_stage(self, stage: str) -> None:
        """Record the time since the previous stage ended."""
        now = time.perf_counter()
        self[stage], self._last_time = now - self._last_time, now


@dataclass(eq=False)
class BackendInput:
    """One frame on its way through `estimate_maps` and `apply_maps`."""

    samples: Any
    """H x W x channels, contiguous: uint8, uint16, float32 on the CPU, or a tensor on the GPU."""
    output_width: int = 0
    output_dtype: Any = np.uint8
    """Only the `cpu` back end gives uint16 and float32."""
    stages: Stopwatch = field(default_factory=Stopwatch)
    uploaded_to: object = None
    """The GPU runner whose device buffer holds `samples`, once one does."""
    get_prefetched_image: Callable[[], Array] | None = None
    """Returns the resized or demosaiced image, where the CPU computes it beside the network."""


class Backend(ABC):
    """Runs one model with one preset."""

    name: str
    preset: str
    """The preset in effect, which is never `auto`."""
    graph_preset: str
    """The preset of its own graphs. Unlike `preset`, a fallback never changes it."""
    warning = ""
    """Why a slower back end serves as a fallback, or an empty string."""

    @abstractmethod
    def estimate_maps(self, frame: BackendInput, controls: Controls, state: Array) -> HazeEstimate:
        """Run the network on `frame`. `state` is zeros, or the previous estimate's `next_state`.

        Raises:
            BackendError: The back end failed.
        """

    @abstractmethod
    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Any:
        """Return the restored image, rows x columns x channels, refined if `preset` says so.

        It is the caller's to keep, but may be `frame.samples` itself where nothing changes.

        Raises:
            BackendError: The back end failed.
        """

    @abstractmethod
    def prepare_format(self, frame_format: FrameFormat) -> None:
        """Compile whatever the first frame of `frame_format` needs, and wait for it."""

    def load_network(self) -> None:  # noqa: B027 (an optional hook)
        """Compile whatever does not depend on the frame's format."""

    def close(self) -> None:  # noqa: B027 (an optional hook)
        """Free GPU memory, threads and subprocesses."""

    def get_frame_format(self, frame: BackendInput) -> FrameFormat:
        """Return the format that a graph for `frame` is compiled for."""
        return FrameFormat.from_frame(frame.samples, frame.output_width, self.graph_preset)
