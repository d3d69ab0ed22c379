"""Conversion of camera timestamps to host time."""

from __future__ import annotations

from collections.abc import Callable

_SAMPLE_COUNT = 3
_RESYNC_INTERVAL_NS = 2_000_000_000


class ClockMap:
    """Estimates the clock offset every 2 s, by reading `camera_ns` between two `host_ns` calls.

    Arrival times are unsuitable, because a mosaic takes 40 ms on a gigabit link.
    """

    def __init__(self, camera_ns: Callable[[], int], host_ns: Callable[[], int]) -> None:
        self._camera_ns, self._host_ns = camera_ns, host_ns
        self._synchronize_clocks()

    def to_host_time(self, camera_time_ns: int) -> int:
        """Return `camera_time_ns` in host nanoseconds."""
        if abs(self._host_ns() - self._measured_at) > _RESYNC_INTERVAL_NS:
            self._synchronize_clocks()
        return camera_time_ns + self._offset

    def _synchronize_clocks(self) -> None:
        readings = []
        for _ in range(_SAMPLE_COUNT):
            before, camera, after = self._host_ns(), self._camera_ns(), self._host_ns()
            readings.append((after - before, (before + after) // 2 - camera))
        self._offset, self._measured_at = min(readings)[1], after
