"""Times `didh dehaze` as a user runs it: in a subprocess, from files to files."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from didh_ros.core.config import DehazeConfig
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import Frame
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import to_rgb8
from didh_ros.io.video_writer import write_video
from didh_ros.io.videos import DEFAULT_RATE, VideoFrame

_TIMED_PIXEL_COUNT = 200_000_000
_TIMED_FRAME_LIMITS = (20, 400)


def measure_command(frames: Sequence[Frame], config: DehazeConfig) -> list[dict[str, Any]]:
    """Time the command with `config`. A one-frame run gives the start-up time to subtract.

    Raises ChildProcessError if the command fails.
    """
    sensor, (height, width) = frames[0].sensor, frames[0].pixels.shape[:2]
    frame_count = min(
        max(_TIMED_PIXEL_COUNT // (width * height), _TIMED_FRAME_LIMITS[0]), _TIMED_FRAME_LIMITS[1]
    )
    # Lossy formats would destroy a mosaic, and hold only 8 bits.
    is_lossless_only = sensor.is_mosaic or frames[0].pixels.dtype != np.uint8
    images = [
        _to_bgr(frame)
        if is_lossless_only
        else _to_bgr(Frame(to_rgb8(frame.pixels, frame.bgr), bgr=False))
        for frame in frames
    ]
    options = format_options(
        replace(config, camera=sensor.name, bits=frames[0].bits or config.bits)
    )
    rows = []
    for suffix in (".png",) if is_lossless_only else (".jpg", ".png", ".mp4"):
        single_frame_seconds, multi_frame_seconds = (
            _time_command(list(islice(cycle(images), length)), suffix, options)
            for length in (1, frame_count + 1)
        )
        timing = {
            "first_frame_s": single_frame_seconds,
            "each_further_ms": (multi_frame_seconds - single_frame_seconds) / frame_count * 1e3,
        }
        rows.append({"files": suffix, "size": f"{width}x{height}", **timing})
    return rows


def format_options(config: DehazeConfig) -> list[str]:
    """Return the command-line options for every setting of `config` that is not at its default."""
    options, defaults = [], asdict(DehazeConfig())
    for name, value in asdict(config).items():
        if value != defaults[name]:
            flag = ("--no-" if value is False else "--") + name.replace("_", "-")
            options.append(flag if isinstance(value, bool) else f"{flag}={value}")
    return options


def _to_bgr(frame: Frame) -> Array:
    is_rgb = frame.pixels.ndim == 3 and not frame.bgr
    return np.ascontiguousarray(frame.pixels[..., ::-1]) if is_rgb else frame.pixels


def _time_command(images: list[Array], suffix: str, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        source, destination = Path(directory, f"in{suffix}"), Path(directory, f"out{suffix}")
        if suffix == ".mp4":
            write_video(source, (VideoFrame(p, n / DEFAULT_RATE) for n, p in enumerate(images)))
        else:
            for index, image in enumerate(images):
                write_image(source / f"{index}{suffix}", image)
        command = [sys.executable, "-m", "didh_ros", "dehaze", str(source), str(destination)]
        start = time.perf_counter()
        process = subprocess.run([*command, *options], capture_output=True, text=True)
        if process.returncode:
            raise ChildProcessError(process.stderr.strip())
        return time.perf_counter() - start
