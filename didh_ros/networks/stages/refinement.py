"""Runs the refiner or the detail filter at its own resolution, for an image of any size."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.model.contract import REFINER_ALIGNMENT
from didh_ros.model.presets import ACCURATE
from didh_ros.networks.stages.detail import compute_detail_residual
from didh_ros.networks.stages.downsampling import reorder_channels
from didh_ros.networks.stages.resampling import COLUMNS, ROWS, resize_bilinear

RefinerCall = Callable[[Tensor, Tensor], Tensor]


def compute_residual(
    preset: str,
    refiner: RefinerCall | None,
    image: Tensor,
    small: Tensor,
    gain: Tensor,
    bgr: Tensor,
) -> Tensor:
    """Return the residual of `preset`, with the shape and dtype of `image`.

    Args:
        preset: `balanced` or `accurate`.
        refiner: From its `image` and `log_gain` to its residual. Only `accurate` needs it.
        image: N x channels x H x W, grey or colour, from 0 to 1.
        small: `image` at the refiner's resolution.
        gain: N x channels x rows x columns, the gain map that restored `image`.
        bgr: 1 if `image` is BGR, else 0.
    """
    if preset == ACCURATE:
        assert refiner is not None
        residual = _run_refiner(refiner, small, gain, bgr)
    else:
        residual = compute_detail_residual(small.float(), bgr)
    return resize_bilinear(residual.to(image.dtype), image.shape[2], image.shape[3])


def _run_refiner(refiner: RefinerCall, small: Tensor, gain: Tensor, bgr: Tensor) -> Tensor:
    count, channels = small.shape[:2]
    small = reorder_channels(small.expand(-1, 3, -1, -1), bgr)
    log_gain = F.interpolate(
        gain.mean(1, keepdim=True).log(),
        [(side + 1) // 2 for side in small.shape[2:]],
        mode="bilinear",
    )
    residual = refiner(
        _pad_to_multiple(small, REFINER_ALIGNMENT).float(),
        _pad_to_multiple(log_gain, REFINER_ALIGNMENT // 2),
    )
    residual = reorder_channels(residual[:, :, : small.shape[2], : small.shape[3]].float(), bgr)
    return residual.reshape(count, channels, -1, small.shape[2], small.shape[3]).mean(2)


def _pad_to_multiple(planes: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column. Unlike Pad, a Gather's sizes fold to constants everywhere."""
    for axis in (ROWS, COLUMNS):
        length = planes.shape[axis]
        indices = torch.arange((length + multiple - 1) // multiple * multiple, device=planes.device)
        planes = planes.index_select(axis, indices.clamp(max=length - 1))
    return planes
