"""From a camera's samples to a back end's input and back, for dehazing and passthrough alike."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from didh_ros.backends.base import BackendInput, HazeEstimate
from didh_ros.core.config import DehazeConfig
from didh_ros.core.state import StreamState, compute_carry
from didh_ros.errors import FrameError
from didh_ros.imaging import mosaic
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.borders.border import Border
from didh_ros.imaging.frames import Frame, convert_samples, get_full_scale, get_white_level
from didh_ros.imaging.resizing import compute_output_size, resize_image
from didh_ros.model.contract import Controls


@dataclass
class PreparedFrame:
    """One frame after `preprocess_frame`. Every array is H x W x channels."""

    frame: Frame
    """As the camera gave it."""
    stamp: float | None
    config: DehazeConfig
    controls: Controls
    encoded: Any
    """The samples, aligned to the sensor or sRGB-encoded, with their border."""
    roi: tuple[slice, slice]
    """Where the camera's own pixels lie in `encoded`."""
    border: Border
    output_dtype: Any
    reusable_estimate: HazeEstimate | None
    """The previous estimate, if it found clear air and this frame may skip inference."""
    skip_key: Hashable
    """The settings that must stay the same for a later frame to reuse this one's estimate."""

    @cached_property
    def backend_input(self) -> BackendInput:
        samples = self.border.remove_border(self.encoded) if self.border else self.encoded
        output_width = self.config.output_width * self._is_resized_by_backend
        return BackendInput(samples, output_width, self.output_dtype)

    @property
    def is_output_format(self) -> bool:
        """Whether `encoded` is itself the output in clear air."""
        return (
            isinstance(self.encoded, np.ndarray)
            and self.encoded.dtype == self.output_dtype == np.uint8
            and not (self.frame.sensor.is_mosaic or self.controls.black)
            and self.config.output_width in (0, self.encoded.shape[1])
        )

    @property
    def _is_resized_by_backend(self) -> bool:
        """A border is restored, and a mosaic's padding cropped, at the camera's own size."""
        return not self.border and self.encoded.shape[:2] == self.frame.pixels.shape[:2]

    def postprocess_image(self, image: Any) -> Any:
        """Undo the preprocessing on a back end's `image`, and resize it if that did not."""
        if self._is_resized_by_backend:
            return image
        levels = (self.controls.black, self.controls.white)
        image = self.border.restore_border(image, self.encoded, *levels)[self.roi]
        size = compute_output_size(image.shape[1::-1], self.config.output_width)
        return resize_image(np.ascontiguousarray(image), size)


def preprocess_frame(
    frame: Frame, stamp: float | None, output_dtype: Any, config: DehazeConfig, state: StreamState
) -> PreparedFrame:
    """Resolve levels, align a mosaic, encode linear samples and find the border. Updates `state`.

    Args:
        frame: Its pixels are uint8, uint16, float32 from 0 to 1, or an integer tensor on a GPU.
        stamp: In seconds. None marks a still.
        output_dtype: uint8, uint16 or float32. Where float32 cannot be kept, uint16 is given.
        config: The camera's settings for this frame.
        state: The camera's state.

    Raises:
        FrameError: The frame does not suit its sensor or `config`.
    """
    samples = frame.pixels if frame.pixels.ndim == 3 else frame.pixels[..., None]
    is_on_host, roi = isinstance(samples, np.ndarray), np.s_[:, :]
    if not is_on_host and (output_dtype != np.uint8 or config.linear_input):
        raise FrameError("deep and linear_input run on the CPU: pass a frame in host memory")
    if is_on_host and (frame.sensor.is_mosaic or config.linear_input or config.black_level):
        samples, output_dtype = _to_integers(samples, output_dtype)
    interval = state.advance_stream(stamp, samples.shape)
    levels = _resolve_levels(samples, frame.bits or config.bits, stamp is None, config, state)
    skip_key = (config, frame.bgr, levels)
    policy = state.skip_policy if is_on_host else None
    can_skip = policy is not None and policy.can_skip(
        np.atleast_3d(frame.pixels), stamp or 0.0, interval, skip_key
    )

    if frame.sensor.is_mosaic:
        aligned, roi = mosaic.align_mosaic(samples, config.offset)
        samples = aligned[..., None]
    elif is_on_host:
        if config.linear_input:
            gains = config.white_balance and config.white_balance[:: -1 if frame.bgr else 1]
            carry = compute_carry(interval)
            samples = state.linear_encoder.encode_frame(samples, levels, gains, carry)
            levels = (0.0, get_full_scale(samples.dtype))
        if not can_skip:
            _update_border(samples, levels[1], state)
        if state.border and samples.dtype == np.float32:
            samples, output_dtype = _to_integers(samples, output_dtype)
            levels = (0.0, get_full_scale(samples.dtype))
    controls = _create_controls(frame, levels, config)
    estimate = state.estimate if can_skip else None
    return PreparedFrame(
        frame, stamp, config, controls, samples, roi, state.border, output_dtype, estimate, skip_key
    )


def _resolve_levels(
    samples: Any, bits: int, is_still: bool, config: DehazeConfig, state: StreamState
) -> tuple[float, float]:
    """Return (black, white). Unless `bits` declares it, white is estimated in `state`."""
    if samples.dtype == np.float32:
        return 0.0, 1.0
    if bits or samples.itemsize == 1 or not isinstance(samples, np.ndarray):
        return config.black_level, get_white_level(samples, bits or 16, config.black_level)
    bits = state.bit_depth.update_bit_depth(samples, is_still)
    white = get_white_level(samples, bits, config.black_level)
    return config.black_level, max(state.bit_depth.white_level, min(white, 2 * config.black_level))


def _to_integers(samples: Array, output_dtype: Any) -> tuple[Array, Any]:
    if samples.dtype != np.float32:
        return samples, output_dtype
    return convert_samples(samples, np.uint16), np.uint16


def _update_border(samples: Array, white: float, state: StreamState) -> None:
    border = state.border.update_border(samples, white)
    if border.bars != state.border.bars:
        state.reset_smoothing()  # the maps now cover another part of the frame
    state.border = border


def _create_controls(frame: Frame, levels: tuple[float, float], config: DehazeConfig) -> Controls:
    black, white = levels
    red, green, blue = (not config.linear and config.white_balance) or (1.0, 1.0, 1.0)
    return Controls(
        strength=config.strength,
        max_gain=config.max_gain,
        black=black,
        scale=1 / (white - black),
        bgr=frame.bgr,
        srgb=frame.sensor.is_linear and not config.linear,
        auto_balance=not (config.linear or config.white_balance),
        red=red,
        green=green,
        blue=blue,
    )
