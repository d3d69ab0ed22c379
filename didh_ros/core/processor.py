"""The path of one camera's frames through the stages."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from didh_ros.backends.base import Backend, HazeEstimate
from didh_ros.backends.selection import open_backend
from didh_ros.core.config import DehazeConfig
from didh_ros.core.preprocess import PreparedFrame, preprocess_frame
from didh_ros.core.state import StreamState
from didh_ros.errors import BackendError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.inference_skip import InferenceSkipPolicy
from didh_ros.imaging.sensors import Sensor
from didh_ros.imaging.visibility import HAZY_THRESHOLD, Visibility
from didh_ros.model.contract import GATE, FrameFormat
from didh_ros.model.presets import AUTO, FAST
from didh_ros.model.storage import open_model

if TYPE_CHECKING:
    from didh_ros.backends.cpu.renderer import CpuRenderer


@dataclass(frozen=True)
class Result:
    """The output for one frame."""

    image: Any
    """Of the frame's own type, and the caller's to keep. Integers are uint8 unless `deep`."""
    haze: float
    """The frame's haze level before dehazing: from 0, clear, to 1, opaque."""
    visibility: Visibility
    """`clear`, `hazy`, `dense`, or `none` where the frame is blank or the stream is frozen."""
    transmission: Array
    """64 x 64 float32 over the whole frame: the fraction of the scene's light that arrives."""


class FrameProcessor:
    """Dehazes the frames of one `sensor`, on one thread at a time.

    The model, back end, preset and threads come from `config`. Each frame brings its own config
    for the other settings.

    Raises:
        ModelError: The model is missing, damaged, for another sensor, or lacks the preset.
        BackendError: The back end cannot run here.
    """

    def __init__(self, config: DehazeConfig, sensor: Sensor) -> None:
        self.model = open_model(config.model, sensor)
        self.state = StreamState()
        self.stages: Mapping[str, float] = {}
        """The seconds that each stage of the last frame took."""
        self._config = config
        self._backend = self._open_backend(config.backend)
        self._other_backends: dict[str, Backend] = {}

    @property
    def backend(self) -> str:
        """The name of the back end that serves frames now."""
        return self._backend.name

    @property
    def preset(self) -> str:
        """The preset in effect, which is never `auto`."""
        return self._backend.preset

    @property
    def warning(self) -> str:
        """Why a slower back end serves as a fallback, or an empty string."""
        return self._backend.warning

    def process_frame(
        self, frame: Frame, stamp: float | None, config: DehazeConfig, output_dtype: Any = np.uint8
    ) -> Result:
        """Dehaze `frame`. See `preprocess_frame` for the arguments.

        Raises:
            FrameError: The frame does not suit its sensor or `config`.
            BackendError: The back end failed, or computed NaN.
        """
        prepared = preprocess_frame(frame, stamp, output_dtype, config, self.state)
        estimate = self.estimate_haze(prepared)
        return self.render_result(prepared, estimate)

    def estimate_haze(self, prepared: PreparedFrame) -> HazeEstimate:
        """Run the network, then smooth and limit its maps, unless clear air lets it be skipped."""
        self.stages = {}
        if prepared.reusable_estimate:
            return prepared.reusable_estimate
        state, backend = self.state, self._select_backend(prepared)
        carry, previous_state = state.get_smoothing_inputs(prepared.stamp)
        state.reset_smoothing()  # so that nothing is smoothed against a frame that fails
        controls = prepared.controls._replace(carry=carry)
        estimate = backend.estimate_maps(prepared.backend_input, controls, previous_state)
        self.stages = prepared.backend_input.stages
        if not math.isfinite(estimate.haze):
            raise BackendError(f"the {backend.name} back end computed NaN")
        state.estimate, state.estimate_stamp = estimate, prepared.stamp
        state.skip_policy = _create_skip_policy(prepared, estimate)
        return estimate

    def render_result(
        self, prepared: PreparedFrame, estimate: HazeEstimate, min_haze_probability: float = 0.0
    ) -> Result:
        """Gate `estimate`, apply it, refine the image, and classify the visibility."""
        config = prepared.config
        controls = prepared.controls._replace(min_haze_probability=min_haze_probability)
        if prepared.is_output_format and not estimate.compute_weight(controls):
            image = prepared.encoded
        else:
            frame, backend = prepared.backend_input, self._select_backend(prepared)
            image = prepared.postprocess_image(backend.apply_maps(frame, estimate, controls))
            self.stages = frame.stages
        haze = abs(round(estimate.haze, 6))
        visibility = self.state.visibility.update_visibility(
            prepared.frame.pixels,
            prepared.stamp or 0.0,
            haze,
            config.dense_haze,
            config.freeze_timeout,
        )
        transmission = prepared.border.pad_map(estimate.transmission, prepared.encoded.shape)
        return Result(_drop_channel_axis(image, prepared), haze, visibility, transmission.copy())

    def render_passthrough(self, prepared: PreparedFrame) -> Array:
        """Apply identity maps. It needs no network, so it works when the back end does not."""
        image = prepared.encoded
        if not prepared.is_output_format:
            channels = prepared.frame.sensor.get_image_channels(image.shape[2])
            identity = HazeEstimate.from_identity(channels)
            frame = prepared.backend_input
            image = self._passthrough_renderer.apply_maps(frame, identity, prepared.controls)
            image = prepared.postprocess_image(image)
        return _drop_channel_axis(image, prepared)

    def prepare(self, width: int, height: int, channels: int = 3, sample_bytes: int = 1) -> None:
        """Wait until the selected back end, and no fallback, can serve frames of this format."""
        config, layout = self._config, (width, height, channels, sample_bytes)
        frame_format = FrameFormat.from_camera(
            self.model.sensor,
            layout,
            config.output_width,
            config.offset,
            self._backend.graph_preset,
        )
        self._backend.prepare_format(frame_format)

    def load_network(self) -> None:
        """Compile the CPU's network now, so that the first frame does not wait for it."""
        self._backend.load_network()

    def close(self) -> None:
        """Free the compiled graphs and GPU memory, and stop any engine build."""
        for backend in (self._backend, *self._other_backends.values()):
            backend.close()

    @cached_property
    def _passthrough_renderer(self) -> CpuRenderer:
        from didh_ros.backends.cpu.renderer import CpuRenderer  # loads OpenVINO

        return CpuRenderer(self.model.sensor, self._config.threads)

    def _open_backend(self, name: str) -> Backend:
        preset = self._config.preset
        if self._config.linear and self.model.sensor.is_linear:
            if preset not in (AUTO, FAST):
                raise ValueError(f"preset {preset} refines an sRGB image, so linear must be false")
            preset = FAST
        return open_backend(name, self.model, preset, self._config.threads)

    def _select_backend(self, prepared: PreparedFrame) -> Backend:
        """Only PyTorch takes a tensor on the GPU, and only the CPU gives more than 8 bits."""
        name = None if prepared.output_dtype == np.uint8 else "cpu"
        name = name if isinstance(prepared.encoded, np.ndarray) else "torch"
        if name in (None, type(self._backend).name):
            return self._backend
        if name not in self._other_backends:
            self._other_backends[name] = self._open_backend(name)
        return self._other_backends[name]


def _create_skip_policy(
    prepared: PreparedFrame, estimate: HazeEstimate
) -> InferenceSkipPolicy | None:
    is_clear = estimate.haze < HAZY_THRESHOLD and estimate.haze_probability <= GATE[0]
    if not is_clear or prepared.stamp is None or not isinstance(prepared.encoded, np.ndarray):
        return None
    return InferenceSkipPolicy(
        np.atleast_3d(prepared.frame.pixels), prepared.stamp, prepared.skip_key
    )


def _drop_channel_axis(image: Any, prepared: PreparedFrame) -> Any:
    """An H x W frame gives an H x W image, unless its sensor adds colour."""
    return image[..., 0] if prepared.frame.pixels.ndim == 2 and image.shape[2] == 1 else image
