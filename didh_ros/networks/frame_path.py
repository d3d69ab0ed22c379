"""The frame graph in PyTorch, from camera bytes to uint8: see `didh_ros.model.contract`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from didh_ros.imaging import tone
from didh_ros.imaging.sensors import Sensor
from didh_ros.model.contract import Controls, FrameFormat, Resizing, compute_gate
from didh_ros.model.heads import Head
from didh_ros.model.presets import FAST
from didh_ros.model.storage import Model
from didh_ros.networks.build import Network, load_network
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.generator import ConvUnit
from didh_ros.networks.refiner import find_refiner
from didh_ros.networks.stages import downsampling, limits, smoothing
from didh_ros.networks.stages.intensity import ColourIntensity, MonoIntensity
from didh_ros.networks.stages.refinement import RefinerCall, compute_residual
from didh_ros.networks.stages.resampling import resample_axis
from didh_ros.networks.stages.restore import apply_maps, encode_srgb, resize_image

ControlTensors = dict[str, Tensor]


class EstimateTensors(NamedTuple):
    """The outputs of `ESTIMATE_PART`, then its inner tensors that have names."""

    correction: Tensor
    haze: Tensor
    next_state: Tensor
    transmission: Tensor
    small: Tensor
    network_input: Tensor
    raw_transmission: Tensor


class FramePath(nn.Module):
    """With `precision` half, only the convolutions and the full-size pixels are in half.

    Scaling, logarithms, divisions, means over the frame and the state stay in FP32.
    """

    def __init__(
        self,
        network: Callable[[Tensor], Estimate],
        refiner: RefinerCall | None,
        sensor: Sensor,
        head: Head,
        precision: torch.dtype,
    ) -> None:
        super().__init__()
        self.network, self.refiner = network, refiner
        self.sensor, self.head, self.precision = sensor, head, precision
        self.highlight_slope: float | Tensor = 0.0
        self.intensity = ColourIntensity() if sensor.has_colour_filters else MonoIntensity()
        self.intensity.to(precision)

    @classmethod
    def from_model(cls, model: Model, precision: torch.dtype) -> FramePath:
        network = freeze_network(load_network(model)[0], precision)
        path = cls(network, find_refiner(network), model.sensor, model.head, precision)
        path.highlight_slope = model.highlight_slope
        return path

    def run_estimate_part(self, frame: Tensor, controls: Tensor, state: Tensor) -> list[Tensor]:
        """Map the inputs of `ESTIMATE_PART` to its outputs."""
        values = unpack_controls(controls)
        light = self.read_light_to_downsample(frame, values, frame.shape[3] == 1)
        return list(self.estimate_maps(light, values, state)[:4])

    def run_apply_part(
        self,
        frame_format: FrameFormat,
        frame: Tensor,
        controls: Tensor,
        correction: Tensor,
        next_state: Tensor,
    ) -> Tensor:
        """Map the inputs of `APPLY_PART` to its `image`."""
        values = unpack_controls(controls)
        light = self.read_light_to_restore(frame, values, frame.shape[3] == 1)
        resizing = frame_format.get_resizing(self.sensor)
        levels = self.restore_levels(light, correction, next_state, values, resizing)
        if (preset := frame_format.preset) != FAST:
            resizing = Resizing.from_image_to_refiner(frame_format.output_size)
            levels = self.refine_levels(levels, correction, next_state, values, resizing, preset)
        return to_uint8(levels)

    def read_light_to_downsample(
        self, frame: Tensor, controls: ControlTensors, is_bytes: bool
    ) -> Tensor:
        """Each part reads the frame itself: TensorRT writes out a tensor that two kernels share."""
        black, scale = controls["black"], controls["scale"]
        light = downsampling.to_light(frame, black, scale, is_bytes, torch.float32)
        return light.clamp(0, 1).to(self.precision)

    def read_light_to_restore(
        self, frame: Tensor, controls: ControlTensors, is_bytes: bool
    ) -> Tensor:
        dtype = self.precision if is_bytes else torch.float32
        light = downsampling.to_light(frame, controls["black"], controls["scale"], is_bytes, dtype)
        return light if is_bytes else light.to(self.precision)

    def estimate_maps(
        self, light: Tensor, controls: ControlTensors, state: Tensor
    ) -> EstimateTensors:
        """Run the network on 1 x channels x H x W `light`, then smooth and limit its estimate."""
        head = self.head
        small = downsampling.downsample_frame(light, head).float()
        network_input = downsampling.to_network_input(small, head, controls["bgr"])
        estimate = limits.preserve_brightness(self.network(network_input), head)
        estimate, state = smoothing.smooth_estimate(estimate, state, controls["carry"], head)
        estimate = limits.suppress_if_blank(estimate)

        gate = compute_gate(smoothing.get_haze_probability(state))
        raw = limits.get_transmission(estimate.scale_correction(gate), head)
        transmission = limits.compute_visible_transmission(raw, estimate.seen, head)[0, 0]
        # A NaN is invisible in uint8, and clamping can hide one, so the haze level propagates it.
        any_nan = 1e-20 * (state.mean() + estimate.offset.mean())
        haze = 1 - transmission.mean().reshape(1) + any_nan

        estimate = limits.limit_gain(estimate, controls["max_gain"], self.sensor, head)
        parts = (estimate.gain - 1, estimate.offset)
        maps = torch.cat([downsampling.reorder_channels(p, controls["bgr"]) for p in parts], dim=1)
        channels = self.sensor.get_image_channels(1 if self.sensor.is_mosaic else small.shape[1])
        correction = maps.reshape(1, 2 * channels, -1, maps.shape[2], maps.shape[3]).mean(2)
        return EstimateTensors(correction, haze, state, transmission, small, network_input, raw)

    def restore_levels(
        self,
        light: Tensor,
        correction: Tensor,
        state: Tensor,
        controls: ControlTensors,
        resizing: Resizing | None,
    ) -> Tensor:
        """Apply the gated `correction`. Return 1 x rows x columns x channels, from 0 to 255."""
        image = light
        if self.sensor.is_mosaic:
            image = self.intensity(light, resizing is not None and resizing.is_coarse)
        if resizing:
            image = resize_image(image, resizing)
            if self.head.is_full_size:  # its maps hold image detail, which must not alias either
                correction = resize_image(correction, resizing)
        if self.sensor.has_colour_filters:
            balance = _compute_white_balance(state, controls).to(image.dtype)
            image = downsampling.reorder_channels(image * balance, controls["bgr"])
        # The mean of one element ends a TensorRT kernel. Without it, the gate is fused into the
        # full-size kernel, which then splits in three and moves four times the bytes.
        gated = (correction * _compute_weight(state, controls)).unsqueeze(2).mean(2)
        extra_gain, offset = _split_correction(gated)
        if self.sensor.has_colour_filters:
            offset = offset * downsampling.reorder_channels(balance, controls["bgr"])
        restored = apply_maps(image, 1 + extra_gain, offset)
        restored = limits.limit_highlights(restored, image, self.highlight_slope).clamp(0, 1)
        if self.sensor.is_linear:
            restored = torch.where(controls["srgb"] > 0.5, encode_srgb(restored), restored)
        levels = (restored * 255).permute(0, 2, 3, 1)
        if self.sensor.has_colour_filters and not resizing:
            levels = resample_axis(resample_axis(levels, 1, light.shape[2]), 2, light.shape[3])
        return levels.round()

    def refine_levels(
        self,
        levels: Tensor,
        correction: Tensor,
        state: Tensor,
        controls: ControlTensors,
        resizing: Resizing,
        preset: str,
    ) -> Tensor:
        """Add the gated residual of `balanced` or `accurate` to the output of `restore_levels`."""
        weight = _compute_weight(state, controls)
        image = levels.permute(0, 3, 1, 2) * (1 / 255)
        gain = 1 + _split_correction(correction)[0] * weight
        small = resize_image(image, resizing)
        residual = compute_residual(preset, self.refiner, image, small, gain, controls["bgr"])
        residual = residual.permute(0, 2, 3, 1) * (255 * weight).to(levels.dtype)
        return (levels + residual).clamp(0, 255).round()


def to_uint8(levels: Tensor) -> Tensor:
    """Convert 1 x rows x columns x channels, in whole levels, to the graph's `image`."""
    return levels.flatten(0, 1).to(torch.uint8)


def unpack_controls(controls: Tensor) -> ControlTensors:
    """Return the graph's `controls` by their names in `Controls`."""
    return dict(zip(Controls._fields, controls.unbind(), strict=True))


def freeze_network(network: Network, precision: torch.dtype) -> Network:
    """Return a frozen copy, with batch normalization folded and convolutions in `precision`."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for unit in list(network.modules()):
        if isinstance(unit, ConvUnit):
            unit[0], unit[1] = fuse_conv_bn_eval(unit[0], unit[1]), nn.Identity()  # type: ignore[type-var,arg-type]
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(precision)
    return network


def _compute_weight(state: Tensor, controls: ControlTensors) -> Tensor:
    probability = smoothing.get_haze_probability(state)
    probability = torch.maximum(probability, controls["min_haze_probability"])
    return compute_gate(probability) * controls["strength"]


def _compute_white_balance(state: Tensor, controls: ControlTensors) -> Tensor:
    coarse_image = smoothing.get_smoothed_image(state)
    automatic = tone.compute_grey_world_gains(coarse_image, coarse_image.amax(1, keepdim=True))
    manual = torch.stack([controls["red"], controls["green"], controls["blue"]]).view(1, 3, 1, 1)
    return torch.where(controls["auto_balance"] > 0.5, automatic, manual)


def _split_correction(correction: Tensor) -> tuple[Tensor, ...]:
    # `unflatten` would export the sizes of the traced example, and after `chunk` TensorRT writes
    # the image out twice.
    return correction.reshape(1, 2, -1, correction.shape[2], correction.shape[3]).unbind(1)
