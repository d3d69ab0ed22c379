"""A mock for TensorRT. Its engine is the graph itself, which it runs in OpenVINO.

Like the real one, it reports failure by returning None or False. MOCK_TRT names a folder: a build
adds a line to `builds` there, waits while `hold` exists, and fails if `refuse` does.
"""

import ctypes
import enum
import os
import time
from pathlib import Path

import numpy as np

__version__ = "10.3.0"
MAGIC = b"engine:"


class Logger:
    WARNING = 2

    def __init__(self, severity):
        pass


class NetworkDefinitionCreationFlag(enum.IntEnum):
    STRONGLY_TYPED = 1


class OnnxParser:
    def __init__(self, network, logger):
        self.network = network

    def parse(self, graph):
        self.network.append(graph)
        return True


class MemoryPoolType(enum.Enum):
    WORKSPACE = 0


class ProfilingVerbosity(enum.Enum):
    DETAILED = 2


class Config:
    workspace = float("inf")

    def set_memory_pool_limit(self, pool, size):
        self.workspace = size


class Builder:
    def __init__(self, logger):
        pass

    def create_network(self, flags):
        assert flags == 2
        return []

    def create_builder_config(self):
        return Config()

    def build_serialized_network(self, network, config):
        assert config.workspace <= 2**30, "a build may not take a vehicle's RAM"
        directory = Path(os.environ["MOCK_TRT"])
        with (directory / "builds").open("a") as builds:
            builds.write("build\n")
        while (directory / "hold").exists():
            time.sleep(0.02)
        return None if (directory / "refuse").exists() else memoryview(MAGIC + network[0])


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        return Engine(plan[len(MAGIC) :]) if plan.startswith(MAGIC) else None


class Engine:
    def __init__(self, graph):
        from didh_ros.backends.cpu.runtime import core

        self.compiled = core.compile_model(
            core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
        self.ports = {p.any_name: p for p in (*self.compiled.inputs, *self.compiled.outputs)}

    def get_tensor_shape(self, name):
        return list(self.ports[name].shape)

    def create_execution_context(self):
        return Context(self)


class Context:
    def __init__(self, engine):
        self.engine, self.arrays = engine, {}

    def set_tensor_address(self, name, address):
        port = self.engine.ports[name]
        dtype = port.element_type.to_dtype()
        memory = (ctypes.c_byte * (int(np.prod(port.shape)) * dtype.itemsize)).from_address(address)
        self.arrays[name] = np.frombuffer(memory, dtype).reshape(port.shape)
        return True

    def execute_async_v3(self, stream):
        from tests.mocks.cuda_driver import MockDriver

        MockDriver.current.enqueue(stream, self._run)
        return True

    def _run(self):
        compiled = self.engine.compiled
        results = compiled([self.arrays[port.any_name] for port in compiled.inputs])
        for port in compiled.outputs:
            self.arrays[port.any_name][:] = results[port]
