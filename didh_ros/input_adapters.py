"""Conversion of the caller's image types to integer samples, and of results back to them."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from didh_ros.errors import FrameError
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import check_shape, convert_samples
from didh_ros.imaging.resizing import resize_image

_DLPACK_GPU = 2
_RANGE_ROW_COUNT = 32
_CHANNEL_COUNTS = (1, 3, 4)
# Resampling overshoots 1 slightly; larger values imply another scale.
_FLOAT_LIMIT = 1.5
_PIL_MODES = ("L", "RGB", "RGBA", "I;16")


class AdaptedInput(NamedTuple):
    """A frame's samples, and the conversion of a result back to the caller's type."""

    samples: Any
    """H x W, or H x W x 1 or 3, in uint8, uint16 or float32: an array, or a tensor on the GPU."""
    repack: Callable[[Any], Any] = lambda image: image
    """Converts an image in the layout of `samples` to the caller's type and layout."""
    bits: int | None = None
    """The number of significant bits if the input declares it, else None."""

    def add_output_step(self, step: Callable[[Any], Any]) -> AdaptedInput:
        """Return a copy whose `repack` applies `step` last."""
        return self._replace(repack=lambda image: step(self.repack(image)))


def adapt_input(frame: Any) -> AdaptedInput:
    """Convert `frame`: a numpy, PyTorch or DLPack array, a PIL image, or an image file's path.

    An array is H x W, or has 1, 3 or 4 channels, first or last. It holds uint8, uint16, or floats
    from 0 to 1.

    Raises:
        FrameError: `frame` has an unsupported type, dtype, shape or value range.
        OSError: The file cannot be read.
    """
    if isinstance(frame, np.ndarray):
        return _from_array(frame, np)
    if isinstance(frame, str | os.PathLike):
        return _from_file(Path(frame))
    if (pil := sys.modules.get("PIL.Image")) and isinstance(frame, pil.Image):
        return _from_pil(frame, pil)
    if (torch := sys.modules.get("torch")) and isinstance(frame, torch.Tensor):
        return _from_tensor(frame.detach(), torch)
    if hasattr(frame, "__dlpack__"):
        return _from_dlpack(frame)
    raise FrameError(
        "a frame must be a numpy, PyTorch or DLPack array, a PIL image or a path, "
        f"not {type(frame).__name__}"
    )


def _from_file(path: Path) -> AdaptedInput:
    from didh_ros.io.images import read_image_file

    page = read_image_file(path.expanduser()).pages[0]
    pixels = page.pixels if page.pixels.ndim == 2 else page.pixels[..., ::-1]
    if page.alpha is not None and pixels.ndim == 3:
        pixels = np.dstack([pixels, page.alpha])
    adapted = _from_array(pixels, np)
    return adapted._replace(bits=adapted.bits or page.bits)


def _from_pil(image: Any, pil: Any) -> AdaptedInput:
    if image.mode in ("I", "I;16B"):
        pixels = np.asarray(image).clip(0, 65535).astype(np.uint16)
    elif image.mode in (*_PIL_MODES, "F"):
        pixels = np.asarray(image)
    else:
        has_alpha = "A" in image.getbands() or "transparency" in image.info
        pixels = np.asarray(image.convert("RGBA" if has_alpha else "RGB"))

    def to_pil(dehazed: Array) -> Any:
        result = pil.fromarray(dehazed)
        # Preserve display metadata, such as the orientation.
        info_keys = ("exif", "dpi") if image.mode == "CMYK" else ("exif", "dpi", "icc_profile")
        result.info = {name: image.info[name] for name in info_keys if name in image.info}
        return result

    return _from_array(pixels, np).add_output_step(to_pil)


def _from_tensor(tensor: Any, torch: Any) -> AdaptedInput:
    if tensor.is_cuda:
        return _from_array(tensor, torch)
    convertible = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    adapted = _from_array(convertible.cpu().numpy(), np).add_output_step(torch.from_numpy)
    return adapted.add_output_step(
        lambda image: image.to(tensor if tensor.is_floating_point() else tensor.device)
    )


def _from_dlpack(array: Any) -> AdaptedInput:
    # Not every library implements `__array_namespace__`, but all export `from_dlpack` at top level.
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = import_module(type(array).__module__.partition(".")[0])
    if array.__dlpack_device__()[0] == _DLPACK_GPU:
        torch = import_module("torch")
        return _from_array(torch.from_dlpack(array), torch).add_output_step(library.from_dlpack)
    return _from_array(np.from_dlpack(array), np).add_output_step(library.from_dlpack)


def _from_array(array: Any, library: Any) -> AdaptedInput:
    """Adapt `array`. `library` is the numpy module, or torch for a GPU tensor."""
    shape = (*array.shape[1:], array.shape[0]) if _has_channels_first(array) else array.shape
    check_shape((*shape[:2], 3) if shape[2:] == (4,) else shape)
    is_float = array.dtype.kind == "f" if library is np else array.is_floating_point()
    if is_float:
        return _from_floats(array, library)
    if library is np:
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype not in (library.uint8, library.uint16):
        raise FrameError(f"a frame must be uint8, uint16 or floats, not {array.dtype}")
    return _from_host_array(array) if library is np else _from_integers_on_gpu(array)


def _has_channels_first(array: Any) -> bool:
    return bool(array.ndim == 3 and array.shape[0] in _CHANNEL_COUNTS and array.shape[2] > 4)


def _from_host_array(array: Array) -> AdaptedInput:
    # numpy is several times slower than OpenCV at reordering channels.
    if _has_channels_first(array):
        channels_last = np.atleast_3d(cv2.merge(list(array)))
        return _from_host_array(channels_last).add_output_step(
            lambda image: np.moveaxis(image, 2, 0)
        )
    if array.shape[2:] == (4,):
        colours = cv2.cvtColor(array, cv2.COLOR_RGBA2RGB)
        return AdaptedInput(colours, partial(_attach_alpha, cv2.extractChannel(array, 3)))
    return AdaptedInput(np.require(array, requirements=["C", "A", "E"]))


def _from_integers_on_gpu(tensor: Any) -> AdaptedInput:
    if _has_channels_first(tensor):
        channels_last = tensor.permute(1, 2, 0)
        return _from_integers_on_gpu(channels_last).add_output_step(
            lambda image: image.permute(2, 0, 1)
        )
    if tensor.shape[2:] == (4,):
        return AdaptedInput(
            tensor[..., :3].contiguous(), partial(_attach_alpha_on_gpu, tensor[..., 3:])
        )
    return AdaptedInput(tensor.contiguous())


def _from_floats(array: Any, library: Any) -> AdaptedInput:
    _check_float_range(array)
    if library is np:
        adapted = _from_host_array(np.asarray(array, np.float32))
    else:
        adapted = _from_integers_on_gpu(
            (array.float().clip(0, 1) * 65535).round().to(library.uint16)
        )

    def to_floats(image: Any) -> Any:
        floats = convert_samples(image, np.float32) if library is np else image / 255
        return library.asarray(floats, dtype=array.dtype)

    return adapted.add_output_step(to_floats)._replace(bits=16)


def _check_float_range(array: Any) -> None:
    """A wrong scale shows in every few rows, but a NaN may be anywhere, so the sum finds that."""
    rows, total = array, None
    if (
        isinstance(array, np.ndarray)
        and array.dtype == np.float32
        and len(array) > _RANGE_ROW_COUNT
    ):
        rows, total = (
            array[:: len(array) // _RANGE_ROW_COUNT],
            cv2.norm(array.reshape(len(array), -1), cv2.NORM_L1),
        )
    min_value, max_value = float(rows.min()), float(rows.max())
    if total is not None and not math.isfinite(total):
        min_value, max_value = float(array.min()), float(array.max())
    if not 1 - _FLOAT_LIMIT < min_value <= max_value < _FLOAT_LIMIT:
        raise FrameError(
            f"float samples must range from 0 to 1, not from {min_value:g} to {max_value:g}"
        )


def _attach_alpha(alpha: Array, image: Array) -> Array:
    alpha = resize_image(alpha, (image.shape[1], image.shape[0]))
    alpha = convert_samples(alpha, image.dtype)
    return cv2.insertChannel(alpha, cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), 3)


def _attach_alpha_on_gpu(alpha: Any, image: Any) -> Any:
    torch = import_module("torch")
    levels = alpha.float().permute(2, 0, 1) * (255 / (256**alpha.itemsize - 1))
    resized = torch.nn.functional.adaptive_avg_pool2d(levels, image.shape[:2])
    return torch.cat([image, resized.round().permute(1, 2, 0).to(image.dtype)], 2)
