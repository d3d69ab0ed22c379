"""The frames and the reference on which the back ends are compared."""

from functools import cache

import numpy as np

from didh_ros.backends.base import BackendInput
from didh_ros.imaging.sensors import SENSORS
from didh_ros.model.contract import STATE_SHAPE, Controls, FrameFormat
from didh_ros.model.storage import open_model
from tests.synthetic_images import make_hazy_image, make_hazy_mosaic

CAMERAS = tuple(SENSORS)
INITIAL_STATE = np.zeros(STATE_SHAPE, np.float32)


def make_frames(camera):
    """Return hazy, black, white, saturated and 16-bit frames, and for `rgb` a grey one."""
    is_colour = camera == "imx250myr"
    hazy = (
        make_hazy_image(323, 181) if camera == "rgb" else make_hazy_mosaic(is_colour, 320, 240)[0]
    )
    saturated = np.minimum(hazy * 1.7, 255).astype(np.uint8)
    frames = [hazy, np.zeros_like(hazy), np.full_like(hazy, 255), saturated, hazy * np.uint16(257)]
    return list(map(np.atleast_3d, [*frames, hazy[..., 1].copy()] if camera == "rgb" else frames))


def make_controls(camera, frame, **values):
    scale = 1 / (np.iinfo(frame.dtype).max - values.get("black", 0))
    return Controls(scale=scale, srgb=camera != "rgb", auto_balance=True, **values)


def run_backend(backend, frame, controls, state=INITIAL_STATE, output_width=0):
    """Return (the image, the estimate)."""
    backend_input = BackendInput(frame, output_width)
    estimate = backend.estimate_maps(backend_input, controls, state)
    return backend.apply_maps(backend_input, estimate, controls), estimate


@cache
def get_frame_path(camera, precision):
    import torch

    from didh_ros.networks.frame_path import FramePath

    return FramePath.from_model(open_model(None, SENSORS[camera]), getattr(torch, precision))


def run_pytorch(path, frame, controls, state=INITIAL_STATE, output_width=0, preset="fast"):
    """Return (the image, the outputs of the estimate part) from a `FramePath` on the CPU."""
    import torch

    frame_format = FrameFormat.from_frame(frame, output_width, preset)
    inputs = (frame.view(np.uint8).reshape(frame_format.shape), np.float32(controls), state)
    frame, controls, state = map(torch.tensor, inputs)
    outputs = path.run_estimate_part(frame, controls, state)
    image = path.run_apply_part(frame_format, frame, controls, outputs[0], outputs[2])
    return image.numpy(), [output.numpy() for output in outputs]
