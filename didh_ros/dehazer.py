"""The public Python interface: adapts the caller's array types to a `FrameProcessor`."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from didh_ros import settings
from didh_ros.core.config import DehazeConfig
from didh_ros.core.processor import FrameProcessor, Result
from didh_ros.imaging import mosaic
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import SENSORS
from didh_ros.input_adapters import adapt_input
from didh_ros.model.storage import Model

if TYPE_CHECKING:
    import torch

_LIVE_SETTINGS = frozenset(setting.name for setting in settings.CAMERA_SETTINGS if setting.live)


class Dehazer:
    """Dehazes the frames of one camera. A pickled copy has its settings, and none of its state.

    Settings that a node can change while it runs, such as `strength` and `max_gain`, are also
    attributes that can be set.

    Args:
        camera: `rgb`, or a polarization sensor: `imx250mzr` or `imx250myr`.
        model: An exported model's directory, or a shipped model's name. None selects the camera's.
        backend: `tensorrt`, `torch`, `cpu`, or `auto` for the fastest that works.
        strength: The fraction of the correction to apply, from 0 to 1.
        preset: `fast`, `balanced` or `accurate`. `auto` is `accurate` on a GPU, and else `fast`.
        max_gain: The maximum amplification of contrast, and so of noise.
        threads: CPU threads for the network. 0 uses up to four.
        bits: The number of low bits that the camera fills in a 16-bit sample. None estimates it.
        linear: Leaves a mosaic's image with no white balance and no sRGB curve.
        black_level: The sample value of black.
        offset: The (x, y) of a mosaic's first pixel on the sensor.
        white_balance: Gains for (R, G, B), where samples are linear. None is automatic.
        linear_input: Gives an `rgb` camera's linear samples white balance and the sRGB curve.
        dense_haze: The haze level from which visibility is `dense`.
        freeze_timeout: Seconds without change before visibility is `none`. 0 turns that off.
        output_width: The image's width in pixels, with its aspect kept. 0 is the frame's.

    Raises:
        ValueError: A setting is out of range.
        ModelError: The model is missing, damaged, for another camera, or lacks the preset.
        BackendError: The back end cannot run here.

    Example:
        >>> result = Dehazer(backend="cpu")(np.full((48, 64, 3), 200, np.uint8))
        >>> result.image.shape, result.haze
        ((48, 64, 3), 1.0)
    """

    _config: DehazeConfig

    def __init__(
        self,
        camera: str = "rgb",
        model: str | Path | None = None,
        backend: str = "auto",
        strength: float = 1.0,
        *,
        preset: str = "auto",
        max_gain: float = float(settings.MAX_GAIN.default),
        threads: int = 0,
        bits: int | None = None,
        linear: bool = False,
        black_level: float = 0.0,
        offset: Sequence[int] = (0, 0),
        white_balance: Sequence[float] | None = None,
        linear_input: bool = False,
        dense_haze: float = settings.DENSE_HAZE.default,
        freeze_timeout: float = settings.FREEZE_TIMEOUT.default,
        output_width: int = 0,
    ) -> None:
        values = {**locals(), "model": str(model or ""), "bits": 0}
        settings.CAMERA.validate_value(camera)
        values |= _convert_overrides(bits, None, offset, white_balance)
        self.__setstate__(DehazeConfig.from_values(values))

    def __getstate__(self) -> DehazeConfig:
        return self._config

    def __setstate__(self, config: DehazeConfig) -> None:
        self._config, self._process_id, self._lock = config, os.getpid(), threading.Lock()
        self._processor = FrameProcessor(config, SENSORS[config.camera])
        self._processor.load_network()

    def __getattr__(self, name: str) -> Any:
        if name == "camera" or name in _LIVE_SETTINGS:
            return getattr(self._config, name)
        raise AttributeError(f"a Dehazer has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LIVE_SETTINGS:
            name, value = "_config", replace(self._config, **{name: value})
        elif not name.startswith("_"):
            raise AttributeError(f"{name} cannot be set: create another Dehazer")
        super().__setattr__(name, value)

    @property
    def model(self) -> Model:
        """The opened model."""
        return self._processor.model

    @property
    def backend(self) -> str:
        """The name of the back end that serves frames now."""
        return self._processor.backend

    @property
    def preset(self) -> str:
        """The preset in effect: `fast`, `balanced` or `accurate`."""
        return self._processor.preset

    @property
    def warning(self) -> str:
        """Why a slower back end serves as a fallback, or an empty string."""
        return self._processor.warning

    @property
    def stages(self) -> dict[str, float]:
        """The seconds that each stage of the last frame took."""
        return dict(self._processor.stages)

    def __call__(
        self,
        frame: Any,
        stamp: float | None = None,
        *,
        bgr: bool = False,
        deep: bool = False,
        bits: int | None = None,
        black_level: float | None = None,
        offset: Sequence[int] | None = None,
        white_balance: Sequence[float] | None = None,
        copy: bool = True,
    ) -> Result:
        """Dehaze one frame.

        Args:
            frame: A numpy, PyTorch or DLPack array, a PIL image, or an image's path. An array is
                H x W for grey and for a mosaic, or has 3 or 4 channels, last or first. It holds
                uint8, uint16, or floats from 0 to 1.
            stamp: In seconds. Frames with one are smoothed over time; others are stills.
            bgr: The channel order of a colour frame, and of the result.
            deep: Gives uint16 at full scale in place of uint8. It is computed on the CPU.
            bits, black_level, offset, white_balance: Override the constructor's for this frame.
            copy: If false, a clear frame's result may share the frame's memory.

        Raises:
            FrameError: The frame has the wrong type, shape or size.
            BackendError: The back end failed, or computed NaN.
        """
        if self._process_id != os.getpid():
            self.__setstate__(self._config)  # a forked process has none of the parent's threads
        config, adapted = self._config, adapt_input(frame)
        if overrides := _convert_overrides(bits, black_level, offset, white_balance):
            config = replace(config, **overrides)
        samples = adapted.samples
        is_on_host = isinstance(samples, np.ndarray)
        output_dtype = np.uint16 if deep else np.uint8
        with self._lock:
            result = self._processor.process_frame(
                Frame(samples, self.model.sensor, bgr, adapted.bits),
                stamp,
                config,
                np.float32 if is_on_host and samples.dtype == np.float32 else output_dtype,
            )
        is_shared = copy and is_on_host and np.may_share_memory(result.image, samples)
        return replace(
            result, image=adapted.repack(result.image.copy() if is_shared else result.image)
        )

    def module(self) -> torch.nn.Module:
        """Return this dehazer as a differentiable module on N x 3 x H x W RGB, from 0 to 1.

        Each image is a still, and borders are not detected. It needs PyTorch.

        Raises:
            ValueError: The camera sends a mosaic.
        """
        from didh_ros.networks.batches import DehazingModule

        config = self._config
        if config.is_mosaic:
            raise ValueError(f"module() is for RGB images, not the {config.camera} camera's mosaic")
        return DehazingModule(
            self.model, config.strength, config.max_gain, config.output_width, self.preset
        )

    def prepare(self, width: int, height: int, channels: int = 3, sample_bytes: int = 1) -> None:
        """Wait until the selected back end, and no fallback, can serve frames of this format."""
        with self._lock:
            self._processor.prepare(width, height, channels, sample_bytes)

    def close(self) -> None:
        """Free the compiled graphs and GPU memory, and stop any engine build."""
        with self._lock:
            self._processor.close()

    def __enter__(self) -> Dehazer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _convert_overrides(
    bits: int | None,
    black_level: float | None,
    offset: Sequence[int] | None,
    white_balance: Sequence[float] | None,
) -> dict[str, Any]:
    """Return the arguments that are not None, as fields of `DehazeConfig`."""
    values: dict[str, Any] = {"bits": bits, "black_level": black_level}
    if offset is not None:
        values["offset_x"], values["offset_y"] = mosaic.check_offset(offset)
    if white_balance is not None:
        if np.shape(white_balance) != (3,) or not all(0 < gain <= 8 for gain in white_balance):
            raise ValueError(
                f"white_balance must be three gains (R, G, B) above 0 and up to 8: {white_balance}"
            )
        values["red_gain"], values["green_gain"], values["blue_gain"] = map(float, white_balance)
    return {name: value for name, value in values.items() if value is not None}
