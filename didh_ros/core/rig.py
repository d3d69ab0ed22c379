"""Dehazes the views of a synchronized rig with one gate and matched exposure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from didh_ros.core.exposure_compensation import ExposureCompensator
from didh_ros.core.preprocess import PreparedFrame
from didh_ros.core.processor import FrameProcessor, Result
from didh_ros.model.contract import GATE


def process_synchronized_frames(
    views: Sequence[tuple[FrameProcessor, PreparedFrame]], compensator: ExposureCompensator
) -> list[Result]:
    """Estimate every view, gate them all by the haziest, apply the maps, and match exposures.

    Raises:
        BackendError: A view's back end failed.
    """
    estimates = [processor.estimate_haze(prepared) for processor, prepared in views]
    haze_probability = max(estimate.haze_probability for estimate in estimates)
    results = [
        processor.render_result(prepared, estimate, haze_probability)
        for (processor, prepared), estimate in zip(views, estimates, strict=True)
    ]
    if haze_probability <= GATE[0] or len(views) == 1:
        return results
    hazy = [processor.render_passthrough(prepared) for processor, prepared in views]
    images = compensator.compensate_exposure(hazy, [result.image for result in results])
    return [replace(result, image=image) for result, image in zip(results, images, strict=True)]
