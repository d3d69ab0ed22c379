"""Measures the benefit of polarization: the same simulated fog at each airlight DoLP."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from didh_ros.core.config import DehazeConfig
from didh_ros.evaluation.clip_evaluation import evaluate_clip
from didh_ros.evaluation.sources import Clip, ClipFrame
from didh_ros.imaging import tone
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import PERIOD, get_default_mosaic_sensor
from training.data import depth, polar_simulator, scenes
from training.data.augmentation import View
from training.data.datasets import Scene, find_scenes
from training.recipe import Source

DOLPS = (0.0, 0.02, 0.04, 0.06, 0.1, 0.15, 0.25, 0.4)
_SIDE = 192  # In periods of the mosaic.
_SENSOR = get_default_mosaic_sensor(has_colour_filters=True)


def run_dolp_sweep(directory: Path, model: str) -> list[dict[str, Any]]:
    """Return one row for each of `DOLPS`, with every method's PSNR outside the sky.

    `directory` contains clear `images/` and their `classes/`; ValueError is raised if a class map
    is missing. An empty `model` selects the shipped colour polarization model.
    """
    clear_scenes = find_scenes(directory, Source(use="fog"))
    if not all(scene.classes for scene in clear_scenes):
        raise ValueError(f"{directory} needs an image in classes/ for each one in images/")
    config = DehazeConfig(_SENSOR.name, model, red_gain=1, blue_gain=1)
    rows = []
    for dolp in DOLPS:
        scores = evaluate_clip(
            Clip(f"DoLP {dolp}", partial(_generate_frames, clear_scenes, dolp)), config
        ).quality
        rows.append({"airlight_dolp": dolp} | {row["method"]: row["psnr"] for row in scores})
    return rows


def _generate_frames(clear_scenes: list[Scene], dolp: float) -> Iterator[ClipFrame]:
    for index, scene in enumerate(clear_scenes):
        rng = np.random.default_rng(index)
        view = View(_SIDE, None, rng)
        clear, classes = (
            view(scenes.load_images(scene)[1]),
            view(np.asarray(scenes.load_classes(scene))),
        )
        distance = polar_simulator.augment_depth(
            view(scenes.get_relative_depth(scene, rng)), classes, rng
        )
        light = polar_simulator.simulate_light(
            clear, distance, classes, rng, True, airlight_dolp=dolp
        )
        # White-balanced, and exposed so that the airlight does not saturate.
        gains = np.float32(0.7) / light.a_inf.mean((0, 1))
        light = replace(
            light, intensity=light.intensity * gains, s1=light.s1 * gains, s2=light.s2 * gains
        )
        sites = polar_simulator.simulate_exposure(light, rng).reshape(PERIOD, PERIOD, _SIDE, _SIDE)
        mosaic = sites.transpose(2, 0, 3, 1).reshape(PERIOD * _SIDE, -1)
        reference = tone.encode_srgb((light.radiance * gains).clip(0, 1))
        yield ClipFrame(
            scene.image.name,
            Frame(np.rint(mosaic * 255).astype(np.uint8), _SENSOR),
            reference=np.rint(reference * 255).astype(np.uint8),
            scored=classes != depth.SKY_CLASS,
        )
