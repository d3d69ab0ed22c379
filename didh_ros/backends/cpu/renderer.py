"""The CPU's faster form of the frame graph's `APPLY_PART`, without the refiner."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from didh_ros.backends.base import BackendInput, HazeEstimate
from didh_ros.backends.cpu.restore import Restorer, to_float16
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.intensity import compute_intensity
from didh_ros.imaging.linear_camera import estimate_white_balance
from didh_ros.imaging.resizing import compute_output_size, resize_image
from didh_ros.imaging.sensors import Sensor
from didh_ros.imaging.tone import compute_grey_world_gains
from didh_ros.model.contract import IMAGE_CHANNELS_IN_STATE, Controls


class CpuRenderer:
    """Needs no model, so it also renders passthrough frames, from an identity estimate."""

    def __init__(self, sensor: Sensor, threads: int, highlight_slope: float = 0.0) -> None:
        self._sensor, self._threads, self._highlight_slope = sensor, threads, highlight_slope
        self._restorer = Restorer(threads)
        self._executor: ThreadPoolExecutor | None = None

    def prefetch_image(self, frame: BackendInput, controls: Controls) -> None:
        """Start resizing or demosaicing `frame` on another thread, while the network runs."""
        if self._threads > 1 and (frame.output_width or self._sensor.is_mosaic):
            self._executor = self._executor or ThreadPoolExecutor(1, "didh-image")
            future = self._executor.submit(self._compute_image, frame, controls)
            frame.get_prefetched_image = future.result

    def apply_maps(self, frame: BackendInput, estimate: HazeEstimate, controls: Controls) -> Array:
        """See `Backend.apply_maps`."""
        get_image = frame.get_prefetched_image
        image = get_image() if get_image else self._compute_image(frame, controls)
        frame.stages.record_stage("image")
        weight = estimate.compute_weight(controls)
        is_output_format = image.dtype == frame.output_dtype == np.uint8 and not controls.black
        if weight or not is_output_format:
            image = self._restore_image(image, estimate, weight, controls, frame.output_dtype)
        size = compute_output_size(frame.samples.shape[1::-1], frame.output_width)
        if image.shape[1::-1] != size:  # the colour sensor's intensity has half of its size
            image = cv2.resize(image, size)
        frame.stages.record_stage("restore")
        return image

    def close(self) -> None:
        """Stop the prefetching thread. A later frame starts it again."""
        if self._executor:
            self._executor.shutdown()
        self._executor = None

    def _compute_image(self, frame: BackendInput, controls: Controls) -> Array:
        samples, sensor = frame.samples, self._sensor
        size = compute_output_size(samples.shape[1::-1], frame.output_width)
        if not sensor.is_mosaic:
            return resize_image(samples, size)
        resized = size if size != samples.shape[1::-1] else None
        return compute_intensity(samples, sensor.has_colour_filters, bool(controls.bgr), resized)

    def _restore_image(
        self, image: Array, estimate: HazeEstimate, weight: float, controls: Controls, dtype: type
    ) -> Array:
        # The input image, on a scale of 255, is `balance * scale * (samples - black)`.
        balance = [255 * gain for gain in self._compute_white_balance(image, estimate, controls)]
        scale, black_offset = controls.scale, -controls.scale * controls.black
        if image.dtype == np.uint16 and dtype == np.uint8:
            image, unit = to_float16(image, controls.white)
            scale *= unit
        elif image.dtype == np.uint16:
            image = image.astype(np.float32)
        correction = estimate.correction
        gain, offset = maps = correction.reshape(2, -1, *correction.shape[2:]) * np.float32(weight)
        gain += 1
        if black_offset:
            offset += gain * np.float32(black_offset)
        factors = [factor * unit for unit in (scale, 1) for factor in balance]
        maps *= np.array(factors, np.float32).reshape(2, -1, 1, 1)
        slope = self._highlight_slope
        ceiling = tuple(
            (slope * factor * scale, slope * factor * black_offset + 255 * (1 - slope))
            for factor in balance
        )
        return self._restorer.apply_maps(image, maps, ceiling, bool(controls.srgb), dtype)

    def _compute_white_balance(
        self, image: Array, estimate: HazeEstimate, controls: Controls
    ) -> list[float]:
        """Return each channel's gain, in the order of `image`."""
        if not self._sensor.has_colour_filters:
            return [1.0] * image.shape[2]
        order = -1 if controls.bgr else 1
        if not controls.auto_balance:
            return [controls.red, controls.green, controls.blue][::order]
        coarse_image = estimate.next_state[:, IMAGE_CHANNELS_IN_STATE]
        if not coarse_image.any():  # an identity estimate holds no image
            return estimate_white_balance(image, controls.black, controls.white).ravel().tolist()
        brightest = coarse_image.max(1, keepdims=True)
        return compute_grey_world_gains(coarse_image, brightest).ravel()[::order].tolist()
