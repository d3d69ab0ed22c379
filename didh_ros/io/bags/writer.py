"""Writing a bag with the ROS version, storage, metadata version and compression of another."""

from __future__ import annotations

import copy
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
import zstandard

from didh_ros.io.bags.reader import METADATA_KEY, Bag
from didh_ros.io.bags.storage import Channel, Definition, Record
from didh_ros.io.source_types import METADATA_FILE, get_storage_suffix

# Version 9 stores QoS policies by name. Version 8 stores numbers, and is the newest for Humble.
_NAMED_QOS_VERSION, _NUMBERED_QOS_VERSION = 9, 8
_NODE_QOS = {
    "history": ("keep_last", 1),
    "depth": (1, 1),
    "reliability": ("reliable", 1),
    "durability": ("volatile", 2),
    "liveliness": ("automatic", 1),
}
_NODE_DURATIONS = ("deadline", "lifespan", "liveliness_lease_duration")


class BagWriter:
    """Writes a bag in the format of `source`.

    `path` is a storage file if it has a storage suffix, and otherwise a rosbag2 directory.
    """

    def __init__(self, path: Path, source: Bag) -> None:
        self._source, self._directory = source, None if get_storage_suffix(path) else path
        self._file = path / f"{path.name}{source.suffix}" if self._directory else path
        self._file.parent.mkdir(exist_ok=True)
        self._version, self._hashes = _detect_version(source), _read_type_hashes(source)
        self._storage = source.storage.copy_to(self._file)
        self._added: dict[str, Channel] = {}
        self._counts = Counter(dict.fromkeys(source.channels, 0))
        self._time_range: tuple[int, int] | None = None

    def copy_record(self, record: Record) -> None:
        """Write `record` unchanged."""
        self._storage.write_record(record)
        self._counts[record.channel] += 1
        first, last = self._time_range or (record.time, record.time)
        self._time_range = min(first, record.time), max(last, record.time)

    def add_message(self, topic: str, message_type: str, time: int, message: Any) -> None:
        """Write `message` on the new `topic`, at the record time `time` in nanoseconds."""
        if topic not in self._added:
            self._added[topic] = self._create_channel(topic, message_type)
        self.copy_record(
            Record(self._added[topic], time, self._source.serialize_message(message, message_type))
        )

    def finalize_bag(self) -> None:
        """Write the index and metadata, close the file, and apply file compression."""
        is_compressed = self._source.has_compressed_files and self._directory is not None
        stored = Path(f"{self._file}.zstd") if is_compressed else self._file
        metadata = self._build_metadata(stored.name, is_compressed)
        self._storage.finalize_storage(metadata)
        self.close()
        if is_compressed:
            with self._file.open("rb") as uncompressed, stored.open("wb") as compressed:
                zstandard.ZstdCompressor().copy_stream(uncompressed, compressed)
            self._file.unlink()
        if self._directory:
            (self._directory / METADATA_FILE).write_text(yaml.safe_dump({METADATA_KEY: metadata}))

    def close(self) -> None:
        """Close the file. Without `finalize_bag`, it is incomplete."""
        self._storage.close()

    def _create_channel(self, topic: str, message_type: str) -> Channel:
        source = self._source
        text, md5 = source.types.generate_msgdef(
            message_type, ros_version=1 if source.is_ros1 else 2
        )
        qos = {
            name: forms[self._version != _NAMED_QOS_VERSION] for name, forms in _NODE_QOS.items()
        }
        qos |= {name: {"sec": 0, "nsec": 0} for name in _NODE_DURATIONS}
        qos["avoid_ros_namespace_conventions"] = False
        # Humble's bags have no type hashes, and its readers expect none.
        has_hashes = not source.is_ros1 and any(
            [*self._hashes.values(), *(c.type_hash for c in source.channels)]
        )
        type_hash = source.types.hash_rihs01(message_type) if has_hashes else ""
        channel = Channel(topic, message_type, qos=yaml.safe_dump([qos]), type_hash=type_hash)
        return self._storage.add_channel(channel, Definition(text, md5))

    def _build_metadata(self, file_name: str, is_compressed: bool) -> dict[str, Any]:
        first, last = self._time_range or (0, 0)
        extent = {
            "starting_time": {"nanoseconds_since_epoch": first},
            "duration": {"nanoseconds": last - first},
            "message_count": self._counts.total(),
        }
        mode = (
            "file" if is_compressed else "message" if self._source.has_compressed_messages else ""
        )
        return {
            "version": self._version,
            "storage_identifier": "mcap" if self._source.suffix == ".mcap" else "sqlite3",
            "relative_file_paths": [file_name],
            **extent,
            "topics_with_message_count": [
                {"topic_metadata": self._describe_channel(channel), "message_count": count}
                for channel, count in self._counts.items()
            ],
            "compression_format": "zstd" if mode else "",
            "compression_mode": mode,
            "files": [{"path": file_name, **copy.deepcopy(extent)}],
            "custom_data": self._source.metadata.get("custom_data"),
            "ros_distro": self._source.metadata.get("ros_distro", ""),
        }

    def _describe_channel(self, channel: Channel) -> dict[str, Any]:
        is_named = self._version == _NAMED_QOS_VERSION
        type_hash = channel.type_hash or self._hashes.get(channel.message_type, "")
        return {
            "name": channel.topic,
            "type": channel.message_type,
            "serialization_format": channel.serialization,
            "offered_qos_profiles": yaml.safe_load(channel.qos) or [] if is_named else channel.qos,
            "type_description_hash": type_hash,
        }


def _detect_version(bag: Bag) -> int:
    policies = re.findall(r"reliability: *(\w)", " ".join(channel.qos for channel in bag.channels))
    if policies:
        return _NUMBERED_QOS_VERSION if policies[0].isdigit() else _NAMED_QOS_VERSION
    return (
        _NAMED_QOS_VERSION
        if bag.metadata.get("version") == _NAMED_QOS_VERSION
        else _NUMBERED_QOS_VERSION
    )


def _read_type_hashes(bag: Bag) -> dict[str, str]:
    """Return the hash of each type in `metadata.yaml`, the only location that some writers use."""
    try:
        topics = [entry["topic_metadata"] for entry in bag.metadata["topics_with_message_count"]]
        return {topic["type"]: topic["type_description_hash"] for topic in topics}
    except (KeyError, TypeError):
        return {}
