"""Repair of timestamps that repeat, step back, jump or restart."""

from __future__ import annotations

from collections import deque
from fractions import Fraction

MAX_GAP = Fraction(3600)
"""In seconds. An MP4 sample lasts at most 6.6 hours at 90 kHz."""
MAX_JITTER = Fraction(1, 4)
"""In seconds. A larger backward step is a restart."""
_MIN_INTERVAL = Fraction(1, 1000)


class Timeline:
    """Maps one stream's timestamps, in seconds, to strictly increasing output times.

    Valid intervals are preserved. Jitter is absorbed without changing `offset`, so that the stream
    stays synchronized with others. A discontinuity changes `offset`.

    Args:
        default_interval: The nominal frame interval.
    """

    def __init__(self, default_interval: Fraction) -> None:
        self.offset = Fraction(0)
        """The output time minus the timestamp, in the current continuous segment."""
        self.discontinuity_count = 0
        self._default_interval = default_interval
        self._min_interval = min(_MIN_INTERVAL, default_interval / 2)
        self._valid_intervals: deque[Fraction] = deque(maxlen=2)
        self._previous: tuple[Fraction, Fraction] | None = None
        self._previous_step = Fraction(0)
        self._is_stalled = False

    def map_time(
        self,
        timestamp: Fraction | None,
        max_gap: Fraction = MAX_GAP,
        fallback_interval: Fraction | None = None,
    ) -> Fraction:
        """Return the output time of the next frame.

        Args:
            timestamp: The frame's timestamp, or None if it has none.
            max_gap: A longer forward step is a discontinuity, unless the previous step was similar.
            fallback_interval: The time since the previous frame by an independent clock. It
                replaces an invalid step.
        """
        if self._previous is None:
            timestamp = timestamp or Fraction(0)
            self._previous = timestamp, timestamp + self.offset
            return timestamp + self.offset
        previous_timestamp, previous_output = self._previous
        if timestamp is None:
            timestamp = previous_timestamp + self._default_interval
        step, output = timestamp - previous_timestamp, timestamp + self.offset
        is_jump = step > min(max(max_gap, 2 * self._previous_step), MAX_GAP)
        self._is_stalled &= step < self._min_interval
        if not is_jump and output >= previous_output + self._min_interval:
            if step >= self._min_interval:
                self._valid_intervals.append(step)
        elif (
            is_jump
            or self._is_stalled
            or fallback_interval is not None
            or previous_output - output > MAX_JITTER
        ):
            output = previous_output + self._select_interval(fallback_interval)
            self.offset = output - timestamp
            self.discontinuity_count += 1
            self._is_stalled = abs(step) < self._min_interval
        else:
            output = previous_output + self._default_interval / 2
        self._previous, self._previous_step = (timestamp, output), step
        return output

    def _select_interval(self, fallback_interval: Fraction | None) -> Fraction:
        if fallback_interval is not None and self._min_interval <= fallback_interval <= MAX_GAP:
            return fallback_interval
        # The minimum of two intervals ignores a single gap.
        return min(self._valid_intervals, default=self._default_interval)
