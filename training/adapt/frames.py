"""Selects frames from recordings, and holds out segments of them for scoring."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from didh_ros import Dehazer
from didh_ros.evaluation.sources import BOXES_FILE, Clip
from didh_ros.imaging.arrays import Array
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import to_rgb8
from training.data import scenes
from training.data.boxes import BoxIndex, ImageBoxes, write_labels

TRAIN, HELD_OUT = "train", "held_out"
MIN_FRAMES = 10
_MAX_FRAMES = 500
_SEGMENT_COUNT, _HELD_OUT_SEGMENTS = 10, (2, 7)
_THUMBNAIL_SIZE = (32, 18)
_MIN_RELATIVE_CHANGE = 0.08  # The mean difference of thumbnails, over their standard deviation.
_MIN_RELATIVE_HAZE = 1 / 3
_log = logging.getLogger("didh_ros")


@dataclass(frozen=True)
class SelectedFrame:
    """A frame, with its true boxes if it has any."""

    image: Array
    """RGB."""
    boxes: Array | None
    """The user's annotations, in pixels of `image`: N x (left, top, right, bottom)."""


def select_frames(clips: list[Clip], labels: Collection[str] = ()) -> list[list[SelectedFrame]]:
    """Return each clip's distinct frames, evenly subsampled and in order.

    `labels` are the classes of the boxes to keep. Raises ValueError if a clip's COCO file lists
    none of its images.
    """
    max_count = max(_MAX_FRAMES // len(clips), 2)
    return [_limit_frame_count(_iter_distinct_frames(clip, labels), max_count) for clip in clips]


def filter_foggy_frames(frames: list[SelectedFrame], dehazer: Dehazer) -> list[SelectedFrame]:
    """Drop a recording's clear frames, which would train the model to dehaze clear air.

    The threshold is relative to the recording's own densest fog, so fog that `dehazer` misses
    entirely is kept.
    """
    levels = [dehazer(frame.image).haze for frame in frames]
    min_level = np.quantile(levels or [0], 0.9) * _MIN_RELATIVE_HAZE
    return [frame for frame, level in zip(frames, levels, strict=True) if level >= min_level]


def split_frames(recordings: list[list[SelectedFrame]]) -> dict[str, list[SelectedFrame]]:
    """Return the `TRAIN` and `HELD_OUT` frames, split by segment since neighbours correlate."""
    frames = [frame for recording in recordings for frame in recording]
    segments = np.array_split(np.arange(len(frames)), _SEGMENT_COUNT)
    held_out = {
        index for segment_index in _HELD_OUT_SEGMENTS for index in segments[segment_index].tolist()
    }
    excluded = {index + step for index in held_out for step in (-1, 0, 1)}
    return {
        TRAIN: [frame for index, frame in enumerate(frames) if index not in excluded],
        HELD_OUT: [frames[index] for index in sorted(held_out)],
    }


def write_images(frames: Iterable[SelectedFrame], directory: Path) -> None:
    """Write `frames` as numbered PNG files in `directory`/images."""
    for index, frame in enumerate(frames):
        write_image(directory / "images" / f"{index:04}.png", frame.image[..., ::-1])


def write_boxes(
    frames: list[SelectedFrame],
    directory: Path,
    label_image: Callable[[Array], Array],
    labels: Collection[str],
) -> None:
    """Write the COCO file for `write_images`. `label_image` labels frames without true boxes."""
    labelled = {}
    for index, frame in enumerate(tqdm(frames, "finding boxes", leave=False, disable=None)):
        boxes = label_image(frame.image) if frame.boxes is None else frame.boxes
        labelled[f"{index:04}.png"] = ImageBoxes(boxes.tolist(), frame.image.shape[1::-1])
    is_model_labelled = any(frame.boxes is None for frame in frames)
    write_labels(directory / BOXES_FILE, labelled, labels, is_model_labelled)


def _iter_distinct_frames(clip: Clip, labels: Collection[str]) -> Iterator[SelectedFrame]:
    """Skip unlabelled frames that repeat the previous one, as from a stationary vehicle."""
    box_index = BoxIndex(clip.boxes, labels) if clip.boxes else None
    last_thumbnail, any_labelled = None, False
    for item in tqdm(clip.items(), clip.name, unit="frame", leave=False, disable=None):
        if item.frame.sensor.is_mosaic:
            _log.warning("skipped %s: adapt supports only RGB cameras", clip.name)
            return
        image = scenes.limit_image_size(to_rgb8(item.frame.pixels, item.frame.bgr, item.frame.bits))
        thumbnail = cv2.resize(image, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype("f4")
        if entry := box_index and box_index.find_image_boxes(item.name):
            boxes, size = entry
            scale = np.divide(image.shape[1::-1], size or item.frame.pixels.shape[1::-1])
            any_labelled = True
            yield SelectedFrame(image, np.reshape(boxes, (-1, 4)) * np.tile(scale, 2))
        elif (
            last_thumbnail is None
            or np.abs(thumbnail - last_thumbnail).mean() > _MIN_RELATIVE_CHANGE * thumbnail.std()
        ):
            last_thumbnail = thumbnail
            yield SelectedFrame(image, None)
    if clip.boxes and not any_labelled:
        raise ValueError(f"{clip.boxes} names none of the images in {clip.name}")


def _limit_frame_count(frames: Iterable[SelectedFrame], max_count: int) -> list[SelectedFrame]:
    """Keep every n-th frame, doubling n above `max_count`. Labelled frames count separately."""
    kept: dict[bool, list[tuple[int, SelectedFrame]]] = {False: [], True: []}
    strides, counts = {False: 1, True: 1}, {False: 0, True: 0}
    for index, frame in enumerate(frames):
        is_labelled = frame.boxes is not None
        if counts[is_labelled] % strides[is_labelled] == 0:
            kept[is_labelled].append((index, frame))
        counts[is_labelled] += 1
        if len(kept[is_labelled]) > max_count:
            kept[is_labelled] = kept[is_labelled][::2]
            strides[is_labelled] *= 2
    return [frame for _, frame in sorted(kept[False] + kept[True], key=lambda pair: pair[0])]
