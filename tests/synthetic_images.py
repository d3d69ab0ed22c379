"""Pictures and messages that the tests make for themselves."""

from fractions import Fraction
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from didh_ros.evaluation.angles import to_mosaic
from didh_ros.io.images import read_rgb8
from didh_ros.system.resources import SAMPLE_IMAGE

_read_cached = cache(read_rgb8)


def make_hazy_image(width=320, height=180):
    """The shipped hazy photograph, in RGB."""
    return cv2.resize(_read_cached(SAMPLE_IMAGE), (width, height), interpolation=cv2.INTER_AREA)


def make_clear_image(seed=0, width=320, height=240):
    """A clear photograph, in RGB: another view of it for each seed."""
    left, top = np.random.default_rng(seed).integers(0, [240, 110])
    view = _read_cached(Path(__file__).parent / "assets" / "clear.jpg")[
        top : top + 420, left : left + 560
    ]
    return cv2.resize(view[:, :: (-1) ** seed], (width, height), interpolation=cv2.INTER_AREA)


def add_fog(clear, density=1.0, airlight=215):
    depth = np.linspace(1.3, 0.5, len(clear))[:, None, None]
    transmission = np.exp(-density * depth)
    return np.rint(clear * transmission + airlight * (1 - transmission)).astype(np.uint8)


def simulate_polarizers(intensity, dolp, aolp):
    """The four angles, by Malus's law."""
    return np.array(
        [intensity * (1 + dolp * np.cos(2 * (np.deg2rad(a) - aolp))) for a in (0, 45, 90, 135)]
    )


def make_hazy_mosaic(colour=False, width=320, height=240, airlight_dolp=0.25, density=1.0):
    """(an 8-bit mosaic of a scene in polarized haze, the scene)."""
    scene = cv2.resize(make_clear_image(3, width // 2, height // 2), (width, height))
    scene = (scene / 255) ** 2.2 * 200
    scene = scene if colour else scene.mean(2)
    transmission = np.exp(-density * np.linspace(1.3, 0.3, height))
    transmission = transmission.reshape(-1, *[1] * (scene.ndim - 1))
    airlight = 160 * (1 - transmission) + 0 * scene
    angles = simulate_polarizers(scene * transmission, 0.03, 0.4) + simulate_polarizers(
        airlight, airlight_dolp, 0.4
    )
    return to_mosaic(np.rint(angles).clip(0, 255).astype(np.uint8)), scene


def make_image_message(pixels, encoding, padding=0, big_endian=False, **fields):
    samples = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C")
    rows = np.pad(samples.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    defaults = {
        "height": len(pixels),
        "width": pixels.shape[1],
        "step": rows.shape[1],
        "encoding": encoding,
        "is_bigendian": int(big_endian),
        "data": rows.tobytes(),
    }
    return SimpleNamespace(**{**defaults, **fields})


def compute_psnr(first, second):
    return cv2.PSNR(*(np.ascontiguousarray(image, np.float32) for image in (first, second)))


def to_video_frames(images):
    """From RGB, at 30 frames a second."""
    from didh_ros.io.videos import VideoFrame

    return [VideoFrame(image[..., ::-1], Fraction(n, 30)) for n, image in enumerate(images)]
