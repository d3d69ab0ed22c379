"""Directories of hazy images with clear references: equal names, RESIDE's layout or NTIRE's."""

from __future__ import annotations

import re
from pathlib import Path

from didh_ros.io.images import list_images

_HAZY_DIRECTORIES = ("hazy", "haze", "hazy_images", "input")
_CLEAR_DIRECTORIES = ("clear", "gt", "clear_images", "clean", "target")
_ROLE = re.compile(r"_(hazy|gt)$", re.IGNORECASE)
_RESIDE_VARIANT = re.compile(r"^(\d+)(_\d{1,2}|_[\d.]+_[\d.]+)$")


def get_scene_name(image: Path) -> str:
    """`0001_0.8_0.2`, `0001_3`, `0001_hazy` and `0001_GT` all show scene `0001`."""
    return _RESIDE_VARIANT.sub(r"\1", _ROLE.sub("", image.stem))


def has_pairs(directory: Path) -> bool:
    """Return whether `directory` has both a hazy and a clear subdirectory."""
    return bool(
        _find_subdirectory(directory, _HAZY_DIRECTORIES)
        and _find_subdirectory(directory, _CLEAR_DIRECTORIES)
    )


def find_pairs(directory: Path) -> list[tuple[Path, Path]]:
    """Return (hazy, clear) for every hazy image. Raises ValueError if a reference is missing."""
    hazy_directory, clear_directory = (
        _find_subdirectory(directory, _HAZY_DIRECTORIES),
        _find_subdirectory(directory, _CLEAR_DIRECTORIES),
    )
    if hazy_directory is None or clear_directory is None:
        raise ValueError(f"{directory} needs a hazy/ subdirectory, and a clear/ or GT/ one")
    references = References(clear_directory)
    return [
        (hazy, references.find_reference(hazy.relative_to(hazy_directory)))
        for hazy in list_images(hazy_directory)
    ]


class References:
    """A directory of clear images, indexed by relative path without the suffix."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._by_location = {
            (path.parent.relative_to(directory), _ROLE.sub("", path.stem)): path
            for path in list_images(directory)
        }
        self._is_flat = all(parent == Path() for parent, _ in self._by_location)

    def find_reference(self, hazy: Path) -> Path:
        """Return the reference for the relative path `hazy`, or raise ValueError.

        References without subdirectories serve every subdirectory of the hazy images.
        """
        for name in (_ROLE.sub("", hazy.stem), get_scene_name(hazy)):
            if found := self._by_location.get((Path() if self._is_flat else hazy.parent, name)):
                return found
        raise ValueError(
            f"{hazy} has no clear image of the same name in {self._directory / hazy.parent}"
        )


def _find_subdirectory(directory: Path, names: tuple[str, ...]) -> Path | None:
    children = sorted(directory.iterdir()) if directory.is_dir() else []
    return next((path for path in children if path.is_dir() and path.name.lower() in names), None)
