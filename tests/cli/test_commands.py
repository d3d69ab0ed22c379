import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from didh_ros.backends.tensorrt import engine_cache
from didh_ros.imaging.sensors import SENSORS
from didh_ros.io.images import read_rgb8
from didh_ros.model.storage import SHIPPED_MODELS, open_model
from didh_ros.ros import dds
from didh_ros.system.resources import DDS_PROFILE, SAMPLE_IMAGE


def test_demo_writes_comparison_image(python, tmp_path):
    output = python("-m", "didh_ros", "demo").stdout
    assert ("dehaze_node" if find_spec("rclpy") else "without ROS") in output
    both = read_rgb8(tmp_path / "didh_demo.jpg")
    before, after = both[200:600, 300:1200], both[200:600, 1580:2480]
    assert after.std() > 1.2 * before.std()


def test_doctor_reports_faults_with_fixes(didh, monkeypatch, empty_cache):
    for name in dds.PROFILE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    engine_cache.write_engine(engine_cache.get_cache_directory() / "good.engine", b"engine")
    (engine_cache.get_cache_directory() / "bad.engine").write_bytes(b"engine")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 30))
    output = didh("doctor")
    assert all(word in output for word in ("ROS", "GPU", "tensorrt", f"FILE={DDS_PROFILE}"))
    for name in SHIPPED_MODELS:
        provenance = open_model(name, *SENSORS.values()).provenance
        assert re.search(
            f"{name}: .*\n.*{provenance.licence}: {re.escape(provenance.terms)}", output
        )
    assert [
        path for path in re.findall(r"(?<![\w/])/[\w./-]+\w", output) if not Path(path).exists()
    ] == []
    assert re.search(r"bad.engine is damaged.*\nok .*good.engine", output)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    monkeypatch.setenv(dds.PROFILE_VARIABLES[0], "/nowhere.xml")
    output = didh("doctor", status=1)
    assert "--shm-size" in output
    assert "/nowhere.xml cannot be read" in output


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace, to see every connection")
@pytest.mark.parametrize(
    "command",
    [
        ["dehaze", SAMPLE_IMAGE, "out.png"],
        ["export", "out.onnx"],
        ["doctor"],
        ["demo"],
        ["bench", "--only", "quality"],
    ],
    ids=lambda command: command[0],
)
@pytest.mark.slow
def test_commands_make_no_remote_connections(tmp_path, monkeypatch, command):
    # OpenVINO disables telemetry in CI, which would hide its behaviour on a vehicle.
    for name in ("CI", "OPENVINO_TELEMETRY_OPTOUT", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    tracing = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        "trace=connect,sendto,sendmsg,execve",
    ]
    subprocess.run(
        [*tracing, sys.executable, "-m", "didh_ros", *command],
        cwd=tmp_path,
        timeout=300,
        check=True,
    )
    trace = (tmp_path / "trace").read_text()
    assert "execve" in trace
    assert "htons(53)" not in trace
    addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', trace))
    assert addresses <= ({"127.0.0.1"} if command == ["demo"] else set())
    assert not (tmp_path / "intel").exists()


def test_a_middleware_that_ignores_the_discovery_range_is_not_used(python, monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    program = (
        "import os; from didh_ros.ros.nodes.harness import configure_localhost_only\n"
        "configure_localhost_only(); print(os.environ['RMW_IMPLEMENTATION'])"
    )
    assert python("-c", program).stdout.strip() == "rmw_fastrtps_cpp"
