"""Reads COCO annotation files, including the variants that labelling tools write."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

GroundTruth = dict[str, list[dict[str, Any]]]
"""`images`, `annotations` and `categories`, with integer ids and normalized category names."""
_LABEL_ALIASES = {
    **dict.fromkeys(("pedestrian", "people", "human", "person_sitting", "rider"), "person"),
    **dict.fromkeys(("motor", "motorbike"), "motorcycle"),
    "bike": "bicycle",
    "van": "car",
    "lorry": "truck",
}


def normalize_label(label: object) -> str:
    """Return `label` as a lower-case COCO name: `Car` is `car`, and `Pedestrian` is `person`."""
    name = str(label).strip().lower()
    return _LABEL_ALIASES.get(name, name)


def read_boxes(path: Path) -> GroundTruth:
    """Read the COCO file `path`. Raises ValueError, naming the entry, if any is invalid."""
    image_ids: dict[str, int] = {}
    category_ids: dict[str, int] = {}
    ids_by_name: dict[str, int] = {}

    def parse_image(image: Any) -> dict[str, Any]:
        if not (isinstance(image["file_name"], str) and image["file_name"]):
            raise ValueError(f"file_name is {image['file_name']!r}, not a path")
        if str(image["id"]) in image_ids:
            raise ValueError(f"id {image['id']!r} is used twice")
        return image | {"id": image_ids.setdefault(str(image["id"]), len(image_ids) + 1)}

    def parse_category(category: Any) -> None:
        name = normalize_label(category["name"])
        category_ids[str(category["id"])] = ids_by_name.setdefault(name, len(ids_by_name) + 1)

    def parse_annotation(annotation: Any) -> dict[str, Any]:
        parsed: dict[str, Any] = {"iscrowd": int(annotation.get("iscrowd") or 0)}
        for key, known_ids in (("image_id", image_ids), ("category_id", category_ids)):
            if str(annotation[key]) not in known_ids:
                raise ValueError(f"{key} {annotation[key]!r} is not listed")
            parsed[key] = known_ids[str(annotation[key])]
        box = [float(value) for value in annotation["bbox"][:4]]
        if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
            raise ValueError(f"bbox is {annotation['bbox']!r}, not a finite [x, y, width, height]")
        return parsed | {"bbox": box}

    try:
        stored = json.loads(path.read_bytes())
        images = _parse_entries(stored, "images", parse_image)
        _parse_entries(stored, "categories", parse_category)
        annotations = _parse_entries(stored, "annotations", parse_annotation)
    except ValueError as error:
        raise ValueError(f"{path} is not a valid COCO file: {error}") from error
    categories = [{"id": number, "name": name} for name, number in ids_by_name.items()]
    return {"images": images, "categories": categories, "annotations": annotations}


def _parse_entries(stored: Any, section: str, parse_entry: Callable[[Any], Any]) -> list[Any]:
    if not (isinstance(stored, dict) and isinstance(stored.get(section), list)):
        raise ValueError(f"it has no list of {section}")
    entries = []
    for index, entry in enumerate(stored[section]):
        try:
            entries.append(parse_entry(entry))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{section}[{index}]: {cause}") from error
    return entries


class ImageIndex:
    """Finds an image's entry, whose `file_name` may have a prefix or Windows separators."""

    def __init__(self, truth: GroundTruth) -> None:
        self._by_name = defaultdict(list)
        for image in truth["images"]:
            parts = _split_path(image.get("file_name", ""))
            self._by_name[parts[-1:]].append((parts, image))

    def find_image(self, name: str) -> dict[str, Any] | None:
        """Return the only entry for the relative path `name`, or None."""
        query_parts = _split_path(name)
        candidates = self._by_name.get(query_parts[-1:], [])
        exact = [image for stored_parts, image in candidates if stored_parts == query_parts]
        suffix_matches = [
            image
            for stored_parts, image in candidates
            if stored_parts[-len(query_parts) :] == query_parts
        ]
        found = exact or suffix_matches
        return found[0] if len(found) == 1 else None


def _split_path(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts
