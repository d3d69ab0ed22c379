"""Copying a video's audio, subtitles, chapters and tags to a new container."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from didh_ros.io.videos import Video

_AUDIO_SAMPLE_RATE = 48_000
_ENCODING_TAGS = ("encoder", "duration", "major_brand", "minor_version", "compatible_brands")
_log = logging.getLogger("didh_ros")


def get_descriptive_tags(owner: Any) -> dict[str, str]:
    """Return the tags of a container or stream, except those that describe its encoding."""
    return {
        name: value for name, value in owner.metadata.items() if name.lower() not in _ENCODING_TAGS
    }


def copy_tags(source: Any, destination: Any) -> None:
    """Copy the descriptive tags between two containers or two streams."""
    tags = get_descriptive_tags(source)
    # A muxer fails if the timecode is invalid at the output's frame rate.
    destination.metadata.update({k: v for k, v in tags.items() if k.lower() != "timecode"})


class AuxiliaryStreamWriter:
    """Copies audio and subtitles. Audio that `container` does not support is transcoded."""

    def __init__(self, container: Any, source_video: Video) -> None:
        self._container, self._source_video = container, source_video
        self._copied_streams: dict[int, Any] = {}
        self._transcoded_streams: dict[int, Any] = {}
        self._previous_dts: dict[int, int] = {}
        self._damaged_indices: set[int] = set()
        copy_tags(source_video.container, container)
        container.set_chapters(source_video.container.chapters())
        for stream in source_video.container.streams:
            if stream.index != source_video.stream.index:
                self._add_stream(stream)

    def write_packet(self, packet: Any) -> None:
        """Write a source packet. A damaged one is skipped, and counted once per stream."""
        import av

        index = packet.stream.index
        try:
            if stream := self._copied_streams.get(index):
                packet.stream = stream
                self._mux_packets(index, [packet])
            elif stream := self._transcoded_streams.get(index):
                for frame in packet.decode():
                    self._mux_packets(index, stream.encode(frame))
        except (av.FFmpegError, ValueError) as error:
            if isinstance(error, OSError):
                raise
            if index not in self._damaged_indices:
                self._damaged_indices.add(index)
                _log.error(
                    "%s: stream %d has packets that cannot be converted, which are skipped: %s",
                    *(self._source_video.path, index, error),
                )

    def finalize_streams(self) -> int:
        """Flush the encoders, and return the number of streams that lost packets."""
        for index, stream in self._transcoded_streams.items():
            self._mux_packets(index, stream.encode(None))
        return len(self._damaged_indices)

    def _mux_packets(self, index: int, packets: list[Any]) -> None:
        for packet in packets:
            if packet.dts is not None:
                # Muxers reject a decreasing DTS, which rounding or resampling can produce.
                shift = max(self._previous_dts.get(index, packet.dts - 1) + 1 - packet.dts, 0)
                packet.dts = self._previous_dts[index] = packet.dts + shift
                packet.pts = None if packet.pts is None else packet.pts + shift
            self._container.mux(packet)

    def _add_stream(self, stream: Any) -> None:
        description = f"{self._source_video.path}: {stream.type} stream {stream.index}"
        if self._can_copy(stream):
            added = self._copied_streams[stream.index] = _add_copy(stream, self._container)
        elif encoder := self._select_audio_encoder(stream):
            added = _add_audio_encoder(stream, encoder, self._container)
            self._transcoded_streams[stream.index] = added
            _log.warning(
                "%s is transcoded from %s %s to %s %s",
                *(description, stream.codec_context.layout.name, stream.codec_context.name),
                *(added.codec_context.layout.name, encoder),
            )
        else:
            _log.warning("%s is not kept", description)
            return
        copy_tags(stream, added)

    def _can_copy(self, stream: Any) -> bool:
        if stream.type not in ("audio", "subtitle") or stream.codec_context is None:
            return False
        # MPEG-TS lists few of its codecs, but stores an unsupported one as unplayable data.
        is_candidate = (
            stream.codec_context.name in self._container.supported_codecs
            or self._container.format.name in self._source_video.container.format.name.split(",")
        )
        return is_candidate and self._is_accepted(partial(_add_copy, stream))

    def _select_audio_encoder(self, stream: Any) -> str | None:
        if stream.type != "audio" or stream.codec_context is None:
            return None
        supports_aac = "aac" in self._container.supported_codecs
        encoder = "aac" if supports_aac else self._container.default_audio_codec
        return encoder if self._is_accepted(partial(_add_audio_encoder, stream, encoder)) else None

    def _is_accepted(self, add_stream: Callable[[Any], Any]) -> bool:
        """Return whether the muxer writes a header for the stream that `add_stream` adds."""
        import av

        try:
            with av.open(io.BytesIO(), "w", format=self._container.format.name) as container:
                add_stream(container)
                container.start_encoding()
        except (av.FFmpegError, ValueError):
            return False
        return True


def _add_copy(stream: Any, container: Any) -> Any:
    return container.add_stream_from_template(stream)


def _add_audio_encoder(stream: Any, encoder: str, container: Any) -> Any:
    layout = "mono" if stream.codec_context.layout.nb_channels == 1 else "stereo"
    return container.add_stream(encoder, _AUDIO_SAMPLE_RATE, layout=layout)
