"""Copying a bag, and adding the topics that the nodes would have published."""

from __future__ import annotations

import logging
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
from tqdm import tqdm

from didh_ros.core.config import DehazeConfig
from didh_ros.imaging.frames import Frame
from didh_ros.io.bags.cameras import CameraReader, CameraTopic, find_cameras, is_image_channel
from didh_ros.io.bags.reader import Bag
from didh_ros.io.bags.storage import Record
from didh_ros.io.bags.writer import BagWriter
from didh_ros.io.messages import topics
from didh_ros.io.source_types import get_storage_suffix
from didh_ros.outputs import COMPRESSED_IMAGE_OUTPUT, IMAGE_OUTPUT, INFO_OUTPUT, Output
from didh_ros.pipeline import Pipeline
from didh_ros.system.files import write_atomically
from didh_ros.system.prefetch import prefetch_items

_log = logging.getLogger("didh_ros")
_AddedMessage = tuple[str, str, int, Any]
"""A topic, its message type, a record time in nanoseconds, and a message."""
_Task = Callable[[], list[_AddedMessage]]


def dehaze_bag(
    source: Path,
    destination: Path,
    config: DehazeConfig,
    selected_topics: Sequence[str] = (),
    mosaic_topics: Sequence[str] = (),
) -> Counter[str]:
    """Write `source` and its dehazed topics to `destination` atomically.

    See `find_cameras` for `selected_topics` and `mosaic_topics`.

    Returns:
        The number of frames `dehazed`, and of messages that `failed` and were only copied.

    Raises:
        ValueError: `source` is damaged or has no camera, or `destination` has another format.
        OSError: Reading or writing failed.
    """
    with ExitStack() as stack:
        bag = stack.enter_context(closing(Bag(source)))
        if (suffix := get_storage_suffix(destination)) != bag.suffix and (suffix or bag.is_ros1):
            requirement = (
                "end in .bag" if bag.is_ros1 else f"be a directory name, or end in {bag.suffix}"
            )
            raise ValueError(
                f"the output has the input bag's format, so {destination} must {requirement}"
            )
        rig = find_cameras(bag, selected_topics, mosaic_topics)
        if config.is_mosaic and not any(camera.is_mosaic for camera in rig):
            raise ValueError("name the topic that carries the mosaic with --polar-topic")
        if missing := bag.find_missing_files():
            _log.warning("metadata.yaml lists %s, which the bag lacks", ", ".join(missing))
        job = _Job(
            bag, [stack.enter_context(closing(_Camera(bag, camera, rig, config))) for camera in rig]
        )
        try:
            with (
                write_atomically(destination) as temporary_path,
                closing(BagWriter(temporary_path, bag)) as writer,
            ):
                job.write_records(writer)
                writer.finalize_bag()
        except (OSError, sqlite3.Error) as error:
            raise OSError(f"cannot write {destination}, so it is discarded: {error}") from error
    return job.get_counts()


class _Camera:
    """One image topic, with its pipeline and its output topics."""

    def __init__(
        self, bag: Bag, topic: CameraTopic, rig: list[CameraTopic], config: DehazeConfig
    ) -> None:
        self._bag, self.name, names = bag, topic.name, [camera.name for camera in rig]
        # The output image uses the input topic's transport, raw or compressed.
        image_output = COMPRESSED_IMAGE_OUTPUT if topic.is_compressed else IMAGE_OUTPUT
        if bag.get_channels(
            output_topic := topics.get_output_topic(self.name, image_output.topic, names)
        ):
            raise ValueError(
                f"{bag.path} already has {output_topic}: dehaze the original recording"
            )
        self.pipeline = Pipeline(
            config.select_for_camera(topic.is_mosaic, [c.is_mosaic for c in rig])
        )
        self.dehazed_count = 0
        self.reader = CameraReader(bag, topic, self.pipeline.config)
        other_outputs = [
            output
            for output in self.pipeline.outputs
            if output.in_bags and output not in (IMAGE_OUTPUT, COMPRESSED_IMAGE_OUTPUT)
        ]
        # A camera that is recorded both raw and compressed gets its other outputs once.
        outputs = (
            [image_output, *other_outputs]
            if self.name in topics.deduplicate_topics(names)
            else [image_output]
        )
        self._topics = {
            output: topics.get_output_topic(self.name, output.topic, names) for output in outputs
        }
        infos = (
            channel
            for name in topics.list_info_topics(self.name)
            for channel in bag.get_channels(name)
        )
        infos = (
            channel
            for channel in infos
            if channel.message_type == INFO_OUTPUT.message_type and INFO_OUTPUT in outputs
        )
        self.info_topic = next((channel.topic for channel in infos), None)

    def create_tasks(self, frames: list[tuple[Any, Frame]], time: int) -> list[_Task]:
        return [partial(self._process_frame, header, frame, time) for header, frame in frames]

    def _process_frame(self, header: Any, frame: Frame, time: int) -> list[_AddedMessage]:
        context = self.pipeline.create_context(frame, header, time * 1e-9)
        added_messages = [
            self._build_added_message(output, time, content)
            for output, content in context.iter_contents(self._topics)
        ]
        self.dehazed_count += 1
        return added_messages

    def process_info(self, info: Any, time: int) -> list[_AddedMessage]:
        return [
            self._build_added_message(
                INFO_OUTPUT, time, self.pipeline.update_camera_info(info, time * 1e-9)
            )
        ]

    def close(self) -> None:
        self.pipeline.close()

    def _build_added_message(self, output: Output, time: int, content: Any) -> _AddedMessage:
        if isinstance(content, dict):
            content = self._bag.types.types[output.message_type](**content)
        return self._topics[output], output.message_type, time, content


class _Step(NamedTuple):
    """A record to copy, if any, and the tasks that compute the messages to add after it."""

    topic: str
    record: Record | None
    tasks: list[_Task]


class _Job:
    """Runs decoding, dehazing and writing in one thread each."""

    def __init__(self, bag: Bag, cameras: list[_Camera]) -> None:
        self._bag, self._cameras = bag, {camera.name: camera for camera in cameras}
        self._failure_counts: Counter[str] = Counter()
        self._failure_lock = threading.Lock()

    def get_counts(self) -> Counter[str]:
        cameras = self._cameras.values()
        undecoded_count = sum(camera.reader.failed_count for camera in cameras)
        return Counter(
            dehazed=sum(camera.dehazed_count for camera in cameras),
            failed=self._failure_counts.total() + undecoded_count,
        )

    def write_records(self, writer: BagWriter) -> None:
        with (
            closing(prefetch_items(self._decode_records())) as steps,
            closing(prefetch_items(map(self._run_tasks, steps))) as results,
        ):
            for record, additions in tqdm(
                results, total=self._bag.storage.message_count, unit="msg"
            ):
                if record:
                    writer.copy_record(record)
                for addition in additions:
                    writer.add_message(*addition)

    def _run_tasks(self, step: _Step) -> tuple[Record | None, list[_AddedMessage]]:
        added_messages = []
        for task in step.tasks:
            with self._isolate_failure(step.topic):
                added_messages += task()
        return step.record, added_messages

    def _decode_records(self) -> Iterator[_Step]:
        time = 0
        for record in self._bag.iter_records():
            topic, time, tasks = record.channel.topic, record.time, []
            with self._isolate_failure(topic):
                if (camera := self._cameras.get(topic)) and is_image_channel(record.channel):
                    tasks = camera.create_tasks(camera.reader.read_frames(record), time)
                elif owners := [c for c in self._cameras.values() if c.info_topic == topic]:
                    info = self._bag.deserialize_record(record)
                    tasks = [partial(owner.process_info, info, time) for owner in owners]
            yield _Step(topic, record, tasks)
        for camera in self._cameras.values():
            tasks = []
            with self._isolate_failure(camera.name):
                tasks = camera.create_tasks(camera.reader.flush_frames(), time)
            yield _Step(camera.name, None, tasks)

    @contextmanager
    def _isolate_failure(self, topic: str) -> Iterator[None]:
        """Count an invalid message on `topic`, and log the first one."""
        try:
            yield
        except (ValueError, cv2.error) as error:
            with self._failure_lock:
                self._failure_counts[topic] += 1
                if self._failure_counts[topic] == 1:
                    _log.error("a message on %s is copied, not dehazed: %s", topic, error)
