"""Builds an engine in a process of its own, so that a crash or its memory never reaches a node."""

from __future__ import annotations

import fcntl
import json
import subprocess
import sys
import tempfile
import weakref
from dataclasses import astuple
from pathlib import Path
from typing import IO, Any

from didh_ros.backends.tensorrt import engine_cache
from didh_ros.errors import BackendError
from didh_ros.imaging.sensors import SENSORS
from didh_ros.model.contract import APPLY_PART, ESTIMATE_PART, FrameFormat
from didh_ros.model.graph import build_frame_graph
from didh_ros.model.storage import Model, open_model

# By default a build may take all of the GPU's memory, which on a Jetson is the vehicle's RAM.
_WORKSPACE_BYTES = 512 << 20


class EngineBuild:
    """A subprocess that builds the engines for `frame_format` into the cache at `entry_path`."""

    def __init__(self, model: Model, frame_format: FrameFormat, entry_path: Path) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        fields = json.dumps(astuple(frame_format), default=int)  # A size may be a numpy integer.
        arguments = map(str, (entry_path, model.directory, model.sensor.name, fields))
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *arguments], stdout=self._log, stderr=self._log
        )
        self.stop = weakref.finalize(self, _stop_process, self._process, self._log)

    def is_finished(self, wait: bool) -> bool:
        """Return whether the build has ended. Raise BackendError if it failed."""
        status = self._process.wait() if wait else self._process.poll()
        if status:
            self._log.seek(0)
            cause = " ".join(self._log.read().splitlines()[-3:])
            raise BackendError(f"the engine build ended with status {status}: {cause}")
        return status is not None


def _stop_process(process: subprocess.Popen[bytes], log: IO[str]) -> None:
    process.kill()
    process.wait()
    log.close()


def compile_engine(graph: bytes, trt: Any, logger: Any) -> bytes:
    """Return the plan for an ONNX `graph`. `trt` is the module of TensorRT, or TensorRT for RTX."""
    builder = trt.Builder(logger)
    # The graph carries its own precisions. TensorRT 11 has no other way; 10 must be told.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config = builder.create_builder_config()
    if network is None or config is None:
        raise BackendError("TensorRT could not start a build")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT could not read the graph: {errors}")
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BackendError("TensorRT could not build the engine")
    return bytes(engine)


def _build_entry(entry_name: str, directory: str, camera: str, format_fields: str) -> None:
    import tensorrt as trt

    entry_path = Path(entry_name)
    entry_path.parent.mkdir(parents=True, exist_ok=True)
    # One build at a time: a second node waits, then finds the first one's entry.
    with (entry_path.parent / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if engine_cache.read_engine(entry_path) is None:
            model, logger = open_model(directory, SENSORS[camera]), trt.Logger(trt.Logger.WARNING)
            frame_format = FrameFormat(*json.loads(format_fields))
            graphs = (
                build_frame_graph(model, frame_format, part) for part in (ESTIMATE_PART, APPLY_PART)
            )
            engine_cache.write_plans(
                entry_path, [compile_engine(graph, trt, logger) for graph in graphs]
            )


if __name__ == "__main__":
    try:
        _build_entry(*sys.argv[1:])
    except (RuntimeError, OSError) as error:
        sys.exit(str(error))
