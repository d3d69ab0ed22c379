"""Finding a bag's cameras, and reading their frames."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from didh_ros.core.config import DehazeConfig
from didh_ros.errors import FrameError
from didh_ros.imaging.frames import Frame
from didh_ros.io.bags.reader import VIDEO_TYPES, Bag
from didh_ros.io.bags.storage import Channel, Record
from didh_ros.io.messages import decoding, topics
from didh_ros.io.messages.camera_stream import CameraStream
from didh_ros.io.messages.encoding import COMPRESSED_IMAGE, IMAGE
from didh_ros.io.messages.video_packets import PacketDecoder

_OUTPUT_TOPIC_PATTERN = re.compile(
    r"/(dehazed/(image|transmission)|polarization/(angle_\d+|intensity|[ad]olp))$"
)
_MEASUREMENT_ENCODINGS = re.compile(r"\d+[fs]c\d|16uc1|.*compresseddepth|.*\brvl\b")
_LABEL_WORDS = re.compile(r"\b(labels?|seg|segmentation|semantic|instances?|panoptic|masks?)\b")
_RANGE_WORDS = re.compile(
    r"\b(depth|disparity|range|lidar|ouster|confidence|reflec|reflectivity|nearir|signal image)\b"
)
_log = logging.getLogger("didh_ros")


@dataclass(frozen=True)
class CameraTopic:
    """An image topic to dehaze. `is_compressed` includes video."""

    name: str
    is_compressed: bool
    is_mosaic: bool


def find_cameras(
    bag: Bag, selected_topics: Sequence[str] = (), mosaic_topics: Sequence[str] = ()
) -> list[CameraTopic]:
    """Return the cameras of `bag`, and log why each other image topic is excluded.

    Args:
        bag: The open bag.
        selected_topics: The topics to use. If empty, every topic that appears to be a camera.
        mosaic_topics: Topics that carry a polarization mosaic. They are always included.

    Raises:
        ValueError: A named topic has no images, or there is no camera.
    """
    first_records = _read_first_records(bag)
    by_name = {topic.strip("/"): topic for topic in first_records}
    for topic in (*selected_topics, *mosaic_topics):
        if topic.strip("/") not in by_name:
            available = ", ".join(first_records) or "none"
            raise ValueError(f"{bag.path} has no images on {topic}; its image topics: {available}")
    selected_topics, mosaic_topics = (
        [by_name[name.strip("/")] for name in names] for names in (selected_topics, mosaic_topics)
    )
    cameras: dict[tuple[str, bool], CameraTopic] = {}
    for topic, record in sorted(first_records.items()):
        is_named = topic in (*selected_topics, *mosaic_topics)
        if selected_topics and not is_named:
            continue
        message = _decode_if_possible(bag, record)
        is_compressed = record.channel.message_type != IMAGE
        duplicate = cameras.get((topics.get_base_topic(topic), is_compressed))
        if duplicate:
            _log.warning("%s is not dehazed: it is another transport of %s", topic, duplicate.name)
        elif not is_named and message and decoding.is_zstd_transport(message):
            _log.warning("%s is not dehazed: the zstd transport is not supported", topic)
        elif not is_named and (content := _classify_non_camera_topic(topic, message)):
            _log.warning("%s is not dehazed: it looks like %s. --topic selects it", topic, content)
        else:
            encoding = decoding.get_encoding(message) if message else ""
            is_mosaic = topic in mosaic_topics or decoding.is_mosaic_encoding(encoding)
            camera = CameraTopic(topic, is_compressed, is_mosaic)
            cameras[topics.get_base_topic(topic), is_compressed] = camera
    if not cameras:
        raise ValueError(f"{bag.path} has no camera images to dehaze")
    return list(cameras.values())


class CameraReader:
    """Decodes one camera's records to (header, frame) pairs."""

    def __init__(self, bag: Bag, camera: CameraTopic, config: DehazeConfig) -> None:
        self.camera = camera
        self.failed_count = 0
        """The number of frames that `flush_frames` or `iter_frames` reported as lost."""
        self._bag, self._stream = bag, CameraStream(config)
        self._decoder: PacketDecoder | None = None

    def iter_frames(
        self, on_error: Callable[[FrameError], None] | None = None
    ) -> Iterator[tuple[Any, Frame, int]]:
        """Yield each (header, frame, record time in nanoseconds).

        Failures are counted, and passed to `on_error`. Without it, the first one is logged.
        """
        time, has_logged_error = 0, False
        records = self._bag.iter_records(self._bag.get_channels(self.camera.name))
        for record in chain(records, [None]):
            time = record.time if record else time
            try:
                frames = self.read_frames(record) if record else self.flush_frames()
            except FrameError as error:
                if on_error:
                    on_error(error)
                elif not has_logged_error:
                    _log.error("a message on %s is skipped: %s", self.camera.name, error)
                self.failed_count += 1
                has_logged_error = True
                continue
            yield from ((header, frame, time) for header, frame in frames)

    def read_frames(self, record: Record) -> list[tuple[Any, Frame]]:
        """Decode `record`. A video record may complete no frame, or several.

        Raises:
            FrameError: The message is damaged or unsupported.
        """
        is_video_type = record.channel.message_type in VIDEO_TYPES
        try:
            message = self._bag.deserialize_record(record)
        except FrameError as error:
            raise (
                FrameError(f"it contains no H.264 or H.265: {error}") if is_video_type else error
            ) from None
        encoding = decoding.get_encoding(message)
        codec = decoding.detect_video_codec(encoding) if self.camera.is_compressed else None
        if not (codec or is_video_type):
            return [(message.header, self._stream.decode_message(message))]
        if codec is None:
            raise FrameError(f"video in {encoding!r} is not supported: only H.264 and H.265 are")
        if self.camera.is_mosaic:
            raise FrameError(f"{codec} destroys a polarization mosaic: record it raw, or as PNG")
        self._decoder = self._decoder or PacketDecoder(codec)
        header = getattr(message, "header", None) or self._bag.types.types["std_msgs/msg/Header"](
            message.timestamp, message.frame_id
        )
        return self._decoder.decode_packet(bytes(message.data), header)

    def flush_frames(self) -> list[tuple[Any, Frame]]:
        """Return a video decoder's delayed frames. Log and count those it never produced."""
        if self._decoder is None:
            return []
        frames = self._decoder.flush_frames()
        if lost_count := self._decoder.pending_count:
            self.failed_count += lost_count
            _log.error(
                "%s: %d %s frames cannot be decoded: they are damaged, or precede a key frame",
                *(self.camera.name, lost_count, self._decoder.codec),
            )
        return frames


def is_image_channel(channel: Channel) -> bool:
    """Return whether `channel` has a supported image or video type and serialization."""
    is_ros = channel.serialization in ("cdr", "ros1")
    return is_ros and channel.message_type in (IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)


def _read_first_records(bag: Bag) -> dict[str, Record]:
    for channel in bag.channels:
        if re.search("Image$|Video$|theora", channel.message_type) and not is_image_channel(
            channel
        ):
            description = f"{channel.message_type} in {channel.serialization}"
            _log.warning("%s is not dehazed: %s is not supported", channel.topic, description)
    channels, first_records = list(filter(is_image_channel, bag.channels)), {}
    for record in bag.iter_records(channels):
        if record.channel.topic not in first_records:
            first_records[record.channel.topic] = record
        if len(first_records) == len({channel.topic for channel in channels}):
            break
    return first_records


def _decode_if_possible(bag: Bag, record: Record) -> Any | None:
    try:
        return bag.deserialize_record(record)
    except FrameError:
        return None


def _classify_non_camera_topic(topic: str, message: Any | None) -> str:
    """Describe the non-camera data that `topic` appears to carry, or return an empty string."""
    if _OUTPUT_TOPIC_PATTERN.search(topics.get_base_topic(topic)):
        return "an output of didh_ros"
    encoding = decoding.get_encoding(message).lower() if message else ""
    if _MEASUREMENT_ENCODINGS.match(encoding):
        return "depth or other measurements"
    # A component such as `depth_camera` names the device, not the topic's content.
    words = " ".join(part for part in topic.lower().split("/") if "cam" not in part)
    words = re.sub(r"[_\d]", " ", words)
    if _LABEL_WORDS.search(words):
        return "labels"
    return (
        "depth or lidar"
        if _RANGE_WORDS.search(words) and not re.search(r"\b(rgb|color)\b(?<!to color)", words)
        else ""
    )
