"""The CPU's faster form of `didh_ros.networks.stages.refinement`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from didh_ros.backends.base import HazeEstimate
from didh_ros.backends.cpu.residuals import add_residual, get_residual_bias
from didh_ros.backends.cpu.rewrites import rewrite_graph
from didh_ros.backends.cpu.runtime import Request, core, create_scalar, ops, ov, replace_tensor
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import convert_samples
from didh_ros.imaging.resizing import resize_image
from didh_ros.model.contract import REFINER_ALIGNMENT, Controls, Resizing
from didh_ros.model.storage import REFINER_GRAPH, Model

_MAX_CACHED_SIZES = 16


class ImageRefiner:
    """Runs a model's refiner, compiled once for each padded size."""

    def __init__(self, model: Model, threads: int) -> None:
        self._graph, self._threads = core.read_model(model.read_file(REFINER_GRAPH)), threads
        self._get_request = lru_cache(_MAX_CACHED_SIZES)(self._compile_size)

    def refine_image(self, image: Array, estimate: HazeEstimate, controls: Controls) -> Array:
        """Return restored H x W x channels `image` plus the gated residual, in the same dtype."""
        size, channels = (image.shape[1], image.shape[0]), image.shape[2]
        _, _, width, height = Resizing.from_image_to_refiner(size)
        small = convert_samples(resize_image(image, (width, height)), np.uint8)
        if channels == 1 or controls.bgr:
            small = cv2.cvtColor(small, cv2.COLOR_GRAY2RGB if channels == 1 else cv2.COLOR_BGR2RGB)
        weight = estimate.compute_weight(controls)
        log_gain = np.log1p(estimate.correction[0, :channels].mean(0) * np.float32(weight))
        log_gain = cv2.resize(log_gain, ((width + 1) // 2, (height + 1) // 2))

        padded = _pad_to_multiple(small, REFINER_ALIGNMENT)
        request = self._get_request(*padded.shape[:2])
        request.run(padded, _pad_to_multiple(log_gain, REFINER_ALIGNMENT // 2), weight)
        planes = list(request.outputs[0][0, :, :height, :width])
        if channels == 1:
            residual = cv2.transform(cv2.merge(planes), np.full((1, 3), 1 / 3))
        else:
            residual = cv2.merge(planes[:: -1 if controls.bgr else 1])
        return add_residual(image, residual)

    def _compile_size(self, height: int, width: int) -> Request:
        graph = self._graph.clone()
        graph.reshape({0: [1, 3, height, width], 1: [1, 1, height // 2, width // 2]})
        image, log_gain = graph.get_parameters()
        pixels, weight = (
            ops.parameter((1, height, width, 3), np.uint8),
            ops.parameter((1,), np.float32),
        )
        planes = ops.convert(ops.transpose(pixels, [0, 3, 1, 2]), "f32") * create_scalar(1 / 255)
        replace_tensor(image.output(0), planes.output(0))
        residual: Any = ops.convert(graph.get_results()[0].input_value(0), "f32")
        bias = create_scalar(get_residual_bias(np.dtype(np.uint8)) + 0.5)
        levels = residual * (weight * create_scalar(255)) + bias
        result = ops.convert(ops.clamp(levels, 0.0, 255.0), "u8")
        model = ov.Model([result], [pixels, log_gain, weight])
        rewrite_graph(model)
        return Request(model, self._threads)


def _pad_to_multiple(image: Array, multiple: int) -> Array:
    bottom, right = (-side % multiple for side in image.shape[:2])
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
