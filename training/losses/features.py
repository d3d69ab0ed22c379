"""Losses on the features of a pretrained network, which is downloaded on first use."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_IMAGENET_MEAN_AND_DEVIATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
VGG_REPOSITORY = "timm/vgg16.tv_in1k"
_VGG_TO_RELU3_3 = (64, 64, None, 128, 128, None, 256, 256, 256)


class FeatureLoss(nn.Module):
    """The mean L1 distance between two images' features, at the layer indices in `taps`."""

    def __init__(self, layers: Sequence[nn.Module], taps: Sequence[int]) -> None:
        super().__init__()
        self.features, self.taps = nn.Sequential(*layers).requires_grad_(False).eval(), taps

    def forward(self, restored: Tensor, target: Tensor) -> Tensor:
        mean, deviation = restored.new_tensor(_IMAGENET_MEAN_AND_DEVIATION)[..., None, None]
        actual, expected = (restored - mean) / deviation, (target - mean) / deviation
        distances = []
        for index, layer in enumerate(self.features):
            actual, expected = layer(actual), layer(expected)
            if index in self.taps:
                distances.append(F.l1_loss(actual.float(), expected.float()))
        return torch.stack(distances).mean()


def build_vgg_loss() -> FeatureLoss:
    """Return a loss on VGG-16's relu1_2, relu2_2 and relu3_3, with random weights."""
    layers: list[nn.Module] = []
    inputs = 3
    for width in _VGG_TO_RELU3_3:
        if width is None:
            layers.append(nn.MaxPool2d(2))
        else:
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
            inputs = width
    return FeatureLoss(layers, taps=(3, 8, 15))


def load_perceptual_loss() -> FeatureLoss:
    """Return `build_vgg_loss` with ImageNet weights from the Hugging Face Hub."""
    # Read without timm, which needs a torchvision that CPU-only PyTorch cannot import.
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    loss = build_vgg_loss()
    with safe_open(hf_hub_download(VGG_REPOSITORY, "model.safetensors"), "pt") as weights:
        loss.load_state_dict({name: weights.get_tensor(name) for name in loss.state_dict()})
    return loss
