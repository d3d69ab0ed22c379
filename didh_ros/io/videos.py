"""Reading video files, through PyAV. Frames are upright, progressive, and BGR or grey.

PyAV is imported inside functions, so that image processing does not load FFmpeg.
"""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.io.timeline import Timeline
from didh_ros.io.video.deinterlacer import Deinterlacer
from didh_ros.io.video.packet_times import PacketRetimer, get_time_base
from didh_ros.io.video.pixels import UNSPECIFIED, get_declared_bits, get_default_matrix, to_pixels

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".wmv", ".flv", ".3gp", ".h264", ".h265"),
)
DEFAULT_RATE = Fraction(30)
# FFmpeg also opens text files, still images and playlists as video.
_NON_VIDEO_FORMATS = (
    *("tty", "bin", "idf", "adf"),
    *("image2", "_pipe", "rawvideo"),
    *("concat", "hls", "dash"),
)
_STILL_BRANDS = ("avif", "heic", "heix", "mif1")
_log = logging.getLogger("didh_ros")


class VideoFrame(NamedTuple):
    """H x W grey or H x W x 3 BGR pixels, with their presentation time and duration in seconds."""

    pixels: Array
    time: Fraction
    duration: Fraction | None = None


def is_video(path: Path) -> bool:
    """Return whether FFmpeg opens `path` as a video, or it has a video suffix.

    The suffix alone counts so that a damaged file is reported instead of skipped.
    """
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    try:
        open_container(path).close()
    except (FrameError, OSError):
        return False
    return True


class Video:
    """An open video file. Iterating over it yields `VideoFrame`s with increasing times.

    Raises:
        FrameError: `path` has no video stream with a supported codec.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.container = path, open_container(path)
        self.stream = self.container.streams.best("video")
        self.stream.codec_context.thread_type = "AUTO"
        self.rate = Fraction(
            str(self.stream.guessed_rate or self.stream.average_rate or DEFAULT_RATE)
        )
        self.frame_count: int = self.stream.frames
        """0 if the container does not declare it."""
        self.damaged_count = 0
        """The number of frames that could not be decoded. It is final after iteration."""
        self.first_frame: Any = None
        """The first decoded `av.VideoFrame`, which has the rotation and the colour tags."""
        self._timeline, self._deinterlacer = Timeline(1 / self.rate), Deinterlacer()
        self._retimer = PacketRetimer(self.container, self.stream, self.rate)
        self._time_base = get_time_base(self.stream)
        self._previous_time = Fraction(0)
        self._packet_count = 0
        self._demuxed_end_time = Fraction(0)
        self._leading_pts: list[int] = []
        self._error_times: list[Fraction] = []

    def __iter__(self) -> Iterator[VideoFrame]:
        return (item for item in self.iter_contents() if isinstance(item, VideoFrame))

    @property
    def quarter_turns(self) -> int:
        """The counter-clockwise rotation from the stored frame to the upright one."""
        return round(self.first_frame.rotation / 90) % 4

    @property
    def bits(self) -> int | None:
        """The declared bit depth of uint16 frames. Valid after the first frame."""
        return get_declared_bits(self.first_frame)

    def iter_contents(self) -> Iterator[Any]:
        """Yield `VideoFrame`s, interleaved with the `av.Packet`s of the other streams.

        Frames that cannot be decoded are logged and counted in `damaged_count`.

        Raises:
            FrameError: No frame can be decoded, or the video is HDR.
        """
        for packet in self._retimer.retime_packets(self._demux_packets()):
            if packet.stream.index == self.stream.index:
                yield from self._decode_packet(packet)
            else:
                yield packet
        yield from self._decode_packet(None)
        yield from map(self._convert_frame, self._deinterlacer.flush_frames())
        if self.first_frame is None:
            raise FrameError(f"{self.path} has no frame that can be decoded")
        self._report_damage()
        self._report_conversions()

    def find_max_size(self) -> tuple[int, int] | None:
        """Return the upright (width, height) of the largest key frame, in a separate pass.

        Returns None for MP4 and AVI, which declare one size, and if no key frame is decodable.
        """
        import av

        if {"mp4", "avi"} & set(self.container.format.name.split(",")):
            return None
        sizes = set()
        with closing(open_container(self.path)) as container, suppress(av.FFmpegError):
            stream = container.streams[self.stream.index]
            for packet in container.demux(stream):
                with suppress(av.FFmpegError):  # `iter_contents` reports the damage.
                    # The final, empty packet flushes the decoder.
                    for frame in packet.decode() if packet.is_keyframe or not packet.size else ():
                        size = frame.width, frame.height
                        sizes.add(size[::-1] if round(frame.rotation / 90) % 2 else size)
        return max(sizes, key=math.prod, default=None)

    def close(self) -> None:
        """Close the file."""
        self.container.close()

    def _demux_packets(self) -> Iterator[Any]:
        import av

        try:
            for packet in self.container.demux():
                if packet.size and packet.stream.index == self.stream.index:
                    self._packet_count += 1
                    end_ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                    self._demuxed_end_time = max(
                        self._demuxed_end_time, end_ticks * self._time_base
                    )
                if packet.size:
                    yield packet
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise
            self.damaged_count += 1
            _log.error("%s cannot be read to its end: %s", self.path, error)

    def _decode_packet(self, packet: Any) -> Iterator[VideoFrame]:
        """Decode `packet`, or flush the decoder if it is None."""
        import av

        is_leading = self.first_frame is None and packet is not None and packet.pts is not None
        if is_leading and not packet.is_discard:
            self._leading_pts.append(packet.pts)
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            if not is_leading:
                self._error_times.append(self._previous_time)
            return
        for frame in frames:
            if self.first_frame is None:
                self.first_frame = frame
                self._leading_pts = [pts for pts in self._leading_pts if pts < (frame.pts or 0)]
            if frame.is_corrupt:
                self._error_times.append(self._previous_time)
            if self.container.format.name == "avi":
                frame.pts = frame.dts  # AVI stores no PTS, so FFmpeg's are in decoding order.
            yield from map(self._convert_frame, self._deinterlacer.filter_frame(frame))

    def _convert_frame(self, frame: Any) -> VideoFrame:
        if frame.colorspace == UNSPECIFIED:
            frame.colorspace = get_default_matrix(frame.width, frame.height)
        # An elementary stream has no timestamps.
        timestamp = None if frame.pts is None else frame.pts * self._time_base
        self._previous_time = self._timeline.map_time(timestamp)
        pixels = np.rot90(to_pixels(frame), self.quarter_turns)
        duration = (frame.duration or 0) * self._time_base
        return VideoFrame(pixels, self._previous_time, duration or None)

    def _report_damage(self) -> None:
        self.damaged_count += len(self._leading_pts) + len(self._error_times)
        if self._leading_pts:
            _log.error(
                "%s: %d frames before the first key frame cannot be decoded",
                *(self.path, len(self._leading_pts)),
            )
        if self._error_times:
            _log.error(
                "%s is damaged between %.2f s and %.2f s: undecodable frames are skipped",
                *(self.path, self._error_times[0], self._error_times[-1]),
            )
        if self._demuxed_end_time + 2 / self.rate < self._get_declared_end_time():
            self.damaged_count += max(self.frame_count - self._packet_count, 1)
            _log.error("%s is truncated after %.2f s", self.path, self._previous_time)

    def _report_conversions(self) -> None:
        timelines = (self._retimer.video_timeline, self._timeline)
        if count := sum(timeline.discontinuity_count for timeline in timelines):
            _log.warning("%s: timestamp discontinuities removed: %d", self.path, count)
        if count := self._deinterlacer.interlaced_count:
            _log.warning("%s: %d frames are deinterlaced, at the same frame rate", self.path, count)

    def _get_declared_end_time(self) -> float:
        """Return the end time in the header, or 0 if it is absent or all packets were read."""
        tag = re.fullmatch(r"(\d+):(\d+):([\d.]+)", self.stream.metadata.get("DURATION", ""))
        if tag:
            return 3600 * float(tag[1]) + 60 * float(tag[2]) + float(tag[3])
        if self._packet_count < self.frame_count and self.stream.duration:
            return float(((self.stream.start_time or 0) + self.stream.duration) * self._time_base)
        return 0.0


def open_container(path: Path) -> Any:
    """Open `path` with PyAV. Raise FrameError unless it has a decodable video stream."""
    import av

    try:
        # An absolute path is never parsed as a URL, and the whitelist also applies to playlists.
        container = av.open(str(path.resolve()), options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        if isinstance(error, (FileNotFoundError, PermissionError)):
            raise
        raise FrameError(f"{path} is not a readable video: it may be truncated") from error
    except UnicodeDecodeError as error:
        raise FrameError(
            f"{path} has tags that are not UTF-8: remove them with "
            "`ffmpeg -i IN -c copy -map_metadata -1 OUT`"
        ) from error
    stream = container.streams.best("video")
    is_still = container.metadata.get("major_brand") in _STILL_BRANDS
    if stream is None or is_still or container.format.name.endswith(_NON_VIDEO_FORMATS):
        container.close()
        raise FrameError(f"{path} has no video stream")
    if stream.codec_context is None:
        container.close()
        raise FrameError(f"{path} uses an unsupported video codec")
    return container
