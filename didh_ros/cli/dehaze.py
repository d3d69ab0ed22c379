"""`didh dehaze`."""

from __future__ import annotations

import logging
from collections import Counter
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from didh_ros import settings
from didh_ros.cli import options as cli_options
from didh_ros.core.config import DehazeConfig
from didh_ros.imaging.sensors import SENSORS
from didh_ros.io.image_writer import check_suffix
from didh_ros.io.images import get_images_directory, list_images
from didh_ros.io.source_types import METADATA_FILE, detect_source_type
from didh_ros.io.videos import DEFAULT_RATE, VIDEO_SUFFIXES
from didh_ros.offline import files, sequences
from didh_ros.offline.directories import ensure_video_suffix, plan_directory
from didh_ros.pipeline import Pipeline, configure_for_stills
from didh_ros.system.commands import Options, add_command
from didh_ros.system.files import check_inputs_preserved, check_overwrite, list_files

_log = logging.getLogger("didh_ros")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "dehaze", run_dehaze)
    parser.add_argument("source", metavar="IN", type=Path)
    parser.add_argument("destination", metavar="OUT", type=Path)
    parser.add_argument("--overwrite", action="store_true", help="Replace existing output.")
    parser.add_argument(
        "--rate",
        type=cli_options.parse_positive_float,
        default=float(DEFAULT_RATE),
        metavar="HZ",
        help="The frame rate of a video made from images. Default 30.",
    )
    cli_options.add_topics(parser)
    cli_options.add_settings(
        parser, (*cli_options.PROCESSING_SETTINGS, settings.JPEG_QUALITY, settings.CHECK_MOSAIC)
    )


def run_dehaze(options: Options) -> int:
    """Dehaze an image, a video, a directory of either, or a bag. OUT may always be a video."""
    source, destination = options.source, options.destination
    config = cli_options.build_config(options)
    source_type = detect_source_type(source)
    if source_type != "bag" and (options.topic or options.polar_topic):
        raise ValueError(f"{source} is not a bag, so it has no topics: for mosaics, use --camera")
    if source.is_file() and source.name != METADATA_FILE and destination.is_dir():
        is_existing_bag = source_type == "bag" and (destination / METADATA_FILE).exists()
        name = ensure_video_suffix(source).name if source_type == "video" else source.name
        destination = destination if is_existing_bag else destination / name
    is_video_output = destination.suffix.lower() in VIDEO_SUFFIXES and not destination.is_dir()
    if source_type == "video" and not is_video_output:
        raise ValueError(f"{destination} must end in one of {', '.join(VIDEO_SUFFIXES)}")
    if source_type != "directory" or is_video_output:
        check_inputs_preserved(_list_input_files(source), [destination])
        check_overwrite(source, destination, options.overwrite)
    rate = Fraction(options.rate).limit_denominator(1001)
    if source_type == "video":
        counts = _dehaze_video(source, destination, config)
    elif source_type == "bag" and is_video_output:
        counts = _dehaze_bag_to_video(source, destination, config, options, rate)
    elif source_type == "bag":
        counts = _dehaze_bag(source, destination, config, options)
    elif is_video_output:
        counts = _dehaze_images_to_video(source, destination, config, rate)
    elif source_type == "directory":
        counts = _dehaze_directory(source, destination, config, options.overwrite)
    else:
        check_suffix(destination)
        counts = _dehaze_images({source: destination}, config)
    failure_note = f"; {counts['failed']} could not be dehazed" if counts["failed"] else ""
    print(
        f"dehazed {counts['dehazed']} frame{'s' * (counts['dehazed'] != 1)} "
        f"to {destination}{failure_note}"
    )
    return 1 if failure_note else 0


def _list_input_files(source: Path) -> list[Path]:
    """List the files of `source`, for a run that writes a single file or bag."""
    path = source.parent if source.name == METADATA_FILE else source
    return list_files(path) if path.is_dir() else [path]


def _dehaze_images(output_by_input: dict[Path, Path], config: DehazeConfig) -> Counter[str]:
    with closing(Pipeline(configure_for_stills(config))) as pipeline:
        return files.dehaze_images(output_by_input, pipeline)


def _dehaze_video(source: Path, destination: Path, config: DehazeConfig) -> Counter[str]:
    with closing(_create_video_pipeline(config)) as pipeline:
        return files.dehaze_video(source, destination, pipeline)


def _create_video_pipeline(config: DehazeConfig) -> Pipeline:
    """Default to one inference thread: the encoder uses every core, so more would busy-wait."""
    return Pipeline(replace(config, threads=config.threads or 1))


def _dehaze_directory(
    source: Path, destination: Path, config: DehazeConfig, overwrite: bool
) -> Counter[str]:
    plan = plan_directory(source, destination, overwrite)
    counts = Counter(failed=plan.unreadable_count)
    if plan.images:
        counts.update(_dehaze_images(plan.images, config))
    for path, output_path in plan.videos.items():
        with files.isolate_failure(path, counts):
            counts.update(_dehaze_video(path, output_path, config))
    return counts


def _dehaze_images_to_video(
    source: Path, destination: Path, config: DehazeConfig, rate: Fraction
) -> Counter[str]:
    paths = [source]
    if source.is_dir():
        directory = get_images_directory(source)
        paths = list_images(directory)
        if not paths:
            raise ValueError(f"{source} contains no images")
        for path in sorted(set(list_files(directory)) - set(paths)):
            _log.warning("skipped %s: it is not a readable image", path)
    read_counts: Counter[str] = Counter()
    frames = sequences.iter_image_frames(paths, SENSORS[config.camera], rate, read_counts)
    with closing(_create_video_pipeline(config)) as pipeline:
        return files.dehaze_to_video(frames, destination, pipeline, rate) + read_counts


def _dehaze_bag_to_video(
    source: Path, destination: Path, config: DehazeConfig, options: Options, rate: Fraction
) -> Counter[str]:
    from didh_ros.io.bags.cameras import CameraReader, find_cameras
    from didh_ros.io.bags.reader import Bag

    with closing(Bag(source)) as bag:
        cameras = find_cameras(bag, options.topic or options.polar_topic, options.polar_topic)
        if len(cameras) > 1:
            names = ", ".join(camera.name for camera in cameras)
            raise ValueError(f"a video shows one camera: choose from {names} with --topic")
        [camera] = cameras
        config = config.select_for_camera(camera.is_mosaic, [camera.is_mosaic])
        read_counts: Counter[str] = Counter()
        with closing(_create_video_pipeline(config)) as pipeline:
            reader = CameraReader(bag, camera, pipeline.config)
            frames = sequences.iter_camera_frames(reader, rate, read_counts)
            return files.dehaze_to_video(frames, destination, pipeline, rate) + read_counts


def _dehaze_bag(
    source: Path, destination: Path, config: DehazeConfig, options: Options
) -> Counter[str]:
    from didh_ros.io.bags.reader import list_bag_files
    from didh_ros.offline.bags import dehaze_bag

    directory = source.parent if source.name == METADATA_FILE else source
    if directory.resolve() in destination.resolve().parents:
        raise ValueError(f"{destination} would be inside the input: choose another name")
    if destination.is_dir() and not set(destination.iterdir()) <= list_bag_files(destination):
        raise ValueError(f"{destination} contains more than a bag, so it will not be replaced")
    return dehaze_bag(source, destination, config, options.topic, options.polar_topic)
