"""One camera's messages in, and its outputs' contents out. Nodes and bags only deliver them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from didh_ros.core.config import DehazeConfig
from didh_ros.core.preprocess import PreparedFrame, preprocess_frame
from didh_ros.core.processor import FrameProcessor, Result
from didh_ros.core.state import StreamState
from didh_ros.errors import FrameError
from didh_ros.imaging.airlight import estimate_airlight_dolp
from didh_ros.imaging.demosaic import Planes, demosaic
from didh_ros.imaging.frames import Frame, to_samples
from didh_ros.imaging.sensors import MOSAIC_SENSORS, Sensor, get_default_mosaic_sensor
from didh_ros.io.messages import decoding, encoding
from didh_ros.io.messages.camera_info import resize_camera_info
from didh_ros.io.messages.camera_stream import CameraStream
from didh_ros.io.messages.clock import FrameClock
from didh_ros.io.messages.encoding import Fields
from didh_ros.io.messages.info_relay import InfoRelay
from didh_ros.model.storage import open_model
from didh_ros.outputs import COMPRESSED_IMAGE_OUTPUT, IMAGE_OUTPUT, OUTPUTS, Output
from didh_ros.system.log import warn_once

if TYPE_CHECKING:
    from didh_ros.core.exposure_compensation import ExposureCompensator

_VISIBILITY_INTERVAL_SECONDS = 0.2


class Pipeline:
    """Decodes one camera's messages, and runs them through a `FrameProcessor`.

    Args:
        config: The camera's settings. The attribute may be replaced with new live settings.
        on_failure: Receives a back end's error, after which the frame is forwarded undehazed.
            Without it, the error is raised.
    """

    def __init__(
        self, config: DehazeConfig, on_failure: Callable[[Exception], None] | None = None
    ) -> None:
        if config.sensor is None and config.model:
            sensor = open_model(config.model, *MOSAIC_SENSORS.values()).sensor
            config = replace(config, camera=sensor.name)
        self.config, self.on_failure = config, on_failure
        self.outputs = [o for o in OUTPUTS if config.is_mosaic or not o.only_for_mosaics]
        self.info_relay = InfoRelay()
        self.camera_stream = CameraStream(config)
        self.decode_message = self.camera_stream.decode_message
        self.latest_result: Result | None = None
        """Of the last frame that inference ran on, whether or not that was published."""
        self._clock = FrameClock()
        self._last_inference_time = -_VISIBILITY_INTERVAL_SECONDS
        self._info: Any = None
        has_tone_settings = config.black_level or config.red_gain
        if has_tone_settings and not (config.is_mosaic or config.linear_input):
            warn_once("black level and white balance are for linear samples: see linear_input")
        # Opened now, so that a bad model or back end stops the start. Where the first frame
        # decides the sensor, compiling waits for that frame.
        self.processor = FrameProcessor(config, config.sensor or get_default_mosaic_sensor(False))
        if config.sensor:
            self.processor.load_network()

    @property
    def offset(self) -> tuple[int, int]:
        """A mosaic's (x, y) on its sensor: from the settings, or else from `camera_info`."""
        if any(self.config.offset) or self._info is None:
            return self.config.offset
        return self._info.roi.x_offset, self._info.roi.y_offset

    def update_camera_info(self, info: Any, now: float) -> Any:
        """Store the camera's `camera_info`, and return that of the dehazed images."""
        resized = resize_camera_info(info, self.config.output_width)
        self._info = info
        self.info_relay.store_info(resized, now)
        return resized

    def is_inference_due(self, now: float) -> bool:
        """Return whether visibility needs a frame, as it does while no output is subscribed."""
        return not 0 <= now - self._last_inference_time < _VISIBILITY_INTERVAL_SECONDS

    def create_context(self, frame: Frame, header: Any, now: float) -> FrameContext:
        """Return the context of a `frame` that arrived at `now`. A binned mosaic is refused."""
        is_binned = self._info and max(self._info.binning_x, self._info.binning_y) > 1
        if frame.sensor.is_mosaic and is_binned:
            raise FrameError("camera_info says that the frame is binned, which destroys a mosaic")
        stamp = self._clock.update_time(decoding.convert_stamp_to_seconds(header.stamp), now)
        return FrameContext(self, frame, header, stamp, now)

    def get_passthrough_output(self, message: Any) -> tuple[Output, Any]:
        """Return the output that forwards an undecodable `message` while dehazing is disabled."""
        return COMPRESSED_IMAGE_OUTPUT if hasattr(message, "format") else IMAGE_OUTPUT, message

    def run_inference(self, context: FrameContext) -> Result | None:
        """Dehaze `context`. If the back end raises, call `on_failure` and return None."""
        prepared = context.prepared
        try:
            result = self.processor.render_result(prepared, self.processor.estimate_haze(prepared))
        except Exception as error:
            return self.record_result(context, error)
        return self.record_result(context, result)

    def record_result(self, context: FrameContext, outcome: Result | Exception) -> Result | None:
        """Store the `outcome` of inference on `context`, and report or raise it if it failed."""
        self._last_inference_time = context.now
        self.latest_result = outcome if isinstance(outcome, Result) else None
        if isinstance(outcome, Exception):
            if self.on_failure is None or isinstance(outcome, FrameError):
                raise outcome
            self.on_failure(outcome)  # a hazy image serves a detector better than none
        return self.latest_result

    def dehaze_frame(self, frame: Frame, stamp: float | None, deep: bool = False) -> Result:
        """Dehaze a decoded `frame`: a still if `stamp` is None, and into uint16 if `deep`."""
        frame, config = self._bind_frame(frame)
        return self.processor.process_frame(frame, stamp, config, np.uint16 if deep else np.uint8)

    def prepare_frame(self, frame: Frame, stamp: float | None) -> PreparedFrame:
        """Preprocess `frame` for uint8 output, and advance the stream's state."""
        frame, config = self._bind_frame(frame)
        return preprocess_frame(frame, stamp, np.uint8, config, self.processor.state)

    def render_passthrough(self, frame: Frame) -> Frame:
        """Return a still `frame` undehazed, in the size and encoding of a dehazed one."""
        frame, config = self._bind_frame(frame)
        prepared = preprocess_frame(frame, None, np.uint8, config, StreamState())
        return Frame(self.processor.render_passthrough(prepared), bgr=frame.bgr)

    def compute_planes(self, frame: Frame, white: int = 0) -> Planes:
        """Demosaic a mosaic `frame`. `white` is its stream's white level, or 0 for a still."""
        return demosaic(
            frame.pixels,
            frame.sensor.name,
            bits=frame.bits or self.config.bits or (white and max(white.bit_length(), 8)) or None,
            black_level=self.config.black_level,
            offset=self.offset,
        )

    def close(self) -> None:
        """Free the compiled model and GPU memory."""
        self.processor.close()

    def _bind_frame(self, frame: Frame) -> tuple[Frame, DehazeConfig]:
        """Select the model for `frame`, and return it validated, with the settings that apply."""
        self._select_sensor(frame.sensor)
        config = _resolve_config(self.config, self.offset, frame.sensor.is_linear)
        return replace(frame, pixels=to_samples(frame.pixels)), config

    def _select_sensor(self, sensor: Sensor) -> None:
        if sensor != self.processor.model.sensor:
            self.processor.close()
            self.processor = FrameProcessor(self.config, sensor)


@lru_cache(16)  # a new config validates every setting
def _resolve_config(config: DehazeConfig, offset: tuple[int, int], is_linear: bool) -> DehazeConfig:
    """Return `config` with `offset`, and with a black level only for linear samples."""
    black_level = config.black_level if is_linear or config.linear_input else 0.0
    return replace(config, offset_x=offset[0], offset_y=offset[1], black_level=black_level)


def configure_for_stills(config: DehazeConfig) -> DehazeConfig:
    """Replace the `auto` back end with the CPU: a GPU compiles for longer than a still takes."""
    return replace(config, backend="cpu") if config.backend == "auto" else config


@dataclass
class FrameContext:
    """What the outputs of one frame share. Each part is computed when it is first read."""

    pipeline: Pipeline
    frame: Frame
    header: Any
    stamp: float
    now: float

    def iter_contents(self, outputs: Collection[Output]) -> Iterator[tuple[Output, Any]]:
        """Yield each of `outputs` with its content, as soon as that is ready."""
        for output in outputs:
            if (content := output.build_content(self)) is not None:
                yield output, content

    def update_visibility(self) -> None:
        """Run inference on the frame if none has run recently."""
        if self.pipeline.is_inference_due(self.now):
            self.pipeline.run_inference(self)

    @cached_property
    def prepared(self) -> PreparedFrame:
        return self.pipeline.prepare_frame(self.frame, self.stamp)

    @cached_property
    def result(self) -> Result | None:
        """None for a frame that is only forwarded."""
        return self.pipeline.run_inference(self) if self.pipeline.config.enabled else None

    @cached_property
    def output_frame(self) -> Frame:
        if self.result is None:
            prepared = self.prepared
            return Frame(self.pipeline.processor.render_passthrough(prepared), bgr=self.frame.bgr)
        return Frame(self.result.image, bgr=self.frame.bgr)

    @cached_property
    def planes(self) -> Planes:
        return self.pipeline.compute_planes(self.frame, self.prepared.controls.white)

    def estimate_airlight_dolp(self) -> float:
        """Return the DoLP of the airlight in a mosaic."""
        mosaic, controls = self.prepared.encoded[..., 0], self.prepared.controls
        return estimate_airlight_dolp(mosaic, controls.black, controls.white)

    def build_image_fields(self, frame: Frame) -> Fields:
        """Return the fields of an Image message for `frame`, with this frame's header."""
        return {"header": self.header, **encoding.build_image_fields(frame)}


def dehaze_synchronized_frames(
    contexts: Sequence[FrameContext], compensator: ExposureCompensator
) -> None:
    """Set the `result` of each of `contexts`: all are dehazed together, or all are forwarded.

    Raises:
        FrameError: One frame does not suit its camera's settings.
    """
    from didh_ros.core.rig import process_synchronized_frames  # loads OpenVINO

    if not all(context.pipeline.config.enabled for context in contexts):
        for context in contexts:
            context.result = None
        return
    frames = [context.prepared for context in contexts]
    views = list(zip((context.pipeline.processor for context in contexts), frames, strict=True))
    outcomes: Sequence[Result | Exception]
    try:
        outcomes = process_synchronized_frames(views, compensator)
    except Exception as error:
        outcomes = [error] * len(contexts)
    for index, context in enumerate(contexts):
        context.result = context.pipeline.record_result(context, outcomes[index])
