"""Real FP16 engines from NVIDIA's builder, and the keys of the engine cache."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from didh_ros.backends.tensorrt import engine_cache
from didh_ros.backends.tensorrt.engine_builder import EngineBuild
from didh_ros.imaging.sensors import RGB, SENSORS
from didh_ros.model.contract import FrameFormat
from didh_ros.model.storage import GRAPH, REFINER_GRAPH, SHIPPED_MODELS, open_model

BUILDS = [
    ("rgb", FrameFormat(1920, 1080, preset="accurate")),
    ("rgb", FrameFormat(1280, 720, preset="balanced")),
    ("open", FrameFormat(np.int64(641), 361, 1, 2)),
    ("imx250mzr", FrameFormat(2448, 2048, 1, preset="accurate")),
    ("imx250myr", FrameFormat(612, 508, 1, 2, output_width=320, preset="accurate")),
]


def test_every_shipped_model_is_built():
    assert {name for name, _ in BUILDS} == set(SHIPPED_MODELS)


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs tensorrt-rtx")
@pytest.mark.parametrize(("name", "frame_format"), BUILDS, ids=str)
@pytest.mark.slow
def test_engines_build(name, frame_format, monkeypatch, empty_cache):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "mocks" / "rtx"), ":")
    model = open_model(name, *SENSORS.values())
    path = engine_cache.get_entry_path(model, frame_format, "rtx", "no GPU")
    assert EngineBuild(model, frame_format, path).is_finished(wait=True)
    estimate_plan, apply_plan = engine_cache.read_plans(path)
    assert len(estimate_plan) > 500_000
    assert len(apply_plan) > 250_000 * (frame_format.preset == "accurate")


def test_cache_key_changes_with_everything_that_an_engine_depends_on():
    model, frame_format = open_model(None, RGB), FrameFormat(64, 48)
    models = [
        replace(model, digests=model.digests | {name: "0"}) for name in (GRAPH, REFINER_GRAPH)
    ]
    models.append(replace(model, network=model.network | {"highlight_slope": 0.9}))
    formats = [replace(frame_format, preset=preset) for preset in ("balanced", "accurate")]
    formats.append(replace(frame_format, output_width=32))
    arguments = [
        (model, frame_format, "10.3", "Orin"),
        (model, frame_format, "11.0", "Orin"),
        (model, frame_format, "10.3", "Thor"),
        *((other, frame_format, "10.3", "Orin") for other in models),
        *((model, other, "10.3", "Orin") for other in formats),
    ]
    assert len({engine_cache.get_entry_path(*values) for values in arguments}) == len(arguments)
