"""Everything that one frame of a camera leaves for the next."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from didh_ros.backends.base import HazeEstimate
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.bit_depth import BitDepthEstimator
from didh_ros.imaging.borders.border import Border
from didh_ros.imaging.inference_skip import InferenceSkipPolicy
from didh_ros.imaging.linear_camera import LinearInputEncoder
from didh_ros.imaging.visibility import VisibilityEstimator
from didh_ros.model.contract import STATE_SHAPE

_SMOOTHING_SECONDS = 0.3
_MAX_GAP_SECONDS = 1.0


@dataclass
class StreamState:
    """One camera's state. Frames and stills alike update it; a still first restarts it."""

    bit_depth: BitDepthEstimator = field(default_factory=BitDepthEstimator)
    linear_encoder: LinearInputEncoder = field(default_factory=LinearInputEncoder)
    """Holds the automatic white balance under `linear_input`."""
    border: Border = field(default_factory=Border)
    visibility: VisibilityEstimator = field(default_factory=VisibilityEstimator)
    frame_shape: tuple[int, ...] = ()
    frame_stamp: float | None = None
    """Of the previous frame, in seconds. None after a still."""
    estimate: HazeEstimate | None = None
    """The network's latest estimate, which the next one is smoothed against."""
    estimate_stamp: float | None = None
    skip_policy: InferenceSkipPolicy | None = None
    """Set while `estimate` found clear air, so that later frames may reuse it."""

    def reset(self) -> None:
        """Forget every earlier frame."""
        vars(self).update(vars(StreamState()))

    def reset_smoothing(self) -> None:
        """Make the next estimate independent of earlier ones."""
        self.estimate = self.estimate_stamp = self.skip_policy = None

    def advance_stream(self, stamp: float | None, shape: tuple[int, ...]) -> float:
        """Record a new frame, and return the seconds since the previous one.

        A still, a change of `shape`, or a `stamp` that jumps or does not advance restarts the
        stream and returns 0, so that a driver that sets no stamps cannot freeze the maps.
        """
        interval = _compute_interval(self.frame_stamp, stamp) if shape == self.frame_shape else 0.0
        self.frame_shape, self.frame_stamp = shape, stamp
        if not interval:
            self.reset_smoothing()
            self.border, self.visibility = Border(), VisibilityEstimator()
        return interval

    def get_smoothing_inputs(self, stamp: float | None) -> tuple[float, Array]:
        """Return the frame graph's `carry` and `state` for a frame at `stamp`."""
        carry = compute_carry(_compute_interval(self.estimate_stamp, stamp))
        if carry and self.estimate:
            return carry, self.estimate.next_state
        return 0.0, np.zeros(STATE_SHAPE, np.float32)


def compute_carry(interval: float) -> float:
    """Return the weight of a value from `interval` seconds ago. An interval of 0 gives 0."""
    return math.exp(-interval / _SMOOTHING_SECONDS) if interval else 0.0


def _compute_interval(earlier: float | None, later: float | None) -> float:
    if earlier is None or later is None or not 0 < later - earlier <= _MAX_GAP_SECONDS:
        return 0.0
    return later - earlier
