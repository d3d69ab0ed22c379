"""An open LUCID camera, configured to deliver an unmodified mosaic."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from didh_ros.imaging.arrays import Array, wrap_address
from didh_ros.imaging.mosaic import unpack_12_bit
from didh_ros.imaging.sensors import PERIOD

# Mirroring shifts the mosaic's phase, binning mixes its angles, and the formulas need linear light.
# Some camera models lack some of these features.
_RAW_MOSAIC_SETTINGS = {
    "ReverseX": False,
    "ReverseY": False,
    "BinningHorizontal": 1,
    "BinningVertical": 1,
    "DecimationHorizontal": 1,
    "DecimationVertical": 1,
    "GammaEnable": False,
    "LUTEnable": False,
    "BalanceWhiteEnable": False,
    "TriggerMode": "Off",
    "AcquisitionMode": "Continuous",
}
_STREAM_SETTINGS = {
    "StreamAutoNegotiatePacketSize": True,
    "StreamPacketResendEnable": True,
    "StreamBufferHandlingMode": "NewestOnly",
}
_BUFFER_TIMEOUT_MS = 250


class CameraUnavailableError(Exception):
    """The camera is disconnected or busy. The caller may retry."""


class IncompleteFrameError(Exception):
    """Packets of a frame were lost in transport."""


@dataclass(frozen=True)
class Exposure:
    """One frame and its metadata."""

    mosaic: Array
    """uint8, or uint16 at full scale."""
    camera_time_ns: int
    offset: tuple[int, int]
    """The (x, y) of its first pixel on the sensor."""
    sensor_size: tuple[int, int]


def load_system() -> Any:
    """Return the Arena SDK's `system`. Raise OSError if the SDK is not installed."""
    try:
        from arena_api.system import system
    except BaseException as error:  # The SDK raises BaseException if its library is missing.
        raise OSError(
            f"the Arena SDK cannot be loaded ({error}): install it, and its arena_api wheel, "
            "from https://thinklucid.com/downloads-hub/"
        ) from error
    return system


class Camera:
    """Opens the camera `values["serial"]`, applies the other `values`, and starts streaming.

    Raises:
        CameraUnavailableError: The camera is not found, or cannot be opened.
        ValueError: It rejects a setting, or `serial` is empty and there are several cameras.
    """

    def __init__(self, system: Any, values: Mapping[str, Any]) -> None:
        self._system = system
        info = _select_device(system.device_infos, values["serial"])
        self.serial: str = info["serial"]
        # Colour models end in Q, as PHX050S-Q and TRI050S-QC do, and mono ones in P.
        self.is_colour = info["model"].rpartition("-")[2].startswith("Q")
        try:
            [self._device] = system.create_device([info])
        except Exception as error:  # The SDK raises plain Exception.
            raise CameraUnavailableError(
                f"camera {self.serial} cannot be opened ({error}): close ArenaView or any other "
                "program that uses it, and check that it is on this machine's subnet"
            ) from error
        try:
            self._configure_device(values)
            self._device.start_stream()
        except BaseException:
            self.close()
            raise

    def read_exposure(self) -> Exposure | None:
        """Return the next frame, or None after a 250 ms timeout.

        Raises:
            CameraUnavailableError: The camera is disconnected.
            IncompleteFrameError: The frame has missing packets.
        """
        try:
            buffer = self._device.get_buffer(timeout=_BUFFER_TIMEOUT_MS)
        except TimeoutError:
            if not self._device.is_connected():
                raise CameraUnavailableError(
                    f"camera {self.serial} is disconnected: check its cable"
                ) from None
            return None
        try:
            if buffer.is_incomplete:
                raise IncompleteFrameError
            return Exposure(
                self._copy_buffer(buffer), buffer.timestamp_ns, self._offset, self._sensor_size
            )
        finally:
            self._device.requeue_buffer(buffer)

    def read_clock_ns(self) -> int:
        """Return the camera's current time in nanoseconds."""
        self._device.nodemap["TimestampLatch"].execute()
        return self._device.nodemap["TimestampLatchValue"].value

    def close(self) -> None:
        """Stop streaming, and release the device."""
        # Both calls fail after a disconnect, but the SDK caches a device until it is destroyed.
        with suppress(Exception):
            self._device.stop_stream()
        with suppress(Exception):
            self._system.destroy_device(self._device)

    def _configure_device(self, values: Mapping[str, Any]) -> None:
        nodes = self._device.nodemap
        for name, value in _STREAM_SETTINGS.items():
            self._device.tl_stream_nodemap[name].value = value
        for name, value in _RAW_MOSAIC_SETTINGS.items():
            with suppress(KeyError):
                if nodes[name].is_readable and nodes[name].value != value:
                    self._set_feature(name, value)
        for name in ("OffsetX", "OffsetY", "Width", "Height"):
            if excess := nodes[name].value % PERIOD:
                self._set_feature(name, nodes[name].value - excess)
        self._offset = nodes["OffsetX"].value, nodes["OffsetY"].value
        self._sensor_size = nodes["SensorWidth"].value, nodes["SensorHeight"].value
        self._format = values["pixel_format"]
        if self._format == "auto":
            self._format = "BayerRG8" if self.is_colour else "PolarizeMono8"
        self._set_feature("PixelFormat", self._format)
        self._set_feature("GainAuto", "Off")
        self._set_feature("Gain", values["gain_db"])
        # Rate and exposure bound each other, so the rate is disabled first and set last.
        self._set_feature("AcquisitionFrameRateEnable", False)
        self._set_feature("ExposureAuto", "Off" if values["exposure_us"] else "Continuous")
        if values["exposure_us"]:
            self._set_feature("ExposureTime", values["exposure_us"])
        if values["frame_rate"]:
            self._set_feature("AcquisitionFrameRateEnable", True)
            self._set_feature("AcquisitionFrameRate", values["frame_rate"])

    def _set_feature(self, name: str, value: Any) -> None:
        try:
            self._device.nodemap[name].value = value
        except Exception as error:  # The SDK raises plain Exception for an unavailable feature.
            raise ValueError(
                f"camera {self.serial} refuses {name} = {value} ({error}): choose another value, "
                "or load the camera's default user set in ArenaView"
            ) from error

    def _copy_buffer(self, buffer: Any) -> Array:
        row_bytes = buffer.width * buffer.bits_per_pixel // 8
        shape = (buffer.height, row_bytes + buffer.padding_x)
        address = ctypes.addressof(buffer.pdata.contents)
        rows = wrap_address(address, shape, np.uint8)[:, :row_bytes].copy()
        if buffer.bits_per_pixel == 8:
            return rows
        if buffer.bits_per_pixel == 12:
            return (
                unpack_12_bit(rows, "12packed" if self._format.endswith("Packed") else "12p") << 4
            )
        return rows.view("<u2") << 4 if self._format.endswith("12") else rows.view("<u2")


def _select_device(infos: list[dict[str, Any]], serial: str) -> dict[str, Any]:
    serials = ", ".join(info["serial"] for info in infos) or "none"
    matching = [info for info in infos if info["serial"] == serial or not serial]
    if len(matching) > 1:
        raise ValueError(f"there are several cameras ({serials}): set the serial parameter")
    if not matching:
        reason = f"camera {serial} was not found" if serial else "no camera was found"
        raise CameraUnavailableError(
            f"{reason} (seen: {serials}): check its power, cable and subnet"
        )
    return matching[0]
