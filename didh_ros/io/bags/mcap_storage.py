"""MCAP files, through the mcap library. Attachments and metadata records are copied."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import yaml
from mcap import records as mcap
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer

from didh_ros.io.bags.storage import Channel, Definition, Record

_ROSBAG2_RECORD = "rosbag2"
_QOS, _HASH = "offered_qos_profiles", "topic_type_hash"
_COMPRESSION = {"": CompressionType.NONE, "lz4": CompressionType.LZ4, "zstd": CompressionType.ZSTD}


class _Details(NamedTuple):
    schema: tuple[str, str, bytes] | None
    """The schema's name, encoding and data."""
    metadata: tuple[tuple[str, str], ...]


class McapStorage:
    """The `Storage` of a bag's MCAP files."""

    def __init__(self, files: list[IO[bytes]]) -> None:
        self._files = files
        readers = [SeekingReader(file) for file in files]
        summaries = [reader.get_summary() for reader in readers]
        self.profile = readers[0].get_header().profile
        self.channels: list[Channel] = []
        self._is_indexed = all(
            summary and summary.statistics and summary.channels for summary in summaries
        )
        self.message_count: int | None = None
        self.compression = ""
        if self._is_indexed:
            self._read_summaries([summary for summary in summaries if summary])
        else:
            channel_entries = (
                entry for entry in self._iter_entries() if isinstance(entry, Channel)
            )
            self.channels = list(dict.fromkeys(channel_entries))

    def iter_records(self, channels: Collection[Channel]) -> Iterator[Record]:
        """Yield the records of `channels` in file order, which needs no buffering."""
        selected = set(channels)
        return (
            entry
            for entry in self._iter_entries()
            if isinstance(entry, Record) and entry.channel in selected
        )

    def iter_extras(self) -> Iterator[mcap.Attachment | mcap.Metadata]:
        """Yield the attachments and metadata records."""
        if not self._is_indexed:
            extra_types = (mcap.Attachment, mcap.Metadata)
            yield from (entry for entry in self._iter_entries() if isinstance(entry, extra_types))
            return
        for file in self._files:
            file.seek(0)
            reader = SeekingReader(file)
            yield from reader.iter_attachments()
            yield from reader.iter_metadata()

    def copy_to(self, path: Path) -> McapStorageWriter:
        return McapStorageWriter(path, self)

    def _read_summaries(self, summaries: list[Any]) -> None:
        self.channels = list(
            dict.fromkeys(
                _to_channel(channel, summary.schemas)
                for summary in summaries
                for channel in summary.channels.values()
            )
        )
        self.message_count = sum(summary.statistics.message_count for summary in summaries)
        compressions = {
            chunk.compression for summary in summaries for chunk in summary.chunk_indexes
        }
        if unsupported := compressions - _COMPRESSION.keys():
            raise NotImplementedError(f"MCAP chunks compressed with {', '.join(unsupported)}")
        self.compression = max(compressions, default="")

    def _iter_entries(self) -> Iterator[Any]:
        for file in self._files:
            file.seek(0)
            schemas: dict[int, mcap.Schema] = {}
            channels: dict[int, Channel] = {}
            for entry in StreamReader(file, validate_crcs=True).records:
                if isinstance(entry, mcap.Message):
                    published = entry.publish_time, entry.sequence
                    yield Record(channels[entry.channel_id], entry.log_time, entry.data, published)
                elif isinstance(entry, mcap.Schema):
                    schemas[entry.id] = entry
                elif isinstance(entry, mcap.Channel):
                    channels[entry.id] = _to_channel(entry, schemas)
                    yield channels[entry.id]
                else:
                    yield entry


class McapStorageWriter:
    """The `StorageWriter` for MCAP."""

    def __init__(self, path: Path, source: McapStorage) -> None:
        self._file, self._source = path.open("wb"), source
        self._writer = Writer(self._file, compression=_COMPRESSION[source.compression])
        self._schemas: dict[tuple[str, str, bytes], int] = {}
        self._ids: dict[Channel, int] = {}
        self._writer.start(source.profile)
        for channel in source.channels:
            self._get_channel_id(channel)

    def add_channel(self, channel: Channel, definition: Definition) -> Channel:
        schema_by_type = {
            existing.message_type: existing.details.schema for existing in self._source.channels
        }
        schema = schema_by_type.get(channel.message_type) or (
            channel.message_type,
            "ros2msg",
            definition.text.encode(),
        )
        metadata = {_QOS: channel.qos} | ({_HASH: channel.type_hash} if channel.type_hash else {})
        return replace(channel, details=_Details(schema, tuple(metadata.items())))

    def write_record(self, record: Record) -> None:
        publish_time, sequence = record.published or (record.time, 0)
        channel = self._get_channel_id(record.channel)
        self._writer.add_message(channel, record.time, record.data, publish_time, sequence)

    def finalize_storage(self, metadata: dict[str, Any]) -> None:
        has_rosbag2_record = False
        for entry in self._source.iter_extras():
            if isinstance(entry, mcap.Attachment):
                times = entry.create_time, entry.log_time
                self._writer.add_attachment(*times, entry.name, entry.media_type, entry.data)
            elif entry.name == _ROSBAG2_RECORD:
                has_rosbag2_record = True  # It lists the topics, so it is regenerated.
            else:
                self._writer.add_metadata(entry.name, entry.metadata)
        if has_rosbag2_record:
            text = yaml.safe_dump(metadata)
            self._writer.add_metadata(_ROSBAG2_RECORD, {"serialized_metadata": text})
        self._writer.finish()

    def close(self) -> None:
        self._file.close()

    def _get_channel_id(self, channel: Channel) -> int:
        if channel not in self._ids:
            schema, metadata = channel.details
            if schema and schema not in self._schemas:
                self._schemas[schema] = self._writer.register_schema(*schema)
            self._ids[channel] = self._writer.register_channel(
                channel.topic, channel.serialization, self._schemas.get(schema, 0), dict(metadata)
            )
        return self._ids[channel]


def _to_channel(channel: mcap.Channel, schemas: dict[int, mcap.Schema]) -> Channel:
    schema = schemas.get(channel.schema_id)
    return Channel(
        channel.topic,
        schema.name if schema else "",
        channel.message_encoding,
        channel.metadata.get(_QOS, ""),
        channel.metadata.get(_HASH, ""),
        _Details(
            (schema.name, schema.encoding, schema.data) if schema else None,
            tuple(channel.metadata.items()),
        ),
    )
