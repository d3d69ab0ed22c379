"""Borders of arbitrary shape: outside a fisheye's circle, or left empty by rectification."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.borders.bars import FLAT_TOLERANCE, MAX_BORDER_LEVEL

_THUMBNAIL_SIDE = 96  # Detection runs on a thumbnail of this size.
_PROBES = [
    (x, y)
    for y in (0, _THUMBNAIL_SIDE // 2, _THUMBNAIL_SIDE - 1)
    for x in (0, _THUMBNAIL_SIDE // 2, _THUMBNAIL_SIDE - 1)
]
_CENTRE = _PROBES.pop(4)
_AREA_LIMITS = (0.01, 0.7)
_EDGE_STEP = 8  # Out of 255: the minimum contrast along most of the surround's edge.
_MIN_EDGE_FRACTION = 0.7
_MAX_PERIMETER_RATIO = 1.15  # The image area's perimeter over that of its convex hull.
_KERNEL = np.ones((3, 3), np.uint8)


class Surround:
    """A flat region around the image area of H x W x C frames."""

    def __init__(self, frame: Array, level_scale: float, grey: float, region: Array) -> None:
        """`region` is the thumbnail mask and `grey` its level. See `find_surround` for the rest."""
        self._first_frame, self._level_scale, self._grey, self._region = (
            frame,
            level_scale,
            grey,
            region,
        )
        self.area = cv2.countNonZero(region)

    def is_present(self, frame: Array) -> bool:
        """Return whether `frame` still has this surround's grey level in its region."""
        matching = _mask_near_grey(
            _sample_thumbnail(frame), self._grey, _EDGE_STEP * self._level_scale
        )
        return cv2.countNonZero(self._region & ~matching) < 0.005 * self.area

    def fill_by_mirroring(self, frame: Array) -> Array:
        """Return a copy of `frame` with the image area mirrored into the surround."""
        return cv2.remap(frame, self._mirror_map, None, cv2.INTER_NEAREST).reshape(frame.shape)

    @cached_property
    def mask(self) -> Array:
        """An H x W uint8 mask that is 255 on the surround."""
        frame = self._first_frame
        eroded, dilated = (
            cv2.resize(region, frame.shape[1::-1], interpolation=cv2.INTER_NEAREST)
            for region in (cv2.erode(self._region, _KERNEL), _dilate_region(self._region, 2))
        )
        return eroded | (
            dilated & _mask_near_grey(frame, self._grey, _EDGE_STEP * self._level_scale)
        )

    @cached_property
    def _mirror_map(self) -> Array:
        """The source (x, y) of each pixel, for cv2.remap."""
        # The rim of a lens is vignetted, so mirroring starts slightly inside it.
        outside = _dilate_region(self._region, 2)
        labels = cv2.distanceTransformWithLabels(
            outside, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )[1]
        nearest = np.argwhere(outside == 0)[labels - 1]
        mirrored = (2 * nearest - np.moveaxis(np.indices(outside.shape), 0, 2)).clip(
            0, _THUMBNAIL_SIDE - 1
        )
        is_outside = outside[mirrored[..., 0], mirrored[..., 1], None] > 0
        fractions = (np.where(is_outside, nearest, mirrored)[..., ::-1] + 0.5) / _THUMBNAIL_SIDE
        height, width = self.mask.shape
        sources = cv2.resize((fractions * (width, height)).astype(np.int16), (width, height))
        identity = cv2.merge(
            np.meshgrid(*(np.arange(side, dtype=np.int16) for side in (width, height)))
        )
        return cv2.copyTo(sources, self.mask, identity)


def find_surround(frame: Array, level_scale: float, previous: Surround | None) -> Surround | None:
    """Return the surround of an H x W x C `frame`, or None. `level_scale` is its white / 255.

    A `previous` surround persists while it is present, unless one over 10% larger is detected.
    """
    found = (
        _detect_surround(frame, level_scale)
        if max(frame.shape) <= np.iinfo(np.int16).max - 1
        else None
    )
    if previous and previous.is_present(frame) and not (found and found.area > 1.1 * previous.area):
        return previous
    return found


def _detect_surround(frame: Array, level_scale: float) -> Surround | None:
    height, width = frame.shape[:2]
    greys = {
        (x, y): sum(pixel) / len(pixel)
        for x, y in _PROBES
        for pixel in [frame[_to_frame_index(y, height), _to_frame_index(x, width)].tolist()]
        if max(pixel) - min(pixel) <= FLAT_TOLERANCE * level_scale
        and max(pixel) <= MAX_BORDER_LEVEL * level_scale
    }
    for grey in sorted(set(greys.values())):
        seeds = [probe for probe, other in greys.items() if abs(other - grey) <= level_scale]
        # A region that touches only the top edge is sky.
        if len(seeds) < 2 or all(y == 0 for _, y in seeds):
            continue
        thumbnail = _sample_thumbnail(frame)  # Deferred: most frames never reach this line.
        region = _mask_near_grey(thumbnail, grey, FLAT_TOLERANCE * level_scale) // 255
        for seed in seeds:
            cv2.floodFill(region, None, seed, 255 if region[seed[::-1]] else 0)
        region = cv2.compare(region, 255, cv2.CMP_EQ)
        if _is_valid_surround(region, ~_mask_near_grey(thumbnail, grey, _EDGE_STEP * level_scale)):
            return Surround(frame, level_scale, grey, region)
    return None


def _is_valid_surround(region: Array, differs: Array) -> bool:
    """Reject night and dense fog, which can be as flat but have soft or irregular edges."""
    if (
        region[_CENTRE]
        or not _AREA_LIMITS[0] < cv2.countNonZero(region) / region.size < _AREA_LIMITS[1]
    ):
        return False
    edge = _dilate_region(region, 1) & ~region
    if cv2.countNonZero(edge & differs) < _MIN_EDGE_FRACTION * cv2.countNonZero(edge):
        return False
    outlines = cv2.findContours(~region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    hull = cv2.convexHull(max(outlines, key=len))
    length = sum(cv2.arcLength(outline, True) for outline in outlines)
    return length < _MAX_PERIMETER_RATIO * cv2.arcLength(hull, True)


def _sample_thumbnail(frame: Array) -> Array:
    """Point-sample `frame`, including its outermost rows and columns."""
    rows, columns = (_to_frame_index(np.arange(_THUMBNAIL_SIDE), side) for side in frame.shape[:2])
    return frame.take(rows, 0).take(columns, 1)


def _to_frame_index(thumbnail_index: Any, side: int) -> Any:
    return thumbnail_index * (side - 1) // (_THUMBNAIL_SIDE - 1)


def _mask_near_grey(image: Array, grey: float, tolerance: float) -> Array:
    return cv2.inRange(image, (grey - tolerance,) * 4, (grey + tolerance,) * 4)


def _dilate_region(region: Array, pixels: int) -> Array:
    return cv2.dilate(region, _KERNEL, iterations=pixels)
