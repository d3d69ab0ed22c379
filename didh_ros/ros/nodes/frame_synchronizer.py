"""Grouping of several cameras' frames by stamp."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
MAX_WAIT_SECONDS = 0.25
_HISTORY_FRAMES = 16
_MAX_MISSES = 3
_MISSES_BEFORE_WARNING = 10
_MAX_LAG_SECONDS = 0.04


class _Arrival(NamedTuple):
    stamp: float
    time: float


@dataclass
class _Camera:
    arrivals: deque[_Arrival] = field(default_factory=lambda: deque(maxlen=_HISTORY_FRAMES))
    header_stamp: float | None = None
    is_stamp_valid: bool = True


@dataclass
class _Pairing:
    """How a partner's frames have matched one camera's."""

    miss_count: int = 0
    """The camera's frames since the last match."""
    lags: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=_MAX_MISSES))
    """How many seconds later the partner's frame arrived, in the last few matches."""


@dataclass
class _PendingSet(Generic[Item]):
    first_arrival: _Arrival
    items: dict[Hashable, Item] = field(default_factory=dict)


class FrameSynchronizer(Generic[Item]):
    """Groups frames whose stamps differ by at most `tolerance` seconds. It never drops a frame.

    A frame waits only for cameras that matched one of its camera's last three frames. It waits at
    most `MAX_WAIT_SECONDS`, and is then released in an incomplete set.
    """

    def __init__(self, cameras: Iterable[Hashable], tolerance: float) -> None:
        self._cameras, self._tolerance = {camera: _Camera() for camera in cameras}, tolerance
        self._pairings = {
            camera: {partner: _Pairing() for partner in self._cameras if partner != camera}
            for camera in self._cameras
        }
        self._pending: list[_PendingSet[Item]] = []

    def add_frame(self, camera: Hashable, stamp: float, now: float, item: Item) -> list[list[Item]]:
        """Add `item`, which arrived at `now`, and return `release_sets(now)`.

        If `stamp` is zero or repeated, the frame is matched by its arrival time.
        """
        state = self._cameras[camera]
        state.is_stamp_valid, state.header_stamp = stamp not in (0, state.header_stamp), stamp
        arrival = _Arrival(stamp if state.is_stamp_valid else now, now)
        state.arrivals.append(arrival)
        self._update_pairings(camera, arrival)
        self._find_set(camera, arrival).items[camera] = item
        return self.release_sets(now)

    def release_sets(self, now: float) -> list[list[Item]]:
        """Remove and return the sets that have nothing more to wait for, oldest first."""
        released: list[list[Item]] = []
        released_cameras: set[Hashable] = set()
        for index, pending in reversed(list(enumerate(self._pending))):
            # A newer set releases the older ones of its cameras, which keeps each in order.
            if released_cameras & pending.items.keys() or not self._is_waiting(pending, now):
                released_cameras.update(pending.items)
                released.insert(0, [pending.items[c] for c in self._cameras if c in pending.items])
                del self._pending[index]
        return released

    def get_warning(self, camera: Hashable, now: float) -> str:
        """Return why `camera` is out of step with the others, or an empty string."""
        pairings = self._pairings[camera]
        if not pairings:
            return ""
        is_unmatched = all(p.miss_count > _MISSES_BEFORE_WARNING for p in pairings.values())
        if is_unmatched and not self._cameras[camera].is_stamp_valid:
            return "its stamps are zero or repeated, so it is dehazed separately: fix the driver"
        # A silent partner, or one with invalid stamps, is the cause of its own mismatch.
        partners = [partner for partner in pairings if self._is_healthy(partner, now)]
        if is_unmatched and partners:
            return (
                "its stamps match no other camera's, so it is dehazed separately: trigger the "
                f"cameras together, or raise sync_tolerance from {self._tolerance:g}"
            )
        lag = max((min(self._pairings[p][camera].lags) for p in partners), default=0.0)
        if lag > _MAX_LAG_SECONDS:
            return f"its frames arrive over {_MAX_LAG_SECONDS * 1e3:.0f} ms after another camera's"
        return ""

    def _is_healthy(self, camera: Hashable, now: float) -> bool:
        state = self._cameras[camera]
        is_recent = state.arrivals and now - state.arrivals[-1].time < MAX_WAIT_SECONDS
        return bool(is_recent and state.is_stamp_valid)

    def _has_reached(self, camera: Hashable, stamp: float) -> bool:
        arrivals = self._cameras[camera].arrivals
        return bool(arrivals) and arrivals[-1].stamp >= stamp

    def _update_pairings(self, camera: Hashable, arrival: _Arrival) -> None:
        for partner, pairing in self._pairings[camera].items():
            pairing.miss_count += 1
            for other in reversed(self._cameras[partner].arrivals):
                if abs(other.stamp - arrival.stamp) <= self._tolerance:
                    reverse_pairing = self._pairings[partner][camera]
                    pairing.miss_count = reverse_pairing.miss_count = 0
                    pairing.lags.append(0.0)
                    reverse_pairing.lags.append(arrival.time - other.time)
                    break

    def _find_set(self, camera: Hashable, arrival: _Arrival) -> _PendingSet[Item]:
        """Return the nearest set by stamp that follows `camera`'s last one, or a new set."""
        best, best_gap = None, self._tolerance
        for pending in reversed(self._pending):
            if camera in pending.items:
                break
            if (gap := abs(pending.first_arrival.stamp - arrival.stamp)) <= best_gap:
                best, best_gap = pending, gap
        if best is None:
            self._pending.append(best := _PendingSet(arrival))
        return best

    def _is_waiting(self, pending: _PendingSet[Item], now: float) -> bool:
        for camera in pending.items:
            newest = next(other for other in reversed(self._pending) if camera in other.items)
            for partner, pairing in self._pairings[camera].items():
                lag = max(pairing.lags)
                is_expected = (
                    pairing.miss_count <= _MAX_MISSES
                    and lag < MAX_WAIT_SECONDS
                    and not self._has_reached(partner, pending.first_arrival.stamp)
                )
                # Once a newer frame exists, only the partner's known lag justifies more waiting.
                timeout = MAX_WAIT_SECONDS if pending is newest else lag + self._tolerance
                is_due = now - pending.first_arrival.time >= min(timeout, MAX_WAIT_SECONDS)
                if partner not in pending.items and is_expected and not is_due:
                    return True
        return False
