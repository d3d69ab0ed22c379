"""Exports the stages to ONNX, with graph inputs in place of the networks.

After a change to the stages, run `python -m didh_ros.networks.stage_export`.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from didh_ros.imaging.sensors import SENSORS, Sensor
from didh_ros.model import contract
from didh_ros.model.contract import Resizing
from didh_ros.model.graph import BATCH_INPUT, BATCH_SMALL_IMAGE, BATCH_STAGES_PATH, get_stages_path
from didh_ros.model.heads import MAP_SIZE, RGB_MAPS, Head, get_heads
from didh_ros.model.presets import ACCURATE, BALANCED, FAST
from didh_ros.networks.batches import BatchPath
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.export import EXAMPLE_HEIGHT, EXAMPLE_WIDTH, trace_module
from didh_ros.networks.frame_path import FramePath, to_uint8, unpack_controls
from didh_ros.networks.stages.restore import resize_image

_Tensors = dict[str, Any]


class _NamedCall(nn.Module):
    """Wraps a function from named tensors to named tensors, for the exporter."""

    def __init__(self, function: Callable[[_Tensors], _Tensors], input_names: list[str]) -> None:
        super().__init__()
        self.function, self.input_names = function, input_names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.input_names, tensors, strict=True))).values())


def export_all_stages() -> dict[Path, onnx.ModelProto]:
    """Return every stage graph, by the path at which it ships."""
    kinds = {get_stages_path(s, h): (s, h) for s in SENSORS.values() for h in get_heads(s).values()}
    graphs = {path: export_frame_stages(*kind) for path, kind in kinds.items()}
    return graphs | {BATCH_STAGES_PATH: export_batch_stages()}


def export_frame_stages(sensor: Sensor, head: Head) -> onnx.ModelProto:
    """Return every variant of the frame graph, with dynamic sizes."""

    def run_stages(inputs: _Tensors) -> _Tensors:
        outputs: _Tensors = {}
        network, refiner = _create_placeholders(inputs, outputs)
        path = FramePath(network, refiner, sensor, head, torch.float16)
        path.highlight_slope = inputs[contract.HIGHLIGHT_SLOPE].half()
        frame, controls = inputs["frame"], unpack_controls(inputs["controls"])
        for is_bytes, names in enumerate((contract.LIGHT, contract.LIGHT_OF_BYTES)):
            outputs[names[0]] = path.read_light_to_downsample(frame, controls, bool(is_bytes))
            outputs[names[1]] = path.read_light_to_restore(frame, controls, bool(is_bytes))
        estimate = path.estimate_maps(outputs[contract.LIGHT[0]], controls, inputs["state"])
        # Where two names are one tensor, the later is a copy of the earlier: `small` comes first.
        del outputs[contract.NETWORK_INPUT]
        outputs |= estimate._asdict()
        shared = (estimate.correction, estimate.next_state, controls)
        sizes = [inputs[name] for name in contract.RESIZING_INPUTS]
        resizings = (None, Resizing(False, *sizes), Resizing(True, *sizes))
        for name, resizing in zip(
            (contract.LEVELS, *contract.RESIZED_LEVELS), resizings, strict=True
        ):
            outputs[name] = path.restore_levels(outputs[contract.LIGHT[1]], *shared, resizing)
        levels = outputs[contract.LEVELS]
        outputs["image"], resizing = to_uint8(levels), _get_refiner_resizing(inputs)
        for preset in (BALANCED, ACCURATE):
            refined = path.refine_levels(levels, *shared, resizing, preset)
            outputs[contract.PRESET_IMAGES[preset]] = to_uint8(refined)
        return outputs

    frame_format = contract.FrameFormat(EXAMPLE_WIDTH, EXAMPLE_HEIGHT, 1 if sensor.is_mosaic else 3)
    examples = _create_examples(1, head) | {
        "frame": torch.zeros(frame_format.shape, dtype=torch.uint8),
        "controls": torch.tensor(contract.Controls()),
        "state": torch.zeros(contract.STATE_SHAPE),
    }
    sizes = (1, EXAMPLE_WIDTH // 8, EXAMPLE_HEIGHT // 8)
    examples |= zip(contract.RESIZING_INPUTS, map(torch.tensor, sizes), strict=True)
    dynamic_axes = {
        "frame": [0, 1, 3] if sensor.is_mosaic else [0, 1, 2, 3],
        contract.REFINER_OUTPUT: [2, 3],
    }
    if head.is_full_size:
        dynamic_axes |= {name: [2, 3] for name in ("gain", "offset", "seen")}
    return _trace_named(run_stages, examples, dynamic_axes)


def export_batch_stages() -> onnx.ModelProto:
    """Return the stages of `didh_ros.model.graph.build_batch_graph`, with dynamic sizes."""

    def run_stages(inputs: _Tensors) -> _Tensors:
        outputs: _Tensors = {}
        network, refiner = _create_placeholders(inputs, outputs)
        images, slope = inputs[BATCH_INPUT], inputs[contract.HIGHLIGHT_SLOPE]
        path = BatchPath(RGB_MAPS, inputs["strength"], inputs["max_gain"], slope)
        estimate = path.estimate_maps(network, images)
        restored = outputs[contract.PRESET_IMAGES[FAST]] = path.restore_images(images, estimate)
        small = outputs[BATCH_SMALL_IMAGE] = resize_image(restored, _get_refiner_resizing(inputs))
        for preset in (BALANCED, ACCURATE):
            refined = path.refine_images(preset, refiner, restored, small, estimate)
            outputs[contract.PRESET_IMAGES[preset]] = refined
        return outputs

    examples = _create_examples(2, RGB_MAPS) | {
        BATCH_INPUT: torch.zeros(2, 3, EXAMPLE_HEIGHT, EXAMPLE_WIDTH),
        "strength": torch.tensor(1.0),
        "max_gain": torch.tensor(10.0),
    }
    dynamic_axes = {name: [0] for name in contract.NETWORK_OUTPUTS}
    dynamic_axes |= {name: [0, 2, 3] for name in (BATCH_INPUT, contract.REFINER_OUTPUT)}
    return _trace_named(run_stages, examples, dynamic_axes)


def _create_placeholders(inputs: _Tensors, outputs: _Tensors) -> tuple[Any, Any]:
    """Return a network and a refiner that record their inputs, and return graph inputs."""

    def run_network(network_input: Tensor) -> Estimate:
        outputs[contract.NETWORK_INPUT] = network_input
        return Estimate(*(inputs[name] for name in contract.NETWORK_OUTPUTS))

    def run_refiner(*tensors: Tensor) -> Tensor:
        outputs.update(zip(contract.REFINER_INPUTS, tensors, strict=True))
        return inputs[contract.REFINER_OUTPUT]

    return run_network, run_refiner


def _get_refiner_resizing(inputs: _Tensors) -> Resizing:
    return Resizing(False, *(inputs[name] for name in contract.REFINER_SIZE_INPUTS))


def _create_examples(batch_size: int, head: Head) -> _Tensors:
    map_shape = (EXAMPLE_HEIGHT, EXAMPLE_WIDTH) if head.is_full_size else (MAP_SIZE, MAP_SIZE)
    examples = {name: torch.ones(batch_size, 3, *map_shape) for name in contract.NETWORK_OUTPUTS}
    sizes = (1, EXAMPLE_WIDTH // 2, EXAMPLE_HEIGHT // 2)
    examples |= zip(contract.REFINER_SIZE_INPUTS, map(torch.tensor, sizes), strict=True)
    return examples | {
        "hazy_logit": torch.ones(batch_size),
        contract.REFINER_OUTPUT: torch.zeros(batch_size, 3, 32, 32, dtype=torch.float16),
        contract.HIGHLIGHT_SLOPE: torch.tensor(0.5),
    }


def _trace_named(
    function: Callable[[_Tensors], _Tensors], examples: _Tensors, dynamic_axes: dict[str, list[int]]
) -> onnx.ModelProto:
    module, output_names = _NamedCall(function, list(examples)), list(function(examples))
    return trace_module(
        module, tuple(examples.values()), list(examples), output_names, dynamic_axes
    )


if __name__ == "__main__":
    for graph_path, graph in export_all_stages().items():
        onnx.save(graph, graph_path)
