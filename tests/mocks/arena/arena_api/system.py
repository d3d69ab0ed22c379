"""A mock for LUCID's arena_api, with its documented behaviour and errors.

MOCK_ARENA names a folder: the cable is out while `unplugged` exists there, and another program
has the camera while `busy` does.
"""

import ctypes
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

DIRECTORY = Path(os.environ["MOCK_ARENA"])
if (DIRECTORY / "no_library").exists():
    raise BaseException("ArenaC library not found")

TRANSFER_NS = 40_000_000
MOSAIC = np.arange(16 * 24, dtype=np.uint16).reshape(16, 24) * 10


def is_plugged_in():
    return not (DIRECTORY / "unplugged").exists()


class Unavailable:
    """A feature that the camera lists, but does not offer in its present mode."""

    is_readable = is_writable = False

    @property
    def value(self):
        raise Exception("the node is not available")

    @value.setter
    def value(self, _):
        raise Exception("the node is not available")


class Node:
    is_readable = True

    def __init__(self, nodes, value, valid=None, locked=lambda nodes: False):
        self._nodes, self._value, self._valid, self._locked = nodes, value, valid, locked

    @property
    def value(self):
        return self._value

    @value.setter
    def value(self, value):
        if type(value) is not type(self._value):
            raise TypeError(f"{type(self._value).__name__} expected")
        if self._locked(self._nodes):
            raise Exception("the node is not writable")
        if self._valid and not self._valid(value):
            raise ValueError(f"{value} is not a valid value")
        self._value = value


class Device:
    def __init__(self):
        self.alive, self.streaming, self.outstanding_buffers, self.count = True, False, 0, 0
        self.epoch = time.monotonic_ns()
        self.nodemap = nodes = {}
        # As another program might have left it. Like a PHX050S, it has no gamma or binning.
        initial_values = {
            "ReverseX": True,
            "ReverseY": False,
            "TriggerMode": "On",
            "OffsetX": 6,
            "OffsetY": 0,
        }
        initial_values |= {
            "Width": 26,
            "Height": 16,
            "ExposureAuto": "Continuous",
            "GainAuto": "Continuous",
        }
        initial_values |= {"AcquisitionFrameRateEnable": False, "TimestampLatchValue": 0}
        initial_values |= {"SensorWidth": 32, "SensorHeight": 16}
        nodes["LUTEnable"] = Unavailable()
        nodes.update({name: Node(nodes, value) for name, value in initial_values.items()})
        nodes["PixelFormat"] = Node(
            nodes, "Mono8", lambda name: "Mono" in name or name == "BayerRG8"
        )
        nodes["Gain"] = Node(nodes, 0.0, locked=lambda n: n["GainAuto"].value != "Off")
        nodes["ExposureTime"] = Node(
            nodes, 1.0, lambda us: us >= 20, lambda n: n["ExposureAuto"].value != "Off"
        )
        nodes["AcquisitionFrameRate"] = Node(
            nodes, 24.0, lambda hz: hz <= 24, lambda n: not n["AcquisitionFrameRateEnable"].value
        )
        if (DIRECTORY / "no_frame_rate").exists():
            nodes["AcquisitionFrameRate"] = Unavailable()
        nodes["TimestampLatch"] = SimpleNamespace(execute=self._latch)
        stream = {"StreamAutoNegotiatePacketSize": False, "StreamPacketResendEnable": False}
        stream["StreamBufferHandlingMode"] = "OldestFirst"
        self.tl_stream_nodemap = {name: Node(nodes, value) for name, value in stream.items()}

    def _latch(self):
        self.nodemap["TimestampLatchValue"].value = time.monotonic_ns() - self.epoch

    def is_connected(self):
        self.alive = self.alive and is_plugged_in()
        return self.alive

    def start_stream(self):
        self.streaming = True

    def stop_stream(self):
        if not self.is_connected():
            raise Exception("the device does not answer")
        self.streaming = False

    def get_buffer(self, timeout):
        if type(timeout) is not int:
            raise TypeError("int expected")
        exposed = time.monotonic_ns() - self.epoch
        time.sleep(TRANSFER_NS * 1e-9)
        if (
            not (self.is_connected() and self.streaming)
            or self.outstanding_buffers
            or self.nodemap["TriggerMode"].value == "On"
        ):
            raise TimeoutError
        self.outstanding_buffers, self.count = 1, self.count + 1
        rows, bits = self._encode(MOSAIC[:, ::-1] if self.nodemap["ReverseX"].value else MOSAIC)
        self.memory = np.pad(rows, ((0, 0), (0, 4)))
        return SimpleNamespace(
            width=24,
            height=16,
            padding_x=4,
            bits_per_pixel=bits,
            is_incomplete=self.count % 5 == 0,
            frame_id=self.count,
            timestamp_ns=exposed,
            pdata=self.memory.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8)),
        )

    def requeue_buffer(self, buffer):
        self.outstanding_buffers = 0
        self.memory.fill(0xEE)

    def _encode(self, mosaic):
        name = self.nodemap["PixelFormat"].value
        a, b = mosaic[:, ::2], mosaic[:, 1::2]
        if name.endswith("8"):
            return (mosaic >> 4).astype(np.uint8), 8
        if name.endswith(("12", "16")):
            return np.ascontiguousarray(mosaic << 4 * name.endswith("16")).view(np.uint8), 16
        first = [a & 255, a >> 8] if name.endswith("p") else [a >> 4, a & 15]
        triples = [first[0], first[1] | (b & 15) << 4, b >> 4]
        return np.dstack(triples).astype(np.uint8).reshape(16, -1), 12


class System:
    def __init__(self):
        self.devices = {}

    @property
    def device_infos(self):
        cameras = [("213400123", "PHX050S-P"), ("213400456", "TRI050S-QC")]
        return [{"serial": s, "model": model, "mac": s} for s, model in cameras if is_plugged_in()]

    def create_device(self, infos):
        if (DIRECTORY / "busy").exists():
            raise Exception("GC_ERR_ACCESS_DENIED")
        return [self.devices.setdefault(info["serial"], Device()) for info in infos]

    def destroy_device(self, device):
        self.devices = {
            serial: candidate
            for serial, candidate in self.devices.items()
            if candidate is not device
        }


system = System()
