"""Removal of timestamp discontinuities from a container's packets, preserving A/V sync."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from didh_ros.io.timeline import MAX_GAP, MAX_JITTER, Timeline

_AVFMT_TS_DISCONT = 0x200  # The format allows discontinuities, as MPEG-TS does.
_DISCONTINUITY_THRESHOLD = Fraction(10)  # Seconds. The default of ffmpeg's -dts_delta_threshold.
_MAX_PENDING_PACKETS = 64
_MIN_AUDIO_INTERVAL = Fraction(1, 10_000)


def get_time_base(stream: Any) -> Fraction:
    """Return the duration of one timestamp tick of `stream`, in seconds."""
    return Fraction(stream.time_base.numerator, stream.time_base.denominator)


@dataclass
class _AudioState:
    timeline: Timeline = field(default_factory=lambda: Timeline(_MIN_AUDIO_INTERVAL))
    offset: Fraction = Fraction(0)
    previous_time: Fraction | None = None
    segment_index: int = 0
    """The video's discontinuity count when this stream last took the video's offset."""
    output_time: Fraction = Fraction(0)


class PacketRetimer:
    """Shifts packet timestamps. The video stream determines each continuous segment's offset."""

    def __init__(self, container: Any, video_stream: Any, rate: Fraction) -> None:
        self.video_timeline = Timeline(1 / rate)
        self._video_index = video_stream.index
        self._video_time = Fraction(0)
        allows_discontinuities = container.format.flags & _AVFMT_TS_DISCONT
        self._max_gap = _DISCONTINUITY_THRESHOLD if allows_discontinuities else MAX_GAP
        self._audio: dict[int, _AudioState] = defaultdict(_AudioState)

    def retime_packets(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Yield `packets` with `pts` and `dts` shifted in place, in order within each stream."""
        pending: deque[Any] = deque()
        for packet in packets:
            if packet.stream.index == self._video_index:
                yield self._retime_video(packet)
            elif packet.stream.type == "audio" and packet.dts is not None:
                pending.append(packet)
            else:
                yield _shift_packet(packet, self.video_timeline.offset)
            while pending and (len(pending) > _MAX_PENDING_PACKETS or self._is_ready(pending[0])):
                yield self._retime_audio(pending.popleft())
        yield from map(self._retime_audio, pending)

    def _retime_video(self, packet: Any) -> Any:
        if packet.dts is not None:
            # A gap during which the audio continues is a dropout, and keeps its duration.
            audio_times = [state.output_time for state in self._audio.values()]
            max_gap = self._max_gap + max([self._video_time, *audio_times]) - self._video_time
            self._video_time = self.video_timeline.map_time(_get_decode_time(packet), max_gap)
        return _shift_packet(packet, self.video_timeline.offset)

    def _is_ready(self, packet: Any) -> bool:
        """Return False for audio that starts a segment which the video has not reached."""
        segment_index = self._audio[packet.stream.index].segment_index
        is_video_ahead = self.video_timeline.discontinuity_count > segment_index
        return is_video_ahead or self._is_continuous(packet)

    def _is_continuous(self, packet: Any) -> bool:
        previous_time = self._audio[packet.stream.index].previous_time
        if previous_time is None:
            return not self.video_timeline.offset
        return -MAX_JITTER <= _get_decode_time(packet) - previous_time <= self._max_gap

    def _retime_audio(self, packet: Any) -> Any:
        state, time = self._audio[packet.stream.index], _get_decode_time(packet)
        if not self._is_continuous(packet):
            state.offset = self.video_timeline.offset
            state.segment_index = self.video_timeline.discontinuity_count
        state.previous_time = time
        # The stream's own timeline resolves any overlap that remains.
        state.output_time = state.timeline.map_time(time + state.offset)
        return _shift_packet(packet, state.output_time - time)


def _get_decode_time(packet: Any) -> Fraction:
    return packet.dts * get_time_base(packet.stream)


def _shift_packet(packet: Any, offset: Fraction) -> Any:
    ticks = round(offset / get_time_base(packet.stream)) if offset else 0
    if packet.pts is not None:
        packet.pts += ticks
    if packet.dts is not None:
        packet.dts += ticks
    return packet
