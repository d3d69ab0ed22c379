"""Dehazing image and video files."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from didh_ros.errors import BackendError, ModelError
from didh_ros.imaging.bit_depth import estimate_bit_depth
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.resizing import compute_output_size, resize_image
from didh_ros.io import image_writer
from didh_ros.io.image_file import ImageFile, Page
from didh_ros.io.images import create_frame, extract_frames, get_float_white_level, read_image_file
from didh_ros.io.metadata import images as image_metadata
from didh_ros.io.metadata import videos as video_metadata
from didh_ros.io.video_writer import write_video
from didh_ros.io.videos import Video, VideoFrame
from didh_ros.pipeline import Pipeline
from didh_ros.system.prefetch import prefetch_items

_log = logging.getLogger("didh_ros")


@contextmanager
def isolate_failure(source: Path, counts: Counter[str]) -> Iterator[None]:
    """Log an exception as a failure of the file `source`, and increment `counts["failed"]`.

    ModelError and BackendError propagate, because they apply to every file.
    """
    try:
        yield
    except (ModelError, BackendError):
        raise
    except Exception as error:  # Each codec library raises its own exception types.
        message = str(error) or type(error).__name__
        _log.error("%s", message if str(source) in message else f"{source}: {message}")
        counts["failed"] += 1


def dehaze_images(output_by_input: dict[Path, Path], pipeline: Pipeline) -> Counter[str]:
    """Dehaze each image as a still, and return the `dehazed` page and `failed` file counts."""
    # Each thread has its own counter.
    read_counts: Counter[str] = Counter()
    write_counts: Counter[str] = Counter()

    def dehaze_files() -> Iterator[tuple[Path, Path, ImageFile]]:
        paths = output_by_input.items()
        for source, destination in tqdm(paths, unit="image", disable=len(paths) == 1):
            with isolate_failure(source, read_counts):
                yield source, destination, _dehaze_image_file(source, destination, pipeline)

    with closing(prefetch_items(dehaze_files())) as results:
        for source, destination, image_file in results:
            with isolate_failure(source, write_counts):
                image_writer.write_image_file(destination, image_file, pipeline.config.jpeg_quality)
                write_counts["dehazed"] += len(image_file.pages)
                _warn_of_loss(source, image_metadata.list_lost_metadata(source, destination))
    return read_counts + write_counts


def dehaze_video(source: Path, destination: Path, pipeline: Pipeline) -> Counter[str]:
    """Dehaze a video file, and return the `dehazed` and `failed` frame counts.

    Raises:
        FrameError: `source` cannot be decoded, or is HDR.
        OSError: `destination` cannot be written.
    """
    counts: Counter[str] = Counter()

    def dehaze_item(item: Any) -> Any:
        if not isinstance(item, VideoFrame):
            return item
        frame = create_frame(item.pixels, pipeline.processor.model.sensor, video.bits)
        progress.update()
        counts["dehazed"] += 1
        return item._replace(pixels=pipeline.dehaze_frame(frame, float(item.time)).image)

    with (
        closing(Video(source)) as video,
        tqdm(total=video.frame_count or None, unit="frame") as progress,
        closing(prefetch_items(video.iter_contents())) as contents,
        closing(prefetch_items(map(dehaze_item, contents))) as results,
    ):
        max_size = video.find_max_size()
        size = max_size and compute_output_size(max_size, pipeline.config.output_width)
        damaged_stream_count = write_video(destination, results, video.rate, video, size)
    _warn_of_loss(source, video_metadata.list_lost_metadata(source, destination))
    return counts + Counter(failed=video.damaged_count + damaged_stream_count)


def dehaze_to_video(
    timed_frames: Iterable[tuple[Frame, Fraction]],
    destination: Path,
    pipeline: Pipeline,
    rate: Fraction,
) -> Counter[str]:
    """Dehaze frames into a video, and return the `dehazed` count.

    Args:
        timed_frames: Each frame with its time in seconds. Times must increase.
        destination: The video file. Its first frame is at time 0.
        pipeline: The camera's pipeline.
        rate: The nominal frame rate.
    """
    counts: Counter[str] = Counter()

    def dehaze_frames(decoded: Iterable[tuple[Frame, Fraction]]) -> Iterator[VideoFrame]:
        start_time = None
        for frame, time in tqdm(decoded, unit="frame"):
            start_time = time if start_time is None else start_time
            image = pipeline.dehaze_frame(frame, float(time)).image
            counts["dehazed"] += 1
            bgr_image = image if frame.bgr or image.ndim == 2 else image[..., ::-1]
            yield VideoFrame(bgr_image, time - start_time, 1 / rate)

    with (
        closing(prefetch_items(timed_frames)) as decoded,
        closing(prefetch_items(dehaze_frames(decoded))) as results,
    ):
        write_video(destination, results, rate)
    return counts


def _warn_of_loss(source: Path, lost_metadata: list[str]) -> None:
    if lost_metadata:
        _log.warning("%s: not kept in the output: %s", source, ", ".join(lost_metadata))


def _dehaze_image_file(source: Path, destination: Path, pipeline: Pipeline) -> ImageFile:
    image_file = read_image_file(source)
    frames = extract_frames(image_file, pipeline.processor.model.sensor)
    # A tone-mapped image has no scale in common with its input.
    is_tone_mapped = pipeline.config.is_mosaic or pipeline.config.linear_input
    preserves_scale = image_writer.supports_16_bits(destination) and not is_tone_mapped
    pages = [
        _dehaze_page(page, frame, pipeline, preserves_scale)
        for page, frame in zip(image_file.pages, frames, strict=True)
    ]
    return replace(image_file, pages=pages)


def _dehaze_page(page: Page, frame: Frame, pipeline: Pipeline, preserves_scale: bool) -> Page:
    """Return the dehazed `page`, in its own dtype.

    A uint16 result is at full scale, unless `preserves_scale` is set and the file declares no bit
    depth. It then has the input's scale, so that an estimated depth cannot change its brightness.
    """
    is_16_bit = frame.pixels.dtype == np.uint16
    if is_16_bit and preserves_scale and not frame.bits:
        # The maximum's bit length prevents clipping.
        bits = pipeline.config.bits or max(
            estimate_bit_depth(frame.pixels), int(frame.pixels.max()).bit_length()
        )
        image = pipeline.dehaze_frame(replace(frame, bits=bits), None, deep=True).image
        image = np.rint(image * np.float32((2**bits - 1) / 65535)).astype(np.uint16)
    else:
        image = pipeline.dehaze_frame(frame, None, deep=is_16_bit).image
    if page.pixels.dtype.kind == "f":
        image = image * np.float32(get_float_white_level(page.pixels) / 65535)
    alpha = page.alpha if page.alpha is None or not page.bits else page.alpha << (16 - page.bits)
    if alpha is not None:
        alpha = resize_image(alpha, image.shape[1::-1])
    return replace(page, pixels=image, alpha=alpha, bits=None)
