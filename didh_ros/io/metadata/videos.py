"""Comparison of a video's metadata with that of its re-encoded copy."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, Any

from didh_ros.io.video.auxiliary_streams import get_descriptive_tags
from didh_ros.io.videos import open_container

_PARENT_BOXES = (b"moov", b"udta")
# FFmpeg exposes the content of these as streams, tags or chapters, which are compared separately.
_DEMUXED_BOXES = (
    *(b"ftyp", b"mdat", b"mvhd", b"trak", b"iods", b"meta", b"loci", b"chpl"),
    *(b"moof", b"mfra", b"mvex", b"sidx", b"styp"),
)
_BOX_PREFIX_BYTES = 256
_SAMPLED_FRAME_COUNT = 2
# Rotation is applied or copied, and the others only describe the source's encoding.
_IGNORED_SIDE_DATA = {"DISPLAYMATRIX", "PANSCAN", "GOP_TIMECODE"}
_ENCODER_SIGNATURE = re.compile(rb"x26[45]|Lavc")


def list_lost_metadata(source: Path, destination: Path) -> list[str]:
    """Describe each tag, MP4 box, side data type and property that only `source` has."""
    with closing(open_container(source)) as original, closing(open_container(destination)) as copy:
        copied_tags = {name.lower(): value for name, value in copy.metadata.items()}
        lost_tags = [
            f"tag {name!r}"
            for name, value in get_descriptive_tags(original).items()
            # Containers rename some tags, and MP4 repeats others with a language suffix.
            if name.lower().removesuffix("-eng") not in copied_tags
            and value not in copied_tags.values()
        ]
        return lost_tags + sorted(
            _list_contents(source, original) - _list_contents(destination, copy)
        )


def _list_contents(path: Path, container: Any) -> set[str]:
    from av.sidedata.sidedata import Type

    contents = {"chapters"} if container.chapters() else set()
    for frame in islice(_iter_decodable_frames(container), _SAMPLED_FRAME_COUNT):
        components = frame.format.components
        if components[0].bits > 8:
            contents.add(f"{components[0].bits}-bit precision")
        if any(component.is_alpha for component in components) and not frame.format.has_palette:
            contents.add("alpha")
        contents.update(
            f"frame side data {name}"
            for name in Type.__members__.keys() - _IGNORED_SIDE_DATA
            if (side_data := frame.side_data.get(name)) is not None
            and not _ENCODER_SIGNATURE.search(bytes(side_data))
        )
    if "mp4" in container.format.name:
        tag_values = [value.encode(errors="replace") for value in container.metadata.values()]
        with path.open("rb") as file:
            contents.update(_iter_opaque_boxes(file, 0, file.seek(0, os.SEEK_END), tag_values))
    return contents


def _iter_decodable_frames(container: Any) -> Iterator[Any]:
    import av

    try:
        yield from container.decode(container.streams.best("video"))
    except av.FFmpegError:
        return  # `Video` reports the damage.


def _iter_opaque_boxes(
    file: IO[bytes],
    start: int,
    end: int,
    tag_values: Collection[bytes],
    parent_types: Collection[bytes] = _PARENT_BOXES,
) -> Iterator[str]:
    """Describe the MP4 boxes from `start` to `end` whose content FFmpeg does not expose."""
    while start + 8 <= end:
        file.seek(start)
        size, box_type = struct.unpack(">I4s", file.read(8))
        size = int.from_bytes(file.read(8), "big") if size == 1 else size or end - start
        payload_start, box_end = file.tell(), min(start + max(size, 8), end)
        if box_type in parent_types:
            child_types = set(parent_types) - {box_type}
            yield from _iter_opaque_boxes(file, payload_start, box_end, tag_values, child_types)
        elif box_type not in _DEMUXED_BOXES:
            payload = file.read(max(min(box_end - payload_start, _BOX_PREFIX_BYTES), 0))
            # A QuickTime text box has a 4-byte length and language code before its value.
            if any(payload) and payload[4:].rstrip(b"\0") not in tag_values:
                yield f"MP4 box {box_type.decode('latin-1')!r}"
        start = box_end
