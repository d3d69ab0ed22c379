"""AOD-Net and a bare copy, run as the `torch` back end is: FP16, a CUDA graph, host to host."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from didh_ros.backends.torch.capture import CapturedCall
from didh_ros.evaluation.aod_net import build_graph
from didh_ros.imaging.arrays import Array
from didh_ros.networks.onnx_module import OnnxModule


class AodNet(nn.Module):
    """AOD-Net in FP16, from and to H x W x 3 uint8."""

    def __init__(self) -> None:
        super().__init__()
        self.network = OnnxModule(build_graph().graph).half()

    def forward(self, frame: Tensor) -> list[Tensor]:
        clear = self.network(frame.permute(2, 0, 1)[None].half() / 255)
        return [(clear * 255).clamp_(0, 255)[0].permute(1, 2, 0).to(torch.uint8)]


def run_aod_net(frame: Array) -> Array:
    """Run AOD-Net on the GPU, from and to a host array."""
    return _capture_call(frame.shape, with_network=True)(frame)[0]


def copy_frame(frame: Array) -> Array:
    """Copy `frame` to the GPU and back."""
    return _capture_call(frame.shape, with_network=False)(frame)[0]


@lru_cache(2)
def _capture_call(shape: tuple[int, ...], with_network: bool) -> CapturedCall:
    function = AodNet().cuda() if with_network else lambda frame: [frame]
    return CapturedCall(function, [np.zeros(shape, np.uint8)])
