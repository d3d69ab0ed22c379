"""Mapping a directory's images and videos to output paths."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path

from didh_ros.io.images import UNSUPPORTED_FORMAT_BY_SUFFIX, is_image_file
from didh_ros.io.videos import VIDEO_SUFFIXES, is_video
from didh_ros.system.files import (
    check_inputs_preserved,
    check_outputs_distinct,
    check_overwrite,
    list_files,
    resolve_path,
)

_log = logging.getLogger("didh_ros")


@dataclass
class DirectoryPlan:
    """The output path of each input file."""

    images: dict[Path, Path] = field(default_factory=dict)
    videos: dict[Path, Path] = field(default_factory=dict)
    unreadable_count: int = 0
    """The number of subdirectories that could not be listed."""


def ensure_video_suffix(path: Path) -> Path:
    """Return `path`, with `.mp4` appended unless it has the suffix of a writable container."""
    return path if path.suffix.lower() in VIDEO_SUFFIXES else Path(f"{path}.mp4")


def plan_directory(source: Path, destination: Path, overwrite: bool) -> DirectoryPlan:
    """Mirror the images and videos under `source` into `destination`, and log every other file.

    Raises:
        ValueError: There is no image or video, or an output would replace an input, another
            output, or (without `overwrite`) an existing file.
    """
    if destination.exists() and destination.samefile(source):
        check_overwrite(source, destination, overwrite)
    resolved_destination = resolve_path(destination)
    is_nested = source.resolve() in resolved_destination.parents
    listing_errors: list[OSError] = []
    input_paths = list_files(source, on_error=listing_errors.append)
    for error in listing_errors:
        _log.error("cannot list %s: %s", error.filename, error.strerror)
    plan = DirectoryPlan(unreadable_count=len(listing_errors))
    for path in input_paths:
        output_path = destination / path.relative_to(source)
        if is_nested and resolve_path(path).is_relative_to(resolved_destination):
            continue
        # Reading an image in an unsupported format fails with conversion instructions.
        if is_image_file(path) or path.suffix.lower() in UNSUPPORTED_FORMAT_BY_SUFFIX:
            plan.images[path] = output_path
        elif path.is_file() and is_video(path):
            plan.videos[path] = ensure_video_suffix(output_path)
        else:
            _log.warning("skipped %s: it is not a readable image or video", path)
    output_by_input = plan.images | plan.videos
    if not output_by_input:
        raise ValueError(f"{source} contains no images and no videos")
    # Files in a nested destination are not dehazed, but may be originals, so they count as inputs.
    check_inputs_preserved(input_paths, output_by_input.values())
    check_outputs_distinct(output_by_input)
    for path, output_path in output_by_input.items():
        check_overwrite(path, output_path, overwrite)
    return plan
