"""Writing video files, through PyAV: H.264 if the container supports it."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.resizing import Size, resize_image
from didh_ros.io.video.auxiliary_streams import AuxiliaryStreamWriter, copy_tags
from didh_ros.io.video.packet_times import get_time_base
from didh_ros.io.video.pixels import BT709, BT2020, get_default_matrix, to_yuv_frame
from didh_ros.io.videos import DEFAULT_RATE, Video, VideoFrame
from didh_ros.system.files import write_atomically

_H264_ENCODER, _X264_OPTIONS = "libx264", {"crf": "18", "preset": "medium"}
_OPTIONS_BY_ENCODER = {
    _H264_ENCODER: _X264_OPTIONS,
    "libx265": _X264_OPTIONS | {"x265-params": "log-level=error"},
    "vp9": {"crf": "20", "b": "0"},
}
_LEGACY_ENCODER_OPTIONS = {"qmax": "4"}
_ENCODER_BY_ELEMENTARY_FORMAT = {"h264": _H264_ENCODER, "hevc": "libx265"}
_DEFAULT_TIME_BASE = Fraction(1, 90_000)
_ROTATION_FORMATS = ("mp4", "mov", "ipod", "3gp", "matroska", "webm")
_LIMITED_RANGE = 1
_log = logging.getLogger("didh_ros")


def write_video(
    path: Path,
    contents: Iterable[Any],
    rate: Fraction = DEFAULT_RATE,
    source_video: Video | None = None,
    size: Size | None = None,
) -> int:
    """Write a video atomically, and return the number of auxiliary streams that lost packets.

    Args:
        path: The output file. Its suffix selects the container.
        contents: uint8 `VideoFrame`s with increasing times, and any packets of `source_video`.
        rate: The nominal frame rate.
        source_video: The video whose other streams, tags, geometry and colour tags are copied.
        size: The upright (width, height) that frames are scaled to fit. Defaults to the first's.

    Raises:
        FrameError: `contents` has no frame.
        OSError: Encoding or writing failed.
    """
    import av

    contents, leading_packets = iter(contents), []
    while not isinstance(first_frame := next(contents, None), VideoFrame):
        if first_frame is None:
            raise FrameError(f"there is no frame to write to {path}")
        leading_packets.append(first_frame)
    width, height = size or first_frame.pixels.shape[1::-1]
    has_custom_tags = source_video and any("." in name for name in source_video.container.metadata)
    options = {"movflags": "use_metadata_tags"} if has_custom_tags else {}
    try:
        with (
            write_atomically(path) as temporary_path,
            av.open(str(temporary_path), "w", options=options) as container,
        ):
            video_writer = _VideoStreamWriter(container, (width, height), rate, source_video)
            auxiliary_writer = source_video and AuxiliaryStreamWriter(container, source_video)
            for item in chain(leading_packets, [first_frame], contents):
                if isinstance(item, VideoFrame):
                    video_writer.write_frame(item)
                elif auxiliary_writer:
                    auxiliary_writer.write_packet(item)
            video_writer.flush_encoder()
            damaged_stream_count = auxiliary_writer.finalize_streams() if auxiliary_writer else 0
    except av.FFmpegError as error:
        raise OSError(f"cannot write {path}, so it is discarded: {error.strerror}") from error
    if video_writer.resized_count:
        _log.warning(
            "%s: %d frames of another size are scaled to fit %dx%d",
            *(path, video_writer.resized_count, width, height),
        )
    return damaged_stream_count


class _VideoStreamWriter:
    def __init__(
        self, container: Any, size: Size, rate: Fraction, source_video: Video | None
    ) -> None:
        self._container, self._shape = container, size[::-1]
        format_name = container.format.name
        encoder = _select_encoder(container)
        options = _OPTIONS_BY_ENCODER.get(encoder, _LEGACY_ENCODER_OPTIONS)
        self._time_base = get_time_base(source_video.stream) if source_video else _DEFAULT_TIME_BASE
        if format_name == "avi":  # It stores no timestamps, so it cannot reorder frames.
            options, self._time_base = options | {"bf": "0"}, 1 / rate
        self._stream = container.add_stream(encoder, rate, options, time_base=self._time_base)
        self._quarter_turns = (
            source_video.quarter_turns if source_video and format_name in _ROTATION_FORMATS else 0
        )
        self._previous_pts: int | None = None
        self._duration_by_pts: dict[int, int] = {}
        self.resized_count = 0

        self._codec = codec = self._stream.codec_context
        codec.thread_type = "AUTO"
        codec.width, codec.height = size[::-1] if self._quarter_turns % 2 else size
        # Chroma subsampling requires even dimensions.
        preferred = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
        supported = [video_format.name for video_format in codec.codec.video_formats]
        codec.pix_fmt = preferred if preferred in supported else supported[0]
        codec.colorspace = get_default_matrix(codec.width, codec.height)
        codec.color_range = _LIMITED_RANGE
        if source_video:
            self._copy_properties(source_video, has_matrix_tag=encoder in _OPTIONS_BY_ENCODER)

    def write_frame(self, frame: VideoFrame) -> None:
        pixels = frame.pixels
        if pixels.shape[:2] != self._shape:
            pixels = _letterbox_image(pixels, *self._shape)
            self.resized_count += 1
        yuv_frame = to_yuv_frame(
            np.rot90(pixels, -self._quarter_turns), self._codec.pix_fmt, self._codec.colorspace
        )
        pts = round(frame.time / self._time_base)
        if self._previous_pts is not None:
            pts = max(pts, self._previous_pts + 1)  # Distinct times can round to the same tick.
        yuv_frame.pts = self._previous_pts = pts
        yuv_frame.time_base = self._time_base
        self._duration_by_pts[pts] = round((frame.duration or 0) / self._time_base)
        self._mux_packets(self._stream.encode(yuv_frame))

    def flush_encoder(self) -> None:
        self._mux_packets(self._stream.encode(None))

    def _mux_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._duration_by_pts.pop(packet.pts, 0) or packet.duration
            self._container.mux(packet)

    def _copy_properties(self, source_video: Video, has_matrix_tag: bool) -> None:
        codec, source = self._codec, source_video.first_frame
        copy_tags(source_video.stream, self._stream)
        if has_matrix_tag and source.colorspace in (BT709, BT2020):
            codec.colorspace = source.colorspace
        codec.color_primaries, codec.color_trc = source.color_primaries, source.color_trc
        if aspect := source_video.stream.sample_aspect_ratio:
            aspect = Fraction(aspect.numerator, aspect.denominator)
            is_transposed = (source_video.quarter_turns - self._quarter_turns) % 2
            codec.sample_aspect_ratio = 1 / aspect if is_transposed else aspect
        matrix = source.side_data.get("DISPLAYMATRIX")
        if matrix and self._container.format.name in _ROTATION_FORMATS:
            self._stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())


def _select_encoder(container: Any) -> str:
    format_name = container.format.name
    if format_name in _ENCODER_BY_ELEMENTARY_FORMAT:
        return _ENCODER_BY_ELEMENTARY_FORMAT[format_name]
    supports_h264 = _H264_ENCODER in container.supported_codecs or format_name in ("mpegts", "mpeg")
    return _H264_ENCODER if supports_h264 else container.default_video_codec


def _letterbox_image(pixels: Array, height: int, width: int) -> Array:
    """Scale `pixels` to fit `width` x `height` at the same aspect ratio, centred on black."""
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    scaled_height, scaled_width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    top, left = (height - scaled_height) // 2, (width - scaled_width) // 2
    canvas = np.zeros((height, width, *pixels.shape[2:]), pixels.dtype)
    canvas[top : top + scaled_height, left : left + scaled_width] = resize_image(
        np.ascontiguousarray(pixels), (scaled_width, scaled_height)
    )
    return canvas
