"""The DIDH generator: Shyam, Yoon and Kim, AAAI 2021, figures 1 and 3."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DEPTH = 4


class ConvUnit(nn.Sequential):
    """Convolution, batch normalization and ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int = 3) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )


class NonLocal(nn.Module):
    """Attention from every position to keys and values that are average-pooled by `pool`.

    With `key_grid`, the keys are also resampled to that side, so the cost is linear in the area.
    """

    def __init__(self, channels: int, pool: int, key_grid: int | None) -> None:
        super().__init__()
        self.pool = pool
        self.key_grid = key_grid
        self.key = nn.Conv2d(channels, channels, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.scale = channels**-0.5

    def forward(self, features: Tensor) -> Tensor:
        grid = F.avg_pool2d(features, self.pool)
        if self.key_grid:
            grid = F.interpolate(grid, (self.key_grid, self.key_grid), mode="bilinear")
        # A query projection is linear, so it is folded into the key projection, which is cheaper.
        keys = self.key(grid).flatten(2)[:, None] * self.scale
        values = self.value(grid).flatten(2).transpose(1, 2)[:, None]
        # Left unflattened, the features stay in the channels-last layout of the convolutions.
        context = torch.softmax(features.permute(0, 2, 3, 1) @ keys, dim=-1) @ values
        return features + context.permute(0, 3, 1, 2)


class ChannelAttention(nn.Module):
    """Global average, 1x1 convolution and a softmax over channels, scaled to a mean of one."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.score = nn.Conv2d(channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        scores = self.score(F.adaptive_avg_pool2d(features, 1))
        return features * (torch.softmax(scores, dim=1) * self.channels)


class Saca(nn.Sequential):
    """Spatially aware channel attention: a non-local operation, then channel attention."""

    def __init__(self, channels: int, pool: int, key_grid: int | None) -> None:
        super().__init__(NonLocal(channels, pool, key_grid), ChannelAttention(channels))


class SmoothShuffle(nn.Conv2d):
    """A pixel shuffle, then a fixed 3x3 blur that cancels its checkerboard artifact."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1, groups=channels, bias=False)
        blur_taps = torch.tensor([0.25, 0.5, 0.25])
        self.weight.requires_grad_(False).copy_(torch.outer(blur_taps, blur_taps))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(F.pixel_shuffle(features, 2))


class Generator(nn.Module):
    """A U-Net with four encoder blocks and four pixel-shuffle decoder blocks.

    Args:
        inputs: Input channels.
        outputs: Output channels. The output layer is initialized to zero.
        widths: The channels of the four levels, finest first.
        key_grid: See `NonLocal`.
        saca: Whether the skip connections have SACA.
        aggregation: Whether every skip connection is also pooled into the bottleneck.
        finest_saca: Whether `saca` includes the finest level.
        smooth_shuffle: Whether to upsample with `SmoothShuffle`.
        pointwise_first: Whether the first convolution is 1x1.
        pointwise_last: Whether the last two decoder convolutions are 1x1.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        key_grid: int | None,
        saca: bool = True,
        aggregation: bool = True,
        finest_saca: bool = True,
        smooth_shuffle: bool = False,
        pointwise_first: bool = False,
        pointwise_last: bool = False,
    ) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.pools = [2 ** (DEPTH - level) for level in range(DEPTH)]
        first, last = (1 if pointwise else 3 for pointwise in (pointwise_first, pointwise_last))
        self.encoder = nn.ModuleList(
            nn.Sequential(ConvUnit(input_width, width, kernel_size), ConvUnit(width, width))
            for input_width, width, kernel_size in zip(
                [inputs, *widths[:-1]], widths, (first, 3, 3, 3), strict=True
            )
        )
        self.skips = nn.ModuleList(
            Saca(width, pool, key_grid) if saca and (level or finest_saca) else nn.Identity()
            for level, (width, pool) in enumerate(zip(widths, self.pools, strict=True))
        )
        self.bottleneck_width = widths[-1] + (sum(widths) if aggregation else 0)
        shuffled_widths = [
            lower_width // 4 for lower_width in (self.bottleneck_width, *widths[:0:-1])
        ]
        self.enlargers = nn.ModuleList(
            SmoothShuffle(lower_width) if smooth_shuffle else nn.PixelShuffle(2)
            for lower_width in shuffled_widths
        )
        self.decoder = nn.ModuleList(
            ConvUnit(lower_width + width, width, kernel_size)
            for lower_width, width, kernel_size in zip(
                shuffled_widths, widths[::-1], (3, 3, last, last), strict=True
            )
        )
        self.head = nn.Conv2d(widths[0], outputs, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map N x inputs x H x W to (N x outputs x H x W, the bottleneck's features).

        H and W must be multiples of 16.
        """
        skips = []
        for block, attend in zip(self.encoder, self.skips, strict=True):
            features = block(features)
            skips.append(attend(features))
            features = F.max_pool2d(features, 2)
        if self.aggregation:
            scales = map(F.max_pool2d, skips, self.pools)
            features = torch.cat([features, *scales], dim=1)
        bottleneck = features
        for upsample, block, skip in zip(self.enlargers, self.decoder, skips[::-1], strict=True):
            features = block(torch.cat([upsample(features), skip], dim=1))
        return self.head(features), bottleneck
