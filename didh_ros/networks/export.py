"""Writes a PyTorch network as a model directory, with its ONNX graphs in FP16."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import onnx
import torch
from safetensors.torch import save
from torch import Tensor, nn

from didh_ros.model import contract
from didh_ros.model.provenance import Provenance
from didh_ros.model.storage import FORMAT, GRAPH, MANIFEST, REFINER_GRAPH, WEIGHTS, compute_digest
from didh_ros.networks.build import Network
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.frame_path import freeze_network
from didh_ros.networks.heads.fused import FusedNetwork, blend_estimates
from didh_ros.networks.refiner import Refiner, find_refiner
from didh_ros.networks.stages import downsampling

EXAMPLE_HEIGHT, EXAMPLE_WIDTH = 32, 48
_OPSET = 17


def write_model(
    network: Network, config: NetworkConfig, directory: Path, provenance: Provenance | None = None
) -> None:
    """Write `network` to `directory` in the current model format, replacing any model there."""
    weights = {name: weight.contiguous() for name, weight in network.state_dict().items()}
    frozen = freeze_network(network, torch.float16)
    files = {GRAPH: _export_network_graph(frozen, config), WEIGHTS: save(weights)}
    if refiner := find_refiner(frozen):
        files[REFINER_GRAPH] = _export_refiner_graph(refiner)
    manifest = {
        "format": FORMAT,
        "network": asdict(config),
        "provenance": asdict(provenance or Provenance()),
        "sha256": {name: compute_digest(content) for name, content in files.items()},
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    (directory / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def trace_module(
    module: nn.Module,
    examples: tuple[Tensor, ...],
    input_names: Sequence[str],
    output_names: Sequence[str],
    dynamic_axes: Mapping[str, Sequence[int]],
) -> onnx.ModelProto:
    """Export `module` by tracing it on `examples`. `dynamic_axes` lists them by tensor name."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but TensorRT 10.3 accepts only its graphs.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            examples,
            file,  # type: ignore[arg-type]
            input_names=list(input_names),
            output_names=list(output_names),
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    onnx.checker.check_model(model)
    return model


class _FusedWithBranches(nn.Module):
    def __init__(self, network: FusedNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, planes: Tensor) -> tuple[Tensor | None, ...]:
        single_image, physics, weight = self.network.estimate_branches(planes)
        branches = (single_image, physics)
        parts = (getattr(branch, name) for branch in branches for name in contract.BLENDED)
        return (*blend_estimates(*branches, weight), weight, *parts)


def _export_refiner_graph(refiner: Refiner) -> bytes:
    examples = (torch.zeros(2, 3, 32, 64), torch.zeros(2, 1, 16, 32))
    inputs, outputs = contract.REFINER_INPUTS, [contract.REFINER_OUTPUT]
    dynamic_axes = dict.fromkeys((*inputs, *outputs), [0, 2, 3])  # noqa: RUF024 (never mutated)
    return trace_module(refiner, examples, inputs, outputs, dynamic_axes).SerializeToString()


def _export_network_graph(network: nn.Module, config: NetworkConfig) -> bytes:
    head = config.kind
    light = torch.zeros(1, 1 if head.reads_mosaics else 3, EXAMPLE_HEIGHT, EXAMPLE_WIDTH)
    small = downsampling.downsample_frame(light, head)
    example = downsampling.to_network_input(small, head, bgr=torch.tensor(0.0))
    outputs = contract.NETWORK_OUTPUTS + (contract.TRANSMISSION,) * config.transmission
    dynamic_axes = {contract.NETWORK_INPUT: [2, 3]} if head.is_full_size else {}
    if isinstance(network, FusedNetwork):
        parts = [f"{branch}/{name}" for branch in contract.BRANCHES for name in contract.BLENDED]
        outputs = (
            *contract.NETWORK_OUTPUTS,
            contract.TRANSMISSION,
            contract.PHYSICS_WEIGHT,
            *parts,
        )
        network = _FusedWithBranches(network)
    graph = trace_module(network, (example,), [contract.NETWORK_INPUT], outputs, dynamic_axes)
    return graph.SerializeToString()
