"""The interface of the bag storage formats."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol


@dataclass(frozen=True)
class Channel:
    """A topic with its type and QoS. Equal channels in split files are merged."""

    topic: str
    message_type: str
    serialization: str = "cdr"
    qos: str = ""
    type_hash: str = ""
    details: Any = field(default=None, repr=False)
    """Format-specific data that is needed to write the channel."""


class Record(NamedTuple):
    """One serialized message."""

    channel: Channel
    time: int
    """In nanoseconds."""
    data: Any
    published: tuple[int, int] | None = None
    """The publish time and sequence number, if the format stores them."""


class Definition(NamedTuple):
    """The message definition of an added topic's type."""

    text: str
    type_hash: str


class StorageWriter(Protocol):
    """Writes a copy of a `Storage`, initialized with its channels and other contents."""

    def add_channel(self, channel: Channel, definition: Definition) -> Channel:
        """Register a new topic, and return the channel to use in its records."""

    def write_record(self, record: Record) -> None:
        """Append `record`."""

    def finalize_storage(self, metadata: dict[str, Any]) -> None:
        """Complete the file. Formats that embed rosbag2's `metadata` store it."""

    def close(self) -> None:
        """Close the file, complete or not."""


class Storage(Protocol):
    """Read access to a bag's storage files."""

    channels: list[Channel]
    message_count: int | None

    def iter_records(self, channels: Collection[Channel]) -> Iterator[Record]:
        """Yield the records of `channels`."""

    def copy_to(self, path: Path) -> StorageWriter:
        """Return a writer of the same format at `path`."""
