"""rosbag2's SQLite files. A copy reuses the source's schema, which varies between releases."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from didh_ros.io.bags.storage import Channel, Definition, Record

_REWRITTEN_TABLES = ("topics", "messages", "metadata")


def open_database(path: Path) -> sqlite3.Connection:
    """Open `path` read-only, including the write-ahead log that a killed recorder leaves."""
    uri_query = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    database = sqlite3.connect(
        f"{path.resolve().as_uri()}?{uri_query}", uri=True, check_same_thread=False
    )
    database.row_factory = sqlite3.Row
    return database


class SqliteStorage:
    """The `Storage` of a bag's SQLite files."""

    def __init__(self, databases: list[sqlite3.Connection]) -> None:
        self.databases = databases
        self._by_id = [
            {row["id"]: _to_channel(dict(row)) for row in database.execute("SELECT * FROM topics")}
            for database in databases
        ]
        self.channels = list(dict.fromkeys(c for by_id in self._by_id for c in by_id.values()))
        self.message_count: int | None = sum(
            database.execute("SELECT count(*) FROM messages").fetchone()[0]
            for database in databases
        )

    def iter_records(self, channels: Collection[Channel]) -> Iterator[Record]:
        for database, by_id in zip(self.databases, self._by_id, strict=True):
            ids = ",".join(str(int(id_)) for id_, channel in by_id.items() if channel in channels)
            query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({ids})"
            for topic_id, time, data in database.execute(f"{query} ORDER BY timestamp"):
                yield Record(by_id[topic_id], time, data)

    def copy_to(self, path: Path) -> SqliteStorageWriter:
        return SqliteStorageWriter(path, self)


class SqliteStorageWriter:
    """The `StorageWriter` for SQLite."""

    def __init__(self, path: Path, source: SqliteStorage) -> None:
        self._database = sqlite3.connect(path)
        self._ids: dict[Channel, int] = {}
        first = source.databases[0]
        schema_query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
        self._tables = [name for kind, name, _ in first.execute(schema_query) if kind == "table"]
        for _, _, statement in first.execute(schema_query):
            self._database.execute(statement)
        for table in set(self._tables) - set(_REWRITTEN_TABLES):
            for row in first.execute(f"SELECT * FROM {_escape_identifier(table)}"):
                self._insert_row(table, dict(row))
        for database in source.databases[1:] if "message_definitions" in self._tables else ():
            for row in database.execute("SELECT * FROM message_definitions"):
                self._add_definition(
                    {name: value for name, value in dict(row).items() if name != "id"}
                )
        for channel in source.channels:
            self._get_channel_id(channel)

    def add_channel(self, channel: Channel, definition: Definition) -> Channel:
        # Readers assume that a non-empty definition table is complete, so an empty one stays empty.
        if "message_definitions" in self._tables and self._get_defined_types():
            self._add_definition(
                {
                    "topic_type": channel.message_type,
                    "encoding": "ros2msg",
                    "encoded_message_definition": definition.text,
                    "type_description_hash": channel.type_hash,
                }
            )
        return channel

    def write_record(self, record: Record) -> None:
        self._database.execute(
            "INSERT INTO messages (topic_id, timestamp, data) VALUES (?, ?, ?)",
            (self._get_channel_id(record.channel), record.time, record.data),
        )

    def finalize_storage(self, metadata: dict[str, Any]) -> None:
        if "metadata" in self._tables:
            row = {"metadata_version": metadata["version"], "metadata": yaml.safe_dump(metadata)}
            self._insert_row("metadata", row)
        self._database.commit()

    def close(self) -> None:
        self._database.close()

    def _get_channel_id(self, channel: Channel) -> int:
        if channel not in self._ids:
            self._ids[channel] = len(self._ids) + 1
            row = {
                "id": self._ids[channel],
                "name": channel.topic,
                "type": channel.message_type,
                "serialization_format": channel.serialization,
                "offered_qos_profiles": channel.qos,
                "type_description_hash": channel.type_hash,
            }
            columns = [column[1] for column in self._database.execute("PRAGMA table_info(topics)")]
            self._insert_row("topics", {name: row[name] for name in row if name in columns})
        return self._ids[channel]

    def _get_defined_types(self) -> set[str]:
        rows = self._database.execute("SELECT topic_type FROM message_definitions")
        return {name for (name,) in rows}

    def _add_definition(self, row: dict[str, Any]) -> None:
        if row["topic_type"] not in self._get_defined_types():
            self._insert_row("message_definitions", row)

    def _insert_row(self, table: str, row: dict[str, Any]) -> None:
        columns, placeholders = ",".join(map(_escape_identifier, row)), ",".join("?" * len(row))
        statement = f"INSERT INTO {_escape_identifier(table)} ({columns}) VALUES ({placeholders})"
        self._database.execute(statement, list(row.values()))


def _escape_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _to_channel(row: dict[str, Any]) -> Channel:
    qos, type_hash = row.get("offered_qos_profiles", ""), row.get("type_description_hash", "")
    return Channel(row["name"], row["type"], row["serialization_format"], qos, type_hash)
