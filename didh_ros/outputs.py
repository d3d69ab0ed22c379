"""The table of output topics, for nodes and bags."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import ANGLES
from didh_ros.io.messages import encoding, topics
from didh_ros.io.messages.encoding import CAMERA_INFO, COMPRESSED_IMAGE, FLOAT, IMAGE, Fields

if TYPE_CHECKING:
    from didh_ros.pipeline import FrameContext


@dataclass(frozen=True)
class Output:
    topic: str
    """Relative to the camera's namespace."""
    message_type: str
    build_content: Callable[[FrameContext], Any]
    """Gives a message's fields, a whole message, or None where this frame has no message."""
    only_for_mosaics: bool = False
    in_bags: bool = True


def _build_image(context: FrameContext) -> Fields:
    return context.build_image_fields(context.output_frame)


def _build_compressed_image(context: FrameContext) -> Fields:
    quality = context.pipeline.config.jpeg_quality
    return {
        "header": context.header,
        **encoding.build_compressed_fields(context.output_frame, quality),
    }


def _build_haze(context: FrameContext) -> Fields | None:
    return {"data": context.result.haze} if context.result else None


def _build_transmission(context: FrameContext) -> Fields | None:
    return (
        context.build_image_fields(Frame(context.result.transmission)) if context.result else None
    )


def _get_latched_info(context: FrameContext) -> Any:
    return context.pipeline.info_relay.get_latched_info(context.header, context.now)


def _build_intensity_image(angle: int | None, context: FrameContext) -> Fields:
    """Behind one polarizer, or the mean of all four, in the mosaic's depth and at full scale."""
    planes, dtype = context.planes, context.frame.pixels.dtype
    light = planes.intensity if angle is None else planes.angles[ANGLES.index(angle)]
    samples = (light * (np.iinfo(dtype).max / planes.white) + 0.5).astype(dtype)
    is_grey = samples.ndim == 2
    return context.build_image_fields(
        Frame(samples if is_grey else cv2.cvtColor(samples, cv2.COLOR_RGB2BGR))
    )


def _create_polarization_output(
    name: str, build_content: Callable[[FrameContext], Fields]
) -> Output:
    return Output(
        f"polarization/{name}", IMAGE, build_content, only_for_mosaics=True, in_bags=False
    )


IMAGE_OUTPUT = Output(topics.IMAGE_OUT, IMAGE, _build_image)
COMPRESSED_IMAGE_OUTPUT = Output(
    topics.IMAGE_OUT + topics.COMPRESSED, COMPRESSED_IMAGE, _build_compressed_image
)
INFO_OUTPUT = Output(topics.INFO_OUT, CAMERA_INFO, _get_latched_info)
OUTPUTS = (
    IMAGE_OUTPUT,
    Output(topics.HAZE_OUT, FLOAT, _build_haze),
    COMPRESSED_IMAGE_OUTPUT,
    INFO_OUTPUT,
    Output("dehazed/transmission", IMAGE, _build_transmission, in_bags=False),
    *(
        _create_polarization_output(f"angle_{angle}", partial(_build_intensity_image, angle))
        for angle in ANGLES
    ),
    _create_polarization_output("intensity", partial(_build_intensity_image, None)),
    _create_polarization_output(
        "dolp", lambda context: context.build_image_fields(Frame(context.planes.in_grey.dolp))
    ),
    _create_polarization_output(
        "aolp", lambda context: context.build_image_fields(Frame(context.planes.in_grey.aolp))
    ),
)
