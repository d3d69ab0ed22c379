"""Output size calculation and anti-aliased resizing."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import check_size

Size = tuple[int, int]
"""Width and height."""


def compute_output_size(size: Size, output_width: int) -> Size:
    """Scale `size` to `output_width`, preserving the aspect ratio. A width of 0 keeps `size`.

    Raises:
        FrameError: The result is empty or exceeds `MAX_PIXELS`.
    """
    width, height = size
    target_size = (
        (output_width, max(round(height * output_width / width), 1)) if output_width else size
    )
    check_size(*target_size)
    return target_size


def compute_block_side(size: Size, target_size: Size) -> int:
    """Return the largest power of two, at least 1, within the ratio `size` / `target_size`.

    Averaging blocks of this side leaves a downsampling factor below 2.
    """
    ratio = min(
        source_side // target_side
        for source_side, target_side in zip(size, target_size, strict=True)
    )
    return 1 << max(ratio.bit_length() - 1, 0)


def resize_image(image: Array, target_size: Size) -> Array:
    """Resize an H x W or H x W x C `image` to `target_size`, or return it if the size matches.

    Every input pixel contributes, which prevents aliasing. This is several times faster than
    cv2.INTER_AREA.
    """
    size = (image.shape[1], image.shape[0])
    if size == target_size:
        return image
    block = compute_block_side(size, target_size)
    block_aligned_size = (size[0] // block * block, size[1] // block * block)
    resized = image if size == block_aligned_size else cv2.resize(image, block_aligned_size)
    for _ in range(block.bit_length() - 1):
        resized = cv2.resize(resized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return np.reshape(cv2.resize(resized, target_size), (*target_size[::-1], *image.shape[2:]))
