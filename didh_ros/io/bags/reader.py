"""Reading ROS 1 and ROS 2 bags. Storage files take precedence over `metadata.yaml`."""

from __future__ import annotations

import errno
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
import zstandard
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from didh_ros.errors import FrameError
from didh_ros.io.bags.mcap_storage import McapStorage
from didh_ros.io.bags.ros1_storage import Ros1Storage
from didh_ros.io.bags.sqlite_storage import SqliteStorage, open_database
from didh_ros.io.bags.storage import Channel, Record, Storage
from didh_ros.io.source_types import METADATA_FILE, get_storage_suffix, list_storage_files

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
METADATA_KEY = "rosbag2_bagfile_information"
VIDEO_TYPES = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n"
        "uint8 flags\nbool is_bigendian\nuint8[] data"
    ),
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
}


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the bag information in `metadata.yaml`, or an empty dict if it is unreadable."""
    try:
        return dict(yaml.safe_load((directory / METADATA_FILE).read_bytes())[METADATA_KEY])
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError):
        return {}


def list_bag_files(directory: Path) -> set[Path]:
    """Return the paths of `metadata.yaml` and the files it lists, or none if it lists none."""
    listed = read_metadata(directory).get("relative_file_paths")
    return {directory / Path(name).name for name in [METADATA_FILE, *listed]} if listed else set()


class Bag:
    """An open bag. `close()` releases its files.

    Args:
        path: A rosbag2 directory, its `metadata.yaml`, or a `.bag`, `.mcap` or `.db3` file.

    Raises:
        ValueError: The bag is damaged, unsupported, or mixes storage formats.
        OSError: A file cannot be read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == METADATA_FILE else path
        self.files = list_storage_files(self.path) if self.path.is_dir() else [self.path]
        suffixes = {get_storage_suffix(file) for file in self.files}
        if len(suffixes) != 1:
            raise ValueError(
                f"{self.path} must contain either .mcap or .db3 files: pass a single file"
            )
        self.suffix = suffixes.pop()
        self.is_ros1 = self.suffix == ".bag"
        self.has_compressed_files = self.files[0].suffix == ".zstd"
        self.has_compressed_messages = False
        """Valid after the first call to `deserialize_record`."""
        self.metadata = read_metadata(self.path)
        self.types = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE)
        for name, text in () if self.is_ros1 else VIDEO_TYPES.items():
            self.types.register(get_types_from_msg(text, name))
        with ExitStack() as stack, self._translate_errors():
            self.storage = self._open_storage(stack)
            self.close = stack.pop_all().close
        self.channels = self.storage.channels

    def iter_records(self, channels: Collection[Channel] | None = None) -> Iterator[Record]:
        """Yield the records of `channels` (default: all). Only one iterator may be active."""
        with self._translate_errors():
            yield from self.storage.iter_records(self.channels if channels is None else channels)

    def get_channels(self, topic: str) -> list[Channel]:
        """Return the channels of `topic`, which differ in type, QoS or publisher."""
        return [channel for channel in self.channels if channel.topic == topic]

    def find_missing_files(self) -> list[str]:
        """Return the file names that `metadata.yaml` lists but that do not exist."""
        return sorted({path.name for path in list_bag_files(self.path) if not path.exists()})

    def deserialize_record(self, record: Record) -> Any:
        """Return the message in `record`. Raise FrameError if it is damaged."""
        read = self.types.deserialize_ros1 if self.is_ros1 else self.types.deserialize_cdr
        try:
            data = record.data
            if not self.is_ros1 and data[:4] == ZSTD_MAGIC:
                self.has_compressed_messages = True
                data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
            return read(data, record.channel.message_type)
        except Exception as error:  # Each library raises its own exception types.
            message_type = record.channel.message_type
            raise FrameError(
                f"the message is damaged, or is not a {message_type}: {error!r}"
            ) from error

    def serialize_message(self, message: Any, message_type: str) -> Any:
        """Return the bytes of `message`, in this bag's serialization and compression."""
        write = self.types.serialize_ros1 if self.is_ros1 else self.types.serialize_cdr
        data = write(message, message_type)
        return zstandard.compress(data) if self.has_compressed_messages else data

    def _open_storage(self, stack: ExitStack) -> Storage:
        if self.is_ros1:
            return Ros1Storage(stack.enter_context(rosbag1.Reader(self.path)))
        databases: list[sqlite3.Connection] = []
        streams: list[IO[bytes]] = []
        for path in self.files:
            with _decompress_file(path) as decompressed_path:
                if self.suffix == ".mcap":
                    streams.append(stack.enter_context(decompressed_path.open("rb")))
                else:
                    databases.append(stack.enter_context(closing(open_database(decompressed_path))))
                    databases[-1].execute("PRAGMA schema_version")  # Opens the file.
        return McapStorage(streams) if streams else SqliteStorage(databases)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise FrameError(f"{self.path} has {error}, which is not supported") from error
        except Exception as error:  # Each storage library raises its own exception types.
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
            # EINVAL is a seek before the start of a truncated file.
            if isinstance(cause, OSError) and cause.errno != errno.EINVAL:
                raise OSError(f"cannot read {self.path}: {cause}") from error
            repair_command = (
                "rosbag reindex" if self.is_ros1 else "mcap recover` or `sqlite3 .recover"
            )
            raise FrameError(
                f"{self.path} is truncated or damaged ({error!r}): `{repair_command}` may repair it"
            ) from error


@contextmanager
def _decompress_file(path: Path) -> Iterator[Path]:
    """Yield `path`, or a decompressed copy. The copy is unlinked on exit, so a kill leaks none."""
    if path.suffix != ".zstd":
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="didh-") as copy, path.open("rb") as compressed:
        try:
            zstandard.ZstdDecompressor().copy_stream(compressed, copy)
            copy.flush()
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}, decompressing it in $TMPDIR") from None
        yield Path(copy.name)
