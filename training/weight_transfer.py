"""Copies trained weights into a network whose kernel sizes, refiner or head may differ."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor
from torch.nn import functional as F

from didh_ros.model.heads import RGB_MAPS
from didh_ros.networks.build import Network
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.heads.fused import FusedNetwork
from didh_ros.networks.heads.rgb import MapNetwork
from training.checkpoint import load_trained_network

OUTPUT_STAGE_FIELDS = ("refiner_widths", "highlight_slope")
"""The `NetworkConfig` fields that go with an RGB model's weights wherever those are kept frozen."""
_REFINER_KEY = "refiner.generator."


def load_starting_weights(source: Path, network: Network, config: NetworkConfig) -> None:
    """Initialize `network`, which was built from `config`, from the run or model `source`.

    A refiner that `source` lacks keeps its initial weights, and one that `network` lacks is
    dropped. An RGB model initializes both branches of a `fused` network.

    Raises:
        ValueError: The architectures differ. The message lists the settings that would match.
    """
    trained, trained_config = load_trained_network(source)
    try:
        if isinstance(network, FusedNetwork) and isinstance(trained, MapNetwork):
            trained_config = replace(trained_config, camera=config.camera, head=config.head)
            _copy_weights(trained, network.single_image, allow_narrowing=False)
            network.physics.start_from(network.single_image)
        else:
            _copy_weights(trained, network, allow_narrowing=True)
    except RuntimeError as error:
        options = " ".join(
            f"--set network.{name}={json.dumps(value, separators=(',', ':'))}"
            for name, value in asdict(trained_config).items()
            if value != getattr(config, name)
        )
        raise ValueError(
            f"{source} has a different architecture: to start from it, pass {options}"
        ) from error


def replace_rgb_branch(
    network: Network, config: NetworkConfig, rgb_path: Path
) -> tuple[FusedNetwork, NetworkConfig]:
    """Return a copy of a `fused` network, and its config, with the RGB model at `rgb_path`.

    The copy takes that model's refiner and highlight limit.

    Raises:
        ValueError: `network` is not `fused`, or its RGB branch has a different architecture.
    """
    if not isinstance(network, FusedNetwork):
        raise ValueError(f"--rgb needs a `fused` polarization model, but the head is {config.head}")
    rgb_network, rgb_config = load_trained_network(rgb_path)
    config = replace(config, **{name: getattr(rgb_config, name) for name in OUTPUT_STAGE_FIELDS})
    expected_fields = asdict(config) | {"camera": "rgb", "head": RGB_MAPS.name}
    for name, actual in asdict(rgb_config).items():
        is_widened = name.startswith("pointwise") and actual  # A 1x1 kernel fits in a 3x3 one.
        if actual != expected_fields[name] and not is_widened:
            raise ValueError(
                f"--rgb {rgb_path}: network.{name} is {actual!r}, but the polarization model "
                f"expects {expected_fields[name]!r}"
            )
    fused = FusedNetwork(config)
    fused.physics.load_state_dict(network.physics.state_dict())
    _copy_weights(rgb_network, fused.single_image, allow_narrowing=False)
    return fused.eval(), config


def _copy_weights(source: Network, destination: Network, allow_narrowing: bool) -> None:
    """Raise RuntimeError if the weights do not fit. Narrowing a 3x3 kernel to 1x1 is lossy."""
    weights, initial_weights = source.state_dict(), destination.state_dict()
    if not all(any(_REFINER_KEY in name for name in names) for names in (weights, initial_weights)):
        weights = {name: weight for name, weight in weights.items() if _REFINER_KEY not in name}
        weights |= {name: value for name, value in initial_weights.items() if _REFINER_KEY in name}
    for name in weights.keys() & initial_weights.keys():
        weights[name] = _resize_kernel(weights[name], initial_weights[name], allow_narrowing)
    destination.load_state_dict(weights)


def _resize_kernel(kernel: Tensor, template: Tensor, allow_narrowing: bool) -> Tensor:
    """Zero-pad 1x1 to 3x3, or sum 3x3 to 1x1, which is equivalent on a smooth input."""
    if (kernel.shape[2:], template.shape[2:]) == ((1, 1), (3, 3)):
        return F.pad(kernel, (1, 1, 1, 1))
    if allow_narrowing and template.shape[2:] == (1, 1):
        return kernel.sum((2, 3), keepdim=True)
    return kernel
