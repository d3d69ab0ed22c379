"""Times methods side by side, uint8 in to uint8 out."""

from __future__ import annotations

import mmap
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from didh_ros.backends import selection
from didh_ros.core.config import DehazeConfig
from didh_ros.evaluation import baselines, polar_baselines
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import RGB
from didh_ros.io.images import to_uint8
from didh_ros.io.messages.decoding import LAYOUTS
from didh_ros.model.contract import FrameFormat
from didh_ros.pipeline import Pipeline

_ROUNDS = 8
STREAM_RATE = 30.0
_ENCODINGS = (
    *(f"{name}{bits}" for bits in (8, 16) for name in ("rgb", "bgr", "rgba", "mono", "bayer_rggb")),
    *("yuv422", "nv12"),
)


@dataclass
class TimedMethod:
    """A function of a frame, and the times measured for it."""

    call: Callable[[Frame], object]
    stages: Callable[[], Mapping[str, float]] = dict
    seconds: list[float] = field(default_factory=list)
    stage_seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    cpu_seconds: float = 0.0
    memory: int = 0


def get_resident_bytes(process: int | str = "self") -> int:
    """Return the resident set size of the process with the id `process`."""
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * mmap.PAGESIZE


def compute_percentiles_ms(seconds: Sequence[float]) -> dict[str, float]:
    """Return the 50th, 95th and 99th percentiles of `seconds`, in milliseconds."""
    return {f"p{rank}_ms": float(np.percentile(seconds, rank)) * 1e3 for rank in (50, 95, 99)}


def measure_speed(
    frames: Sequence[Frame],
    config: DehazeConfig,
    seconds: float,
    baseline_names: Collection[str] = baselines.BASELINE_NAMES,
) -> list[dict[str, Any]]:
    """Time each usable back end and the baselines in `baseline_names`, for `seconds` each."""
    with ExitStack() as stack:
        methods = {}
        factories = _create_method_factories(frames[0], config, baseline_names, stack)
        for name, create_method in factories.items():
            before = get_resident_bytes()
            methods[name] = method = create_method()
            for frame in (frames[0], frames[-1]):
                method.call(frame)
            method.memory = get_resident_bytes() - before
        run_rounds(list(methods.values()), frames, seconds)
    height, width = frames[0].pixels.shape[:2]
    return [
        {
            "method": name,
            "size": f"{width}x{height}",
            "rate_hz": len(method.seconds) / sum(method.seconds),
            **compute_percentiles_ms(method.seconds),
            "cpu_cores": method.cpu_seconds / sum(method.seconds),
            "cpu_ms": method.cpu_seconds / len(method.seconds) * 1e3,
            "added_memory_mb": max(method.memory, 0) / 1e6,
            "stages_ms": {s: float(np.median(t)) * 1e3 for s, t in method.stage_seconds.items()},
        }
        for name, method in methods.items()
    ]


def measure_encodings(
    reference_frame: Frame, config: DehazeConfig, seconds: float
) -> list[dict[str, Any]]:
    """Time decoding and dehazing in each encoding, on the bytes of `reference_frame`, repeated."""
    height, width = (side // 2 * 2 for side in reference_frame.pixels.shape[:2])

    def create_method(encoding: str, pipeline: Pipeline) -> TimedMethod:
        step = width * LAYOUTS[encoding].channels * LAYOUTS[encoding].sample_bytes
        data = np.resize(
            reference_frame.pixels, step * height * (3 if encoding.startswith("nv") else 2) // 2
        )
        fields = {"width": width, "height": height, "step": step, "encoding": encoding}
        message = SimpleNamespace(**fields, is_bigendian=0, data=to_uint8(data))
        return TimedMethod(lambda _: pipeline.dehaze_frame(pipeline.decode_message(message), None))

    with closing(Pipeline(replace(config, camera=RGB.name, backend="cpu"))) as pipeline:
        methods = {encoding: create_method(encoding, pipeline) for encoding in _ENCODINGS}
        run_rounds(list(methods.values()), [reference_frame], seconds)
    medians = {name: float(np.median(method.seconds)) * 1e3 for name, method in methods.items()}
    return [
        {
            "encoding": name,
            "size": f"{width}x{height}",
            "p50_ms": ms,
            "over_rgb8": ms / medians["rgb8"],
        }
        for name, ms in medians.items()
    ]


def run_rounds(methods: Sequence[TimedMethod], frames: Sequence[Frame], seconds: float) -> None:
    """Time each method for `seconds`, interleaved so that drift in CPU speed affects all alike."""
    for _ in range(_ROUNDS):
        for method in methods:
            _run_round(method, frames, seconds / _ROUNDS)


def _run_round(method: TimedMethod, frames: Sequence[Frame], seconds: float) -> None:
    method.call(frames[0])  # Untimed: this method's threads wake, and the previous one's idle.
    deadline, cpu_start = time.perf_counter() + seconds, time.process_time()
    while True:
        start = time.perf_counter()
        method.call(frames[len(method.seconds) % len(frames)])
        method.seconds.append(time.perf_counter() - start)
        for stage, duration in method.stages().items():
            method.stage_seconds[stage].append(duration)
        if start + method.seconds[-1] > deadline:
            break
    method.cpu_seconds += time.process_time() - cpu_start


def _create_method_factories(
    reference_frame: Frame, config: DehazeConfig, baseline_names: Collection[str], stack: ExitStack
) -> dict[str, Callable[[], TimedMethod]]:
    def create_didh_method(backend: str) -> TimedMethod:
        pipeline = Pipeline(replace(config, camera=reference_frame.sensor.name, backend=backend))
        stack.callback(pipeline.close)
        pipeline.processor.prepare(
            *astuple(FrameFormat.from_frame(np.atleast_3d(reference_frame.pixels)))[:4]
        )
        stamps = count(0, 1 / STREAM_RATE)
        return TimedMethod(
            lambda f: pipeline.dehaze_frame(f, next(stamps)), lambda: pipeline.processor.stages
        )

    def create_baseline_method(baseline: Callable[[Any], object]) -> TimedMethod:
        return TimedMethod(lambda frame: baseline(to_uint8(frame.pixels)))

    usable = [
        name for name in selection.BACKEND_PRIORITY if not selection.get_unavailable_reason(name)
    ]
    backends = usable if config.backend == "auto" else [config.backend]
    factories: dict[str, Callable[[], TimedMethod]] = {
        f"didh {b}": partial(create_didh_method, b) for b in backends
    }
    if reference_frame.sensor.is_mosaic:
        factories["didh demosaic"] = partial(TimedMethod, polar_baselines.compute_didh_planes)
        if baselines.POLANALYSER in baseline_names and find_spec("polanalyser"):
            factories[baselines.POLANALYSER] = partial(
                TimedMethod, polar_baselines.compute_polanalyser_planes
            )
        return factories
    baseline_functions: dict[str, Callable[[Any], object]] = {
        name: method
        for name, method in baselines.CLASSICAL_METHODS.items()
        if name in baseline_names
    }
    has_aod_net = baselines.AOD_NET in baseline_names
    if has_aod_net and "cpu" in usable:
        from didh_ros.evaluation.aod_net import run_aod_net

        baseline_functions[baselines.AOD_NET] = run_aod_net
    if has_aod_net and "torch" in backends and reference_frame.pixels.ndim == 3:
        from didh_ros.evaluation import gpu_baselines

        baseline_functions |= {
            "AOD-Net torch": gpu_baselines.run_aod_net,
            "GPU copies alone": gpu_baselines.copy_frame,
        }
    return factories | {
        name: partial(create_baseline_method, function)
        for name, function in baseline_functions.items()
    }
