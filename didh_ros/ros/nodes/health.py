"""A camera's counters and problems, for /diagnostics."""

from __future__ import annotations

import statistics
import threading
import time
from dataclasses import dataclass, field

OK, WARN, ERROR = 0, 1, 2
_SILENCE_TIMEOUT_SECONDS = 0.9
_LOG_THROTTLE_SECONDS = 5.0
_MAX_CAUSES = 32
TRANSPORT_REMEDY = "give the camera driver the shared-memory profile (`didh doctor` shows how)"


@dataclass
class Report:
    """The fields of one `DiagnosticStatus`."""

    level: int
    message: str
    values: dict[str, str]


@dataclass
class _Period:
    start: float = field(default_factory=time.monotonic)
    received: int = 0
    dropped: int = 0
    lost: int = 0
    latencies: list[float] = field(default_factory=list)
    ages: list[float] = field(default_factory=list)
    problems: dict[str, int] = field(default_factory=dict)


class HealthMonitor:
    """Accumulates the events of `topic` between reports. It is thread-safe."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._lock = threading.Lock()
        self._period = _Period()
        self._totals = dict.fromkeys(("received", "published", "dropped", "lost", "bad"), 0)
        self._last_arrival = time.monotonic()
        self._last_logged: dict[str, float] = {}
        self._lost_by_dds = self._overwritten = 0

    @property
    def is_silent(self) -> bool:
        """Whether the input has timed out."""
        return time.monotonic() - self._last_arrival > _SILENCE_TIMEOUT_SECONDS

    def record_received(self) -> None:
        """Count a received frame."""
        with self._lock:
            self._last_arrival = time.monotonic()
            self._period.received += 1

    def record_dropped(self) -> None:
        """Count a frame that a newer one replaced."""
        with self._lock:
            self._period.dropped += 1

    def record_transport_counts(self, lost: int, overwritten: int) -> None:
        """Record the subscription's cumulative `lost` and `overwritten` counts."""
        with self._lock:
            self._period.lost += lost - self._lost_by_dds
            self._period.dropped += max(overwritten - self._overwritten, 0)
            self._lost_by_dds, self._overwritten = lost, max(overwritten, self._overwritten)

    def record_published(self, latency: float, age: float) -> None:
        """Count a published frame, with seconds since its arrival and since its stamp."""
        with self._lock:
            self._period.latencies.append(latency)
            self._period.ages.append(age)

    def record_problem(self, message: str, level: int, is_bad_frame: bool = False) -> bool:
        """Add `message` to the next report. Return whether the log throttle allows it."""
        now = time.monotonic()
        with self._lock:
            self._totals["bad"] += is_bad_frame
            if len(self._period.problems) < _MAX_CAUSES:
                self._period.problems[message] = level
            # Numbers vary between bad frames, so the throttle's key omits digits.
            cause = "".join(letter for letter in message if not letter.isdigit())
            self._last_logged = {
                known: logged_at
                for known, logged_at in self._last_logged.items()
                if now - logged_at < _LOG_THROTTLE_SECONDS
            }
            if cause in self._last_logged or len(self._last_logged) >= _MAX_CAUSES:
                return False
            self._last_logged[cause] = now
            return True

    def build_report(self, publisher_types: list[str], expected_type: str) -> Report:
        """Return the report since the last call.

        `publisher_types` and `expected_type` are message type names, which explain a timeout.
        """
        with self._lock:
            period, self._period = self._period, _Period()
            silence = time.monotonic() - self._last_arrival
        lost = period.lost
        counts = (period.received, len(period.latencies), period.dropped, lost, 0)
        for name, count in zip(self._totals, counts, strict=True):
            self._totals[name] += count

        problems = dict(period.problems)
        if silence > _SILENCE_TIMEOUT_SECONDS:
            cause = self._describe_silence(publisher_types, expected_type)
            problems[f"no frames on {self._topic} for {silence:.0f} s: {cause}"] = WARN
        elif lost:
            problems[f"{lost} frames were lost in transport: {TRANSPORT_REMEDY}"] = WARN
        if period.dropped > period.received / 4:
            problems["frames arrive faster than they are dehazed: older ones are dropped"] = WARN

        elapsed = max(self._period.start - period.start, 1e-3)
        values = {
            "input_rate_hz": f"{period.received / elapsed:.1f}",
            "output_rate_hz": f"{len(period.latencies) / elapsed:.1f}",
            "latency_ms": _format_median_ms(period.latencies),
            "frame_age_ms": _format_median_ms(period.ages),
            **{f"frames_{name}": str(count) for name, count in self._totals.items()},
        }
        normal = "publishing" if period.latencies else "idle: nothing subscribes to the outputs"
        worst_first = sorted(problems, key=problems.__getitem__, reverse=True)
        return Report(max(problems.values(), default=OK), "; ".join(worst_first) or normal, values)

    def _describe_silence(self, publisher_types: list[str], expected_type: str) -> str:
        if not publisher_types:
            return "nothing publishes it; start the camera, or check the topic's name"
        if expected_type not in publisher_types:
            return f"it carries {publisher_types[0]}, not {expected_type}; check image_transport"
        return f"the camera has stopped, or frames are lost in transport: {TRANSPORT_REMEDY}"


def _format_median_ms(durations: list[float]) -> str:
    return f"{statistics.median(durations) * 1e3:.1f}" if durations else ""
