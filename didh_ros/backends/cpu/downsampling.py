"""Faster forms of the graph's downsampling, in the frame's own units."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.sensors import PERIOD
from didh_ros.model.heads import MAP_SIZE, POLAR_SMALL, RGB_MAPS, RGB_SMALL


def downsample_image(frame: Array) -> Array:
    """Return each cell's mean, minimum and maximum, 3 x C x 64 x 64, for an H x W x C `frame`."""
    cell = RGB_MAPS.cell
    if frame.shape[:2] == (1, 1):
        frame = frame.repeat(2, 1)  # OpenCV 4.5 cannot take a lone colour pixel
    if min(frame.shape[:2]) < RGB_SMALL:
        frame = frame.astype(np.float32)  # rounding an upsampled frame would add false texture
    rows = cv2.resize(frame, (RGB_SMALL, RGB_SMALL)).reshape(MAP_SIZE, cell, -1)
    channels = frame.shape[2]
    cells = np.empty((3, channels, MAP_SIZE, MAP_SIZE), np.float32)
    sum_type = np.uint16 if rows.dtype == np.uint8 else np.float32
    reductions = ((np.add, sum_type), (np.minimum, rows.dtype), (np.maximum, rows.dtype))
    for summary, (combine, dtype) in zip(cells, reductions, strict=True):
        line = combine.reduce(rows, 1, dtype).ravel()
        # Each pixel takes in its neighbour, and then the next pair, so a cell's first has all four.
        # Most results are discarded, but whole lines vectorise.
        for distance in (channels, 2 * channels):
            line[:-distance] = combine(line[:-distance], line[distance:])
        summary[:] = line.reshape(MAP_SIZE, MAP_SIZE, cell, channels)[:, :, 0].transpose(2, 0, 1)
    cells[0] /= cell**2
    return cells


def downsample_mosaic(mosaic: Array) -> Array:
    """Return 1 x 16 x 128 x 128: a plane for each site. A row of sites is resized as 4 channels."""
    height, width = mosaic.shape[:2]
    rows = mosaic.reshape(height // PERIOD, PERIOD, width // PERIOD, PERIOD)
    if min(rows.shape[::2]) < 2 * POLAR_SMALL:
        rows = rows.astype(np.float32)  # rounding an upsampled plane would add false polarization
    small = np.empty((PERIOD, PERIOD, POLAR_SMALL, POLAR_SMALL), np.float32)
    for row, planes in enumerate(small):
        double = cv2.resize(rows[:, row], (2 * POLAR_SMALL, 2 * POLAR_SMALL)).astype(np.float32)
        cv2.split(
            cv2.resize(double, (POLAR_SMALL,) * 2, interpolation=cv2.INTER_AREA), list(planes)
        )
    return small.reshape(1, -1, POLAR_SMALL, POLAR_SMALL)
