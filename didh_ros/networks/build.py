"""From a configuration, or a model's directory, to its network in PyTorch."""

from __future__ import annotations

from safetensors.torch import load

from didh_ros.model import heads
from didh_ros.model.storage import WEIGHTS, Model
from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.heads.fused import FusedNetwork
from didh_ros.networks.heads.polar import PolarNetwork
from didh_ros.networks.heads.rgb import FullSizeNetwork, MapNetwork

Network = MapNetwork | FullSizeNetwork | PolarNetwork | FusedNetwork
_NETWORKS: dict[heads.Head, type[Network]] = {
    heads.RGB_MAPS: MapNetwork,
    heads.RGB_FULL_SIZE: FullSizeNetwork,
    heads.POLAR_MAPS: PolarNetwork,
    heads.POLAR_FULL_SIZE: PolarNetwork,
    heads.POLAR_FUSED: FusedNetwork,
}


def build_network(config: NetworkConfig) -> Network:
    """Return an untrained network for `config`."""
    return _NETWORKS[config.kind](config)


def load_network(model: Model) -> tuple[Network, NetworkConfig]:
    """Return `model`'s network with its weights, and its configuration."""
    config = NetworkConfig(**model.network)
    network = build_network(config)
    network.load_state_dict(load(model.read_file(WEIGHTS)))
    return network, config
