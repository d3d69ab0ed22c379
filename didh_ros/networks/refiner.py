"""The `accurate` preset's second stage: the DIDH generator at pixel level, after the maps."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.networks.generator import Generator
from didh_ros.networks.stages.limits import compute_ramp

_SUBPIXEL_CHANNELS = 12  # RGB at each of the four pixels of a 2x2 block
_OUTPUT_SPLIT = (_SUBPIXEL_CHANNELS, _SUBPIXEL_CHANNELS, 1, 1, 1)
_BLUR_TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
_DETAIL_INPUT_SCALE, _MEAN_INPUT_SCALE = 10.0, 3.0
_RESIDUAL_SCALE = 0.1
_TEXTURE_RANGE = (0.8 / 255, 3 / 255)  # the mean high-pass amplitude over which the offset fades in
# The residual may use this fraction of a pixel's headroom, so that it never clips a highlight.
_MAX_HEADROOM_FRACTION = 0.4


class Refiner(nn.Module):
    """Predicts a residual for a restored image: an offset, and gains on its frequency bands.

    It has no attention, so a training crop gives the same output as the whole frame.
    """

    analysis_kernel: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("analysis_kernel", _create_analysis_kernel(), persistent=False)
        self.generator = Generator(
            _SUBPIXEL_CHANNELS + 4, sum(_OUTPUT_SPLIT), widths, None, False, False
        )
        for layer in self.generator.modules():
            if isinstance(layer, nn.Conv2d) and layer is not self.generator.head:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, image: Tensor, log_gain: Tensor) -> Tensor:
        """Return the residual to add to `image`.

        Args:
            image: N x 3 x H x W RGB from 0 to 1. H and W are multiples of 32.
            log_gain: N x 1 x H/2 x W/2, the logarithm of the gain that restored `image`.
        """
        dtype = self.generator.head.weight.dtype
        image = image.to(dtype)
        padded = F.pad(image - 0.5, (2, 2, 2, 2), mode="replicate")
        padded = padded.contiguous(memory_format=torch.channels_last)
        bands = F.conv2d(padded, self.analysis_kernel.to(dtype), stride=2)
        features = torch.cat([bands, log_gain.to(bands.dtype)], dim=1)
        output, _ = self.generator(features.contiguous(memory_format=torch.channels_last))
        offset, detail_gain, *band_gains = output.split(list(_OUTPUT_SPLIT), dim=1)
        detail, block_means = bands.split([_SUBPIXEL_CHANNELS, 3], dim=1)
        # The pixel shuffles leave a faint grid in the offset, which would show in a flat sky.
        texture = F.avg_pool2d(detail.abs().mean(1, keepdim=True), 5, 1, 2, count_include_pad=False)
        offset = offset * compute_ramp(texture / _DETAIL_INPUT_SCALE, _TEXTURE_RANGE)
        fine = F.pixel_shuffle((offset + detail_gain * detail) * _RESIDUAL_SCALE, 2)
        coarse = _scale_coarse_bands(block_means / _MEAN_INPUT_SCALE, *band_gains)
        residual = fine + F.interpolate(coarse, scale_factor=2.0, mode="bilinear")
        return torch.minimum(residual, (1 - image) * _MAX_HEADROOM_FRACTION)


def _scale_coarse_bands(
    image: Tensor, middle_gain: Tensor, wide_gain: Tensor, chroma_gain: Tensor
) -> Tensor:
    """Return two luma bands and one chroma band of half-size `image`, each times its gain."""
    near = F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    far = F.avg_pool2d(near, (9, 1), 1, (4, 0), count_include_pad=False)
    far = F.avg_pool2d(far, (1, 9), 1, (0, 4), count_include_pad=False)
    middle, wide = (band.mean(1, keepdim=True) for band in (image - near, near - far))
    chroma = image - far - (middle + wide)
    return middle_gain * middle + wide_gain * wide + chroma_gain * chroma


def find_refiner(network: nn.Module) -> Refiner | None:
    """Return the refiner in `network`, or in the RGB model that it holds."""
    return next((module for module in network.modules() if isinstance(module, Refiner)), None)


def _create_analysis_kernel() -> Tensor:
    """15 x 3 x 6 x 6, for a stride of 2: each subpixel's high-pass RGB, then the block's mean."""
    taps = torch.tensor(_BLUR_TAPS)
    high_pass = -torch.outer(taps, taps)
    high_pass[2, 2] += 1
    kernel = torch.zeros(_SUBPIXEL_CHANNELS + 3, 3, 6, 6)
    for channel in range(3):
        for subpixel in range(4):
            row, column = divmod(subpixel, 2)
            window = kernel[4 * channel + subpixel, channel, row : row + 5, column : column + 5]
            window.copy_(high_pass * _DETAIL_INPUT_SCALE)
        kernel[_SUBPIXEL_CHANNELS + channel, channel, 2:4, 2:4] = _MEAN_INPUT_SCALE / 4
    return kernel
