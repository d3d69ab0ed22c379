"""The time base for temporal smoothing."""

from __future__ import annotations


class FrameClock:
    """Advances with header stamps, or with arrival times while the stamps are zero or repeated."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._was_stuck = False
        self._stamp_offset = 0.0

    def update_time(self, stamp: float, arrival: float) -> float:
        """Return the time of a frame with `stamp` and `arrival` time, all in seconds."""
        if self._last is not None:
            last_stamp, last_arrival = self._last
            is_stuck = stamp == last_stamp
            # The first stamp after a repeated one jumps by more than one frame interval.
            if is_stuck or self._was_stuck:
                self._stamp_offset += (arrival - last_arrival) - (stamp - last_stamp)
            self._was_stuck = is_stuck
        self._last = (stamp, arrival)
        return stamp + self._stamp_offset
