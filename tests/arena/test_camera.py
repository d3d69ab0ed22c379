"""On a mock for the Arena SDK, which cannot be installed from any package index."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from didh_ros import settings
from didh_ros.io.arena.camera import Camera, CameraUnavailableError
from didh_ros.io.arena.clock import ClockMap

MOCK = Path(__file__).parents[1] / "mocks" / "arena" / "arena_api" / "system.py"


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_ARENA", str(tmp_path))
    return runpy.run_path(str(MOCK))


def open_camera(sdk, **changes):
    values = {setting.name: setting.default for setting in settings.ARENA_NODE}
    return Camera(sdk["system"], {**values, "serial": "213400123", **changes})


@pytest.mark.parametrize("bits", ["8", "12", "12p", "12Packed", "16"])
def test_pixel_formats_decode_to_full_scale(sdk, bits):
    mosaic = open_camera(sdk, pixel_format=f"PolarizeMono{bits}").read_exposure().mosaic
    assert np.array_equal(mosaic, sdk["MOSAIC"] >> 4 if bits == "8" else sdk["MOSAIC"] << 4)


def test_settings_are_applied_and_preserve_mosaic(sdk):
    camera = open_camera(sdk, serial="213400456", exposure_us=500.0, gain_db=3.0, frame_rate=10.0)
    [device] = sdk["system"].devices.values()
    expected = {
        "ExposureTime": 500,
        "Gain": 3,
        "AcquisitionFrameRate": 10,
        "PixelFormat": "BayerRG8",
    }
    expected |= {"ReverseX": False, "OffsetX": 4, "Width": 24}
    assert {name: device.nodemap[name].value for name in expected} == expected
    assert device.tl_stream_nodemap["StreamBufferHandlingMode"].value == "NewestOnly"
    assert camera.is_colour


@pytest.mark.parametrize(
    ("changes", "error_type", "cause"),
    [
        ({"serial": ""}, ValueError, "several cameras"),
        ({"serial": "1"}, CameraUnavailableError, "seen: 213400123, 213400456"),
        ({"frame_rate": 90.0}, ValueError, "refuses AcquisitionFrameRate"),
    ],
)
def test_failed_open_releases_device(sdk, changes, error_type, cause):
    with pytest.raises(error_type, match=cause):
        open_camera(sdk, **changes)
    assert not sdk["system"].devices


def test_clock_map_tracks_drift():
    now = [10**18]

    def read_camera_ns():
        return (now[0] - 10**18) * 10_001 // 10_000

    clock = ClockMap(read_camera_ns, lambda: now[0])
    for _ in range(600):
        now[0] += 10**9
        assert (
            abs(clock.to_host_time(read_camera_ns() - 40_000_000) - (now[0] - 40_000_000)) < 500_000
        )
