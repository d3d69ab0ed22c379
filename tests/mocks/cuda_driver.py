"""A mock for the CUDA driver, in host memory. It keeps the rules that are easy to break.

Work runs only when its stream is synchronised, captured work only when its graph is launched, and
a thread must have a context. Its constants are the real bindings'.
"""

import ctypes
import functools
import threading

from cuda.bindings import driver


def api(function):
    assert hasattr(driver, function.__name__)

    @functools.wraps(function)
    def call(self, *arguments):
        if function.__name__ in self.failing:
            return (driver.CUresult.CUDA_ERROR_LAUNCH_FAILED, None)
        needs_context = not function.__name__.startswith(("cuInit", "cuDevice", "cuCtx"))
        if needs_context and not getattr(self.thread, "context", None):
            return (driver.CUresult.CUDA_ERROR_INVALID_CONTEXT, None)
        result = function(self, *arguments)
        return (driver.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

    return call


class MockDriver:
    current = None

    def __init__(self):
        MockDriver.current = self
        self.thread = threading.local()
        self.resources, self.handle_count, self.capture, self.failing = {}, 0, None, set()

    def __getattr__(self, name):
        assert name.startswith("CU"), f"{name} is not faked"
        return getattr(driver, name)

    def enqueue(self, stream, context):
        (self.resources[stream] if self.capture is None else self.capture).append(context)

    def _register_resource(self, resource, handle=None):
        self.handle_count += 1
        self.resources[handle or self.handle_count] = resource
        return handle or self.handle_count

    def _allocate(self, size):
        memory = ctypes.create_string_buffer(size)
        return self._register_resource(memory, ctypes.addressof(memory))

    @api
    def cuInit(self, flags):
        assert flags == 0

    @api
    def cuDeviceGet(self, ordinal):
        return ordinal

    @api
    def cuDeviceGetName(self, length, device):
        return b"Mock/GPU".ljust(length, b"\0")

    @api
    def cuDeviceGetAttribute(self, attribute, device):
        return 8

    @api
    def cuDevicePrimaryCtxRetain(self, device):
        self.resources.setdefault("context", []).append(device)
        return "context"

    @api
    def cuDevicePrimaryCtxRelease(self, device):
        self.resources["context"].remove(device)
        if not self.resources["context"]:
            del self.resources["context"]
            assert not self.resources, "the context went before what was made in it"

    @api
    def cuCtxSetCurrent(self, context):
        self.thread.context = context

    @api
    def cuStreamCreate(self, flags):
        return self._register_resource([])

    @api
    def cuMemHostRegister(self, address, size, flags):
        assert address % 4096 == 0, "two pinned buffers may not share a page"
        self._register_resource(range(size), address)

    @api
    def cuMemAlloc(self, size):
        return self._allocate(size)

    @api
    def cuMemcpyHtoDAsync(self, destination, source, size, stream):
        assert len(self.resources[destination]) == len(self.resources[source]) == size
        self.enqueue(stream, lambda: ctypes.memmove(destination, source, size))

    @api
    def cuStreamSynchronize(self, stream):
        assert self.capture is None
        while self.resources[stream]:
            self.resources[stream].pop(0)()

    @api
    def cuStreamBeginCapture(self, stream, mode):
        self.capture = []

    @api
    def cuStreamEndCapture(self, stream):
        captured, self.capture = self.capture, None
        return self._register_resource(captured)

    @api
    def cuGraphInstantiate(self, graph, flags):
        return self._register_resource(self.resources[graph])

    @api
    def cuGraphLaunch(self, graph, stream):
        self.resources[stream] += self.resources[graph]

    @api
    def cuMemFree(self, handle):
        del self.resources[handle]

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync
    cuMemHostUnregister = cuStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = cuMemFree
