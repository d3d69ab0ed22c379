"""ROS 1 bags, through the rosbags library."""

from __future__ import annotations

from bz2 import decompress as bz2_decompress
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lz4.frame import decompress as lz4_decompress
from rosbags import rosbag1
from rosbags.interfaces import Connection

from didh_ros.io.bags.storage import Channel, Definition, Record


class Ros1Storage:
    """The `Storage` of a ROS 1 bag."""

    def __init__(self, reader: rosbag1.Reader) -> None:
        self.reader = reader
        self._by_id = {connection.id: _to_channel(connection) for connection in reader.connections}
        self.channels = list(dict.fromkeys(self._by_id.values()))
        self.message_count: int | None = reader.message_count

    def iter_records(self, channels: Collection[Channel]) -> Iterator[Record]:
        selected = [
            connection
            for connection in self.reader.connections
            if self._by_id[connection.id] in channels
        ]
        for connection, time, data in self.reader.messages(selected) if selected else ():
            yield Record(self._by_id[connection.id], time, data)

    def copy_to(self, path: Path) -> Ros1StorageWriter:
        return Ros1StorageWriter(path, self)


class Ros1StorageWriter:
    """The `StorageWriter` for ROS 1 bags."""

    def __init__(self, path: Path, source: Ros1Storage) -> None:
        self._writer = writer = rosbag1.Writer(path)
        formats = {
            bz2_decompress: writer.CompressionFormat.BZ2,
            lz4_decompress: writer.CompressionFormat.LZ4,
        }
        for decompressor in {
            chunk.decompressor for chunk in source.reader.chunks.values()
        } & formats.keys():
            writer.set_compression(formats[decompressor])
        writer.open()
        self._connections: dict[Channel, Connection] = {}
        for channel in source.channels:
            self._add_connection(channel)

    def add_channel(self, channel: Channel, definition: Definition) -> Channel:
        channel = replace(
            channel, type_hash=definition.type_hash, details=(definition.text, None, None)
        )
        self._add_connection(channel)
        return channel

    def write_record(self, record: Record) -> None:
        self._writer.write(self._connections[record.channel], record.time, record.data)

    def finalize_storage(self, metadata: dict[str, Any]) -> None:
        self._writer.close()

    def close(self) -> None:
        self._writer.abort()

    def _add_connection(self, channel: Channel) -> None:
        definition, caller, latching = channel.details
        self._connections[channel] = self._writer.add_connection(
            channel.topic,
            channel.message_type,
            msgdef=definition,
            md5sum=channel.type_hash,
            callerid=caller,
            latching=latching,
        )


def _to_channel(connection: Connection) -> Channel:
    details = (connection.msgdef.data, *connection.ext)
    return Channel(connection.topic, connection.msgtype, "ros1", "", connection.digest, details)
