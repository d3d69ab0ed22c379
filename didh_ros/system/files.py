"""Atomic writes, directory listing and overwrite checks."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


def resolve_path(path: Path) -> Path:
    """Return `path` with all symlinks resolved. Unlike `Path.resolve`, accept a symlink loop."""
    return Path(os.path.realpath(path))


@contextmanager
def write_atomically(destination: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `destination` on success.

    The caller creates a file or a directory there. If `destination` is a symlink, its target is
    replaced. The staging directory's name is derived from the target's, so a rerun removes what a
    killed process left.

    Raises:
        OSError: Another process is writing `destination`.
    """
    target = resolve_path(destination)
    name_hash = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]
    staging_directory = target.parent / f".unfinished-{name_hash}"
    staging_directory.mkdir(parents=True, exist_ok=True)
    lock = os.open(staging_directory, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise OSError(f"another process is writing {destination}: retry when it exits") from None
    try:
        _clean_staging_directory(staging_directory, target)
        # A symlink's own suffix selects the format.
        name = destination.name if destination.is_symlink() else target.name
        temporary_path = staging_directory / "new" / name
        temporary_path.parent.mkdir()
        yield temporary_path
        if temporary_path.is_dir() and target.is_dir():
            target.rename(staging_directory / "old")
        temporary_path.replace(target)
    finally:
        _clean_staging_directory(staging_directory, target)
        staging_directory.rmdir()
        os.close(lock)


def _clean_staging_directory(staging_directory: Path, destination: Path) -> None:
    if (staging_directory / "old").exists() and not destination.exists():
        (staging_directory / "old").rename(destination)  # The replacement failed: roll back.
    for part in ("old", "new"):
        shutil.rmtree(staging_directory / part, ignore_errors=True)


def get_natural_sort_key(path: Path) -> str:
    """Return a sort key for `path` that orders numbers by value: `2` before `10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def list_files(directory: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """List the files under `directory` recursively, in natural order, following symlinks.

    Hidden entries, such as macOS's `._a.jpg`, are excluded. The error for a directory that cannot
    be listed is passed to `on_error`, or raised if that is None.
    """

    def iter_files(current: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        try:
            entries = {path: path.is_dir() for path in current.iterdir()}
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            return
        for path, is_directory in entries.items():
            if path.name.startswith("."):
                continue
            if not is_directory:
                yield path
            elif not any(
                ancestor.is_relative_to(path.resolve()) for ancestor in ancestors
            ):  # Skips symlink loops.
                yield from iter_files(path, ancestors | {path.resolve()})

    return sorted(iter_files(directory, frozenset([directory.resolve()])), key=get_natural_sort_key)


def check_inputs_preserved(input_paths: Iterable[Path], output_paths: Iterable[Path]) -> None:
    """Raise ValueError if an output path is, or contains, an input path after resolving symlinks.

    An output that is an existing directory counts as replaced with all of its entries.
    """
    input_by_protected_path: dict[Path, Path] = {}
    for input_path in input_paths:
        target = resolve_path(input_path)
        input_by_protected_path |= dict.fromkeys((target, *target.parents), input_path)
    for output_path in output_paths:
        # An entry may be an intermediate symlink between an input and its target.
        entries = list(output_path.iterdir()) if output_path.is_dir() else []
        for replaced_path in (output_path, *entries):
            if conflict := input_by_protected_path.get(resolve_path(replaced_path)):
                raise ValueError(
                    f"writing {output_path} would destroy the input {conflict}: choose another name"
                )


def check_outputs_distinct(output_by_input: Mapping[Path, Path]) -> None:
    """Raise ValueError if one output path is, or contains, another after resolving symlinks."""
    input_by_target: dict[Path, Path] = {}
    targets = {path: resolve_path(output_path) for path, output_path in output_by_input.items()}
    for input_path, target in sorted(targets.items(), key=lambda item: item[1]):  # Parents first.
        for path in (target, *target.parents):
            if conflict := input_by_target.get(path):
                raise ValueError(
                    f"the outputs of {conflict} and {input_path} collide at {path}: "
                    "rename one input"
                )
        input_by_target[target] = input_path


def check_overwrite(source: Path | None, destination: Path, overwrite: bool) -> None:
    """Raise ValueError if `destination` exists and must not be replaced.

    That is so if it is or contains `source`, or if `overwrite` is false.
    """
    if not os.path.lexists(destination):
        return
    if (
        source
        and source.exists()
        and destination.exists()
        and (destination.samefile(source) or destination.resolve() in source.resolve().parents)
    ):
        raise ValueError(f"writing {destination} would destroy the input: choose another name")
    if not overwrite:
        raise ValueError(f"{destination} exists: choose another name, or pass --overwrite")
