"""Compiled graphs on disk. An entry is the SHA-256 of its content, then the content."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from didh_ros.model.contract import FrameFormat
from didh_ros.model.graph import compute_graph_digest
from didh_ros.model.storage import Model
from didh_ros.system.files import write_atomically

_DIGEST_BYTES, _LENGTH_BYTES = 32, 8


def get_cache_directory() -> Path:
    """Return `$DIDH_CACHE`, or `didh_ros` in the user's cache directory."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DIDH_CACHE") or cache_home / "didh_ros")


def get_entry_path(
    model: Model, frame_format: FrameFormat, tensorrt_version: str, gpu_name: str
) -> Path:
    """Return the path of the engines that were built for exactly these arguments."""
    digest = compute_graph_digest(model)[:16]
    name = f"{model.sensor.name}-{frame_format}-{digest}-trt{tensorrt_version}-{gpu_name}"
    return get_cache_directory() / (re.sub(r"[^\w.-]+", "_", name) + ".engine")


def read_engine(path: Path) -> bytes | None:
    """Return the content of the entry at `path`, or None if it is missing or damaged."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def write_engine(path: Path, content: bytes) -> None:
    """Write `content` atomically as the entry at `path`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(hashlib.sha256(content).digest() + content)


def read_plans(path: Path) -> list[bytes]:
    """Return the TensorRT plans that `write_plans` stored, or none for a bad entry."""
    content, plans = read_engine(path), []
    while content:
        end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
        plans.append(content[_LENGTH_BYTES:end])
        content = content[end:]
    return plans


def write_plans(path: Path, plans: Sequence[bytes]) -> None:
    """Store `plans` in one entry, each after its length."""
    write_engine(path, b"".join(len(p).to_bytes(_LENGTH_BYTES, "little") + p for p in plans))
