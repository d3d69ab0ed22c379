"""The limits that keep an estimate safe for any network output, and the haze level."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.imaging.sensors import Sensor
from didh_ros.model.contract import compute_gate
from didh_ros.model.heads import MAP_SIZE, Head
from didh_ros.networks.estimate import Estimate

# The variation over which a frame stops being blank: about one grey level.
_BLANK = (0.002, 0.005)
# The relative contrast over which the strongest coarse feature exceeds a lens's shading.
_FEATURELESS = (0.015, 0.03)
_GAMMA = 2.2
_DIM = 111 / 255
_BRIGHTNESS_KEPT = 0.875
# Bright haze must get darker to clear. The floor falls away gradually, so a stream shows no step.
_FREED_ABOVE_DIM = 6.0
_IMAGE_AXES = (1, 2, 3)


def compute_ramp(value: Tensor, span: tuple[float, float]) -> Tensor:
    """Return 0 up to `span[0]`, rising linearly to 1 at `span[1]`."""
    return ((value - span[0]) / (span[1] - span[0])).clamp(0, 1)


def compute_variation(image: Tensor) -> Tensor:
    """Return the mean absolute deviation of each N x C x H x W image, as N x 1 x 1 x 1."""
    return (image - image.mean((2, 3), keepdim=True)).abs().mean(_IMAGE_AXES, keepdim=True)


def preserve_brightness(estimate: Estimate, head: Head) -> Estimate:
    """Raise the offset so that a dim frame keeps `_BRIGHTNESS_KEPT` of its mean."""
    if not head.preserves_brightness:
        return estimate
    restored = (estimate.gain * estimate.seen + estimate.offset).clamp(0, 1)
    before, after = (part.mean(_IMAGE_AXES, keepdim=True) for part in (estimate.seen, restored))
    min_brightness = before * _BRIGHTNESS_KEPT - F.relu(before - _DIM) * _FREED_ABOVE_DIM
    return estimate._replace(offset=estimate.offset + F.relu(min_brightness - after))


def suppress_if_blank(estimate: Estimate) -> Estimate:
    """Remove the correction of a blank frame, where it could only amplify noise."""
    return estimate.scale_correction(compute_content_weight(estimate.seen))


def limit_gain(estimate: Estimate, max_gain: Tensor, sensor: Sensor, head: Head) -> Estimate:
    """Clamp the gain to `max_gain` while keeping each cell's mean, and keep shadows above black."""
    gain = torch.minimum(estimate.gain.clamp(min=head.min_gain), max_gain)
    offset = estimate.offset + (estimate.gain - gain) * estimate.seen
    if head.shadow_kept:
        # Thin haze cannot account for all of a shadow's light, so no cell is taken down to black.
        kept_fraction = head.shadow_kept**_GAMMA if sensor.is_linear else head.shadow_kept
        offset = torch.maximum(offset, (kept_fraction / (gain * gain) - gain) * estimate.seen)
    return estimate._replace(gain=gain, offset=offset)


def limit_still_estimate(
    estimate: Estimate, max_gain: Tensor, sensor: Sensor, head: Head
) -> Estimate:
    """Apply every limit on the maps, and the gate, to a batch of independent frames."""
    estimate = suppress_if_blank(preserve_brightness(estimate, head))
    gate = compute_gate(torch.sigmoid(estimate.hazy_logit)).view(-1, 1, 1, 1)
    return limit_gain(estimate, max_gain, sensor, head).scale_correction(gate)


def get_transmission(estimate: Estimate, head: Head) -> Tensor:
    """Return the network's transmission, or else the one that its correction implies."""
    if estimate.transmission is not None:
        return estimate.transmission
    if head.has_gain:
        return (1 / estimate.gain.clamp(min=1)).mean(1, keepdim=True)
    return 1 - 2 * estimate.offset.abs().mean(1, keepdim=True)


def compute_visible_transmission(transmission: Tensor, seen: Tensor, head: Head) -> Tensor:
    """Return `transmission` at the size of the maps, from 0 to 1, and 0 for a featureless frame."""
    grey = seen.mean(1, keepdim=True)
    if head.is_full_size:
        size = (MAP_SIZE, MAP_SIZE)
        transmission, grey = (F.interpolate(x, size, mode="bilinear") for x in (transmission, grey))
    # A whiteout or a covered lens still has vignetting, which curves alike everywhere.
    coarse = F.avg_pool2d(grey, 4)
    curvature = 3 * (F.avg_pool2d(coarse, 3, 1) - coarse[:, :, 1:-1, 1:-1])
    feature = (curvature - curvature.mean(_IMAGE_AXES, keepdim=True)).abs()
    contrast = feature.amax(_IMAGE_AXES, keepdim=True) / (
        grey.mean(_IMAGE_AXES, keepdim=True) + 0.05
    )
    return (
        transmission.clamp(0, 1)
        * compute_ramp(contrast, _FEATURELESS)
        * compute_content_weight(seen)
    )


def compute_content_weight(seen: Tensor) -> Tensor:
    """Return 0 for each blank image in `seen`, rising to 1 for one with any content."""
    return compute_ramp(compute_variation(seen), _BLANK)


def limit_highlights(restored: Tensor, source: Tensor, slope: float | Tensor) -> Tensor:
    """Cap `restored` at 1 - slope * (1 - source), so that only what was saturated is clipped."""
    return torch.minimum(restored, source + (1 - slope) * F.relu(1 - source))
