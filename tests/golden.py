"""What the shipped models give for a short stream, whichever way it reaches them.

`python -m tests.golden` stores the pictures anew, after a change that is meant to alter them.
"""

import json
from pathlib import Path

import numpy as np

from didh_ros import Dehazer
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import read_image
from tests.synthetic_images import compute_psnr

DIRECTORY = Path(__file__).parent / "assets" / "golden"
ENCODINGS = {"rgb": "bgr8", "imx250mzr": "PolarizeMono8", "imx250myr": "BayerRGPolarized8"}
FRAME_COUNT = 3
FRAME_INTERVAL_NS = 33_000_000


def make_frame(camera, index):
    """A pan, with a step in exposure so that the smoothing over time shows."""
    wide = read_image(DIRECTORY / f"{camera}_input.png")[0]
    return np.rint(wide[:, 4 * index : 4 * index + 160] * (1 - 0.04 * index)).astype(np.uint8)


def run_python_api(camera, backend="cpu"):
    dehazer = Dehazer(camera, backend=backend, preset="fast")
    dehazer.prepare(*make_frame(camera, 0).shape[1::-1])
    for index in range(FRAME_COUNT):
        result = dehazer(make_frame(camera, index), index * FRAME_INTERVAL_NS * 1e-9, bgr=True)
    return result.image, result.haze


def assert_matches(camera, image, haze, min_db=55, haze_tolerance=1e-3):
    """Takes the last frame's outputs. Processors round differently, by at most a level."""
    stored = read_image(DIRECTORY / f"{camera}.png")[0]
    assert compute_psnr(image, stored) > min_db
    assert abs(haze - json.loads((DIRECTORY / "haze.json").read_text())[camera]) < haze_tolerance


if __name__ == "__main__":
    outputs = {camera: run_python_api(camera) for camera in ENCODINGS}
    for camera, (image, _) in outputs.items():
        write_image(DIRECTORY / f"{camera}.png", image)
    levels = {camera: haze for camera, (_, haze) in outputs.items()}
    (DIRECTORY / "haze.json").write_text(json.dumps(levels) + "\n")
