"""Decoding of topics that carry one H.264 or H.265 frame per message."""

from __future__ import annotations

import re
from typing import Any

import av

from didh_ros.errors import FrameError
from didh_ros.imaging.frames import Frame
from didh_ros.io.video.pixels import get_declared_bits, to_pixels

_DECODER_BY_CODEC = {"H.264": "h264", "H.265": "hevc"}
_NAL_HEADER = re.compile(rb"\0\0\x01(.)", re.DOTALL)


class PacketDecoder:
    """Decodes an Annex B stream, and pairs each frame with its own message's header.

    Args:
        codec: `H.264` or `H.265`.
    """

    def __init__(self, codec: str) -> None:
        self.codec = codec
        self._decoder = av.CodecContext.create(_DECODER_BY_CODEC[codec], "r")
        self._header_by_pts: dict[int, Any] = {}
        self._parameter_sets = b""
        self._packet_count = 0
        self._has_decoded_frame = False

    @property
    def pending_count(self) -> int:
        """The number of packets that have produced neither a frame nor an error."""
        return len(self._header_by_pts)

    def decode_packet(self, data: bytes, header: Any) -> list[tuple[Any, Frame]]:
        """Return the (header, frame) pairs that `data` completes, in presentation order.

        Raises:
            FrameError: `data` is empty or damaged, or the stream is HDR.
        """
        if not data:  # FFmpeg treats an empty packet as the end of the stream.
            raise FrameError(f"the {self.codec} message is empty")
        if self._has_no_slice(data):
            self._parameter_sets += data
            return []
        packet, self._parameter_sets = av.Packet(self._parameter_sets + data), b""
        packet.pts = pts = self._packet_count
        self._header_by_pts[pts] = header
        self._packet_count += 1
        try:
            return self._decode_frames(packet)
        except av.FFmpegError as error:
            if not self._has_decoded_frame:
                return []  # A recording may start between key frames.
            del self._header_by_pts[pts]
            raise FrameError(f"the {self.codec} data is damaged: {error}") from error

    def flush_frames(self) -> list[tuple[Any, Frame]]:
        """End the stream, and return the delayed (header, frame) pairs."""
        try:
            return self._decode_frames(None)
        except av.FFmpegError:
            return []  # The lost frames remain in `pending_count`.

    def _has_no_slice(self, data: bytes) -> bool:
        """Return whether `data` has only non-picture NAL units, such as SPS and PPS."""
        first_bytes = b"".join(_NAL_HEADER.findall(data))
        if self.codec == "H.264":
            return bool(first_bytes) and all(byte & 0x1F > 5 for byte in first_bytes)
        return bool(first_bytes) and all(byte >> 1 >= 32 for byte in first_bytes)

    def _decode_frames(self, packet: Any) -> list[tuple[Any, Frame]]:
        frames = [
            (header, frame)
            for frame in self._decoder.decode(packet)
            if (header := self._header_by_pts.pop(frame.pts, None)) is not None
        ]
        self._has_decoded_frame |= bool(frames)
        # An untagged stream stays BT.601 at any size, which is what ROS publishers encode.
        return [
            (header, Frame(to_pixels(frame), bits=get_declared_bits(frame)))
            for header, frame in frames
        ]
