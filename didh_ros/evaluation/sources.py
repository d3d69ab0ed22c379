"""A benchmark's inputs: clips of frames, with any ground truth that they have."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from didh_ros.core.config import DehazeConfig
from didh_ros.errors import FrameError
from didh_ros.evaluation import angles
from didh_ros.evaluation.pairs import References, find_pairs, has_pairs
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import PERIOD, RGB, Sensor
from didh_ros.io.images import (
    create_frame,
    extract_frames,
    get_images_directory,
    list_images,
    read_image,
    read_image_file,
    read_pair,
    read_rgb8,
    to_rgb8,
)
from didh_ros.io.messages.clock import FrameClock
from didh_ros.io.messages.decoding import convert_stamp_to_seconds
from didh_ros.io.source_types import SourceType, detect_source_type
from didh_ros.io.videos import Video
from didh_ros.system.resources import SAMPLE_IMAGE

_SKY_CLASS = 0
BOXES_FILE = "boxes.json"
_log = logging.getLogger("didh_ros")


@dataclass(frozen=True)
class ClipFrame:
    """One frame of a clip. `stamp` is in seconds, or None for a still."""

    name: str
    frame: Frame
    stamp: float | None = None
    reference: Array | None = None
    """The clear image, in RGB."""
    scored: Array | None = None
    """The mask of the pixels that are scored, or None for all."""


@dataclass(frozen=True)
class Clip:
    """A named series of frames. Each call of `items` reads them from the start."""

    name: str
    items: Callable[[], Iterator[ClipFrame]]
    boxes: Path | None = None
    is_mosaic: bool = False

    def limit_frames(self, count: int | None) -> Clip:
        """Return this clip with only its first `count` frames, or all for None."""
        return replace(self, items=lambda: islice(self.items(), count))


@dataclass(frozen=True)
class SourceOptions:
    """How to read a source."""

    sensor: Sensor = RGB
    rate: float | None = None
    topics: Sequence[str] = ()
    polar_topics: Sequence[str] = ()
    references: Path | None = None
    boxes: Path | None = None
    scored: Path | None = None
    """A directory of masks named like the images: white pixels are scored."""
    skip_reasons: list[str] = field(default_factory=list)
    """The error for each unreadable frame so far."""

    def skip_frame(self, cause: object) -> None:
        """Record and log that a frame is skipped because of `cause`."""
        self.skip_reasons.append(str(cause))
        _log.error("skipped %s", cause)


def open_clips(path: Path, options: SourceOptions) -> list[Clip]:
    """Return the clips in the bag, video, image or directory `path`, or raise ValueError."""
    kind = detect_source_type(path)
    if kind == "bag":
        return _open_bag_clips(path, options)
    if scenes := angles.find_scenes(path):
        return [
            Clip(scene.name, partial(_read_angle_items, scene), is_mosaic=True) for scene in scenes
        ]
    return [
        replace(clip, is_mosaic=options.sensor.is_mosaic)
        for clip in _open_file_clips(path, kind, options)
    ]


def _open_file_clips(path: Path, kind: SourceType, options: SourceOptions) -> list[Clip]:
    if kind == "video":
        return [Clip(path.name, lambda: _read_video_items(path, options))]
    if kind == "image":
        return [
            Clip(path.name, lambda: _read_image_items([path], path.parent, options), options.boxes)
        ]
    pair_directories = (
        [path] if has_pairs(path) else list(filter(has_pairs, sorted(path.iterdir())))
    )
    if pair_directories:
        return [
            Clip(pair_directory.resolve().name, partial(_read_pair_items, pair_directory))
            for pair_directory in pair_directories
        ]
    directory = get_images_directory(path)
    images = list_images(directory)
    if not images:
        raise ValueError(f"{path} contains no images")
    boxes = options.boxes or (path / BOXES_FILE if (path / BOXES_FILE).is_file() else None)
    return [Clip(path.resolve().name, lambda: _read_image_items(images, directory, options), boxes)]


def _read_pair_items(directory: Path) -> Iterator[ClipFrame]:
    for hazy_path, clear_path in find_pairs(directory):
        hazy, clear = read_pair(hazy_path, clear_path)
        yield ClipFrame(
            str(Path(*hazy_path.relative_to(directory).parts[1:])),
            Frame(hazy, bgr=False),
            reference=clear,
        )


def _read_angle_items(scene: Path) -> Iterator[ClipFrame]:
    yield ClipFrame(scene.name, angles.to_frame(angles.read_angles(scene)))


def _read_image_items(
    paths: list[Path], directory: Path, options: SourceOptions
) -> Iterator[ClipFrame]:
    references = (
        References(get_images_directory(options.references)) if options.references else None
    )
    for index, path in enumerate(paths):
        name = path.relative_to(directory)
        try:
            frame = (
                _load_sample_frame(options.sensor)
                if path == SAMPLE_IMAGE
                else extract_frames(read_image_file(path), options.sensor)[0]
            )
        except (FrameError, OSError) as error:
            options.skip_frame(error if str(path) in str(error) else f"{path}: {error}")
            continue
        item = ClipFrame(str(name), frame, index / options.rate if options.rate else None)
        if options.references and references:
            classes = options.references / "classes" / name.with_suffix(".png")
            scored = read_image(classes)[0] != _SKY_CLASS if classes.is_file() else None
            if options.scored:
                scored = read_rgb8(options.scored / name.with_suffix(".png"))[..., 0] > 127
            item = replace(
                item, reference=read_rgb8(references.find_reference(name)), scored=scored
            )
        yield item


def _load_sample_frame(sensor: Sensor) -> Frame:
    """Return the sample image; for a polarization sensor, as a mosaic with a DoLP of 0.11."""
    pixels = read_image(SAMPLE_IMAGE)[0]
    if sensor.is_mosaic:
        intensity = to_rgb8(pixels) if sensor.has_colour_filters else pixels[..., 1]
        pixels = angles.to_mosaic(
            np.rint([intensity * fraction for fraction in (1, 0.9, 0.8, 0.9)]).astype(np.uint8)
        )
    return Frame(pixels, sensor)


def _read_video_items(path: Path, options: SourceOptions) -> Iterator[ClipFrame]:
    with closing(Video(path)) as video:
        for index, (pixels, time, _) in enumerate(video):
            upright = np.ascontiguousarray(pixels)
            yield ClipFrame(
                f"frame {index}", create_frame(upright, options.sensor, video.bits), float(time)
            )


def _open_bag_clips(path: Path, options: SourceOptions) -> list[Clip]:
    from didh_ros.io.bags.cameras import CameraReader, CameraTopic, find_cameras
    from didh_ros.io.bags.reader import Bag

    def read_items(camera: CameraTopic) -> Iterator[ClipFrame]:
        clock = FrameClock()
        with closing(Bag(path)) as bag:
            config = DehazeConfig(options.sensor.name).select_for_camera(
                camera.is_mosaic, [camera.is_mosaic]
            )
            frames = CameraReader(bag, camera, config).iter_frames(
                lambda error: options.skip_frame(f"a frame of {camera.name}: {error}")
            )
            for index, (header, frame, time) in enumerate(frames):
                stamp = clock.update_time(convert_stamp_to_seconds(header.stamp), time * 1e-9)
                yield ClipFrame(f"frame {index}", frame, stamp)

    with closing(Bag(path)) as bag:
        cameras = find_cameras(bag, options.topics, options.polar_topics)
    return [
        Clip(camera.name, partial(read_items, camera), is_mosaic=camera.is_mosaic)
        for camera in cameras
    ]


def resize_frame(frame: Frame, size: tuple[int, int] | None) -> Frame:
    """Resize `frame` to `size`, if any. A mosaic cannot be resampled, so is tiled or cropped."""
    if size is None:
        return frame
    if not frame.sensor.is_mosaic:
        return replace(frame, pixels=cv2.resize(frame.pixels, size, interpolation=cv2.INTER_AREA))
    height, width = (side // PERIOD * PERIOD for side in frame.pixels.shape)
    tiles = np.tile(frame.pixels[:height, :width], (-(-size[1] // height), -(-size[0] // width)))
    return replace(frame, pixels=np.ascontiguousarray(tiles[: size[1], : size[0]]))
