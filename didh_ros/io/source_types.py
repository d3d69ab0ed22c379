"""Detection of an input path's type."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from didh_ros.io.images import check_format_supported, is_image
from didh_ros.io.videos import is_video
from didh_ros.system.files import get_natural_sort_key

SourceType = Literal["image", "directory", "video", "bag"]
METADATA_FILE = "metadata.yaml"
_HEADERLESS_SUFFIXES = (".raw", ".bin", ".yuv")


def get_storage_suffix(path: Path) -> str:
    """Return `.bag`, `.mcap` or `.db3`, ignoring a final `.zstd`, or an empty string."""
    suffix = Path(path.name.removesuffix(".zstd")).suffix.lower()
    return suffix if suffix in (".bag", ".mcap", ".db3") else ""


def list_storage_files(directory: Path) -> list[Path]:
    """List a ROS 2 bag's storage files in order, except decompressed copies of `.zstd` files."""
    paths = {
        path
        for path in directory.iterdir()
        if get_storage_suffix(path) in (".mcap", ".db3") and not path.name.startswith(".")
    }
    return sorted(
        (path for path in paths if Path(f"{path}.zstd") not in paths), key=get_natural_sort_key
    )


def detect_source_type(path: Path) -> SourceType:
    """Return the type of the input `path`.

    Raises:
        FileNotFoundError: `path` does not exist.
        ValueError: Its format is unsupported.
    """
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir():
        is_bag = (path / METADATA_FILE).is_file() or not any(map(is_image, path.iterdir()))
        return "bag" if is_bag and list_storage_files(path) else "directory"
    if get_storage_suffix(path) or path.name == METADATA_FILE:
        return "bag"
    check_format_supported(path)
    if is_image(path):
        return "image"
    if path.suffix.lower() in _HEADERLESS_SUFFIXES and not is_video(path):
        raise ValueError(
            f"{path} has no header with its size and dtype. Convert it with numpy: "
            "np.save('frame.npy', np.fromfile(PATH, np.uint8).reshape(HEIGHT, WIDTH)), "
            "or with np.uint16 for 16-bit samples"
        )
    if is_video(path):
        return "video"
    raise ValueError(f"{path} is not an image, a bag, or a video that FFmpeg can open")
