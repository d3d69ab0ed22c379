"""Timed frames from a directory of images or from a bag's camera, for conversion to video."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import Sensor
from didh_ros.io.images import extract_frames, read_image_file
from didh_ros.io.timeline import Timeline
from didh_ros.offline.files import isolate_failure

if TYPE_CHECKING:
    from didh_ros.io.bags.cameras import CameraReader

# A stamp may advance this many seconds more than the record time before it counts as a jump.
_MAX_STAMP_LEAD = Fraction(1, 2)
_NANOSECOND = Fraction(1, 10**9)
_log = logging.getLogger("didh_ros")


def iter_image_frames(
    paths: Sequence[Path], sensor: Sensor, rate: Fraction, counts: Counter[str]
) -> Iterator[tuple[Frame, Fraction]]:
    """Yield every page of `paths` with its time at `rate`.

    An unreadable file is counted in `counts["failed"]`, and leaves a gap of one frame.
    """
    times = (index / rate for index in count())
    for path in paths:
        frames = []
        with isolate_failure(path, counts):
            frames = extract_frames(read_image_file(path), sensor)
        if not frames:
            next(times)
        yield from zip(frames, times, strict=False)


def iter_camera_frames(
    reader: CameraReader, rate: Fraction, counts: Counter[str]
) -> Iterator[tuple[Frame, Fraction]]:
    """Yield a bag camera's frames with increasing times, and update `counts["failed"]`.

    Times follow the header stamps. Where those repeat, step back or jump, they follow the record
    times, or else `rate`.
    """
    timeline, previous_record_time = Timeline(1 / rate), 0
    for header, frame, record_time in reader.iter_frames():
        record_interval = (record_time - previous_record_time) * _NANOSECOND
        previous_record_time = record_time
        stamp = header.stamp.sec + header.stamp.nanosec * _NANOSECOND
        max_gap = max(record_interval, Fraction(0)) + _MAX_STAMP_LEAD
        yield frame, timeline.map_time(stamp, max_gap, record_interval)
    counts["failed"] += reader.failed_count
    if timeline.discontinuity_count:
        _log.warning(
            "%s: invalid stamp intervals replaced: %d",
            *(reader.camera.name, timeline.discontinuity_count),
        )
