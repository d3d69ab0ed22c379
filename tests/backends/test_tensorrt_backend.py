"""The `tensorrt` back end on mocks. `test_on_gpu.py` runs it on real hardware."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from didh_ros import BackendError, Dehazer
from didh_ros.backends import selection
from didh_ros.backends.tensorrt import engine_cache
from didh_ros.ros.nodes.harness import wait_until
from tests.synthetic_images import compute_psnr, make_hazy_image

pytest.importorskip("cuda.bindings", reason="the mock takes its constants from cuda-bindings")
MOCKS = Path(__file__).parents[1] / "mocks" / "gpu"
FRAME = make_hazy_image(96, 64)


@pytest.fixture
def gpu(monkeypatch, tmp_path, empty_cache):
    from didh_ros.backends.tensorrt import cuda
    from tests.mocks.cuda_driver import MockDriver

    monkeypatch.syspath_prepend(MOCKS)
    monkeypatch.setenv("PYTHONPATH", str(MOCKS), ":")
    monkeypatch.setenv("MOCK_TRT", str(tmp_path))
    monkeypatch.setattr(selection, "get_gpu_unavailable_reason", lambda: "")
    monkeypatch.setattr(cuda, "driver", MockDriver())
    bound = ("tensorrt", "didh_ros.backends.tensorrt.engine", "didh_ros.backends.tensorrt.backend")
    for name in bound:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield cuda.driver
    for name in bound:
        sys.modules.pop(name, None)


def count_builds(directory):
    """Return the number of plans that were started. A cache entry has two."""
    return len((directory / "builds").read_text().split())


def serve_until_on_gpu(dehazer, frame):
    wait_until(lambda: dehazer(frame) and dehazer.backend == "tensorrt", "the engine")


def test_the_cpu_is_the_fallback_during_each_build(gpu, tmp_path, dehazer):
    accurate = Dehazer(backend="cpu", preset="accurate")
    with Dehazer() as gpu_dehazer:
        for frame in (FRAME, make_hazy_image(71, 53)[..., 0]):
            (tmp_path / "hold").touch()
            assert compute_psnr(gpu_dehazer(frame).image, dehazer(frame).image) > 90
            assert (gpu_dehazer.backend, gpu_dehazer.preset) == ("cpu", "fast")
            assert "building" in gpu_dehazer.warning
            (tmp_path / "hold").unlink()
            serve_until_on_gpu(gpu_dehazer, frame)
            assert gpu_dehazer.warning == ""
            handle_count = gpu.handle_count
            with ThreadPoolExecutor(1) as another_thread:
                image = another_thread.submit(gpu_dehazer, frame[::-1]).result().image
            assert compute_psnr(image, accurate(frame[::-1]).image) > 45
            assert gpu.handle_count == handle_count
    assert not gpu.resources


def test_a_built_engine_serves_the_first_frame(gpu, didh, tmp_path):
    didh("build", "--size", "96x64")
    with Dehazer(backend="tensorrt") as gpu_dehazer:
        gpu_dehazer(FRAME)
        assert gpu_dehazer.backend == "tensorrt"
    assert count_builds(tmp_path) == 2
    [entry] = engine_cache.get_cache_directory().glob("*.engine")
    assert all(part in entry.name for part in ("rgb", "96x64", "10.3.0", "Mock_GPU_sm88"))


@pytest.mark.parametrize("damage", ["cut short", "stale"])
def test_a_bad_cache_entry_is_rebuilt(gpu, didh, tmp_path, damage):
    didh("build", "--size", "96x64")
    [entry] = engine_cache.get_cache_directory().glob("*.engine")
    if damage == "stale":
        engine_cache.write_engine(entry, b"from another TensorRT")
    else:
        entry.write_bytes(entry.read_bytes()[:-100])
    with Dehazer(backend="tensorrt") as gpu_dehazer:
        serve_until_on_gpu(gpu_dehazer, FRAME)
    assert count_builds(tmp_path) == 4
    assert not gpu.resources


def test_two_nodes_share_one_build(gpu, tmp_path):
    with Dehazer() as first, Dehazer() as second:
        first(FRAME), second(FRAME)
        serve_until_on_gpu(first, FRAME)
        serve_until_on_gpu(second, FRAME)
    assert count_builds(tmp_path) == 2


def test_a_failed_build_is_an_error_only_by_name(gpu, tmp_path, dehazer):
    (tmp_path / "refuse").touch()
    with Dehazer(backend="tensorrt") as named:
        with pytest.raises(BackendError, match="could not build"):
            named.prepare(96, 64)
        with pytest.raises(BackendError, match="could not build"):
            named(FRAME)
    with Dehazer() as automatic:
        automatic.prepare(96, 64)
        assert compute_psnr(automatic(FRAME).image, dehazer(FRAME).image) > 90
        assert "could not build" in automatic.warning
    assert count_builds(tmp_path) == 2


def test_it_recovers_from_a_failed_launch(gpu):
    with Dehazer(backend="tensorrt") as gpu_dehazer:
        gpu_dehazer.prepare(96, 64)
        gpu.failing.add("cuGraphLaunch")
        with pytest.raises(
            BackendError, match="cuGraphLaunch failed with CUDA_ERROR_LAUNCH_FAILED"
        ):
            gpu_dehazer(FRAME)
        gpu.failing.clear()
        gpu_dehazer(FRAME)
        assert gpu_dehazer.backend == "tensorrt"


def test_closing_stops_a_build(gpu, tmp_path):
    (tmp_path / "hold").touch()
    with Dehazer() as gpu_dehazer:
        gpu_dehazer(FRAME)
        process = gpu_dehazer._processor._backend._build._process
    assert process.poll() is not None


@pytest.mark.parametrize("name", ["tensorrt", "torch"])
def test_without_a_gpu(monkeypatch, caplog, name):
    monkeypatch.setattr(
        selection, "get_gpu_unavailable_reason", lambda: "there is no NVIDIA driver"
    )
    with pytest.raises(BackendError, match=f"{name} cannot run: there is no NVIDIA driver"):
        Dehazer(backend=name)
    with caplog.at_level("INFO", "didh_ros"):
        assert Dehazer().backend == "cpu"
    assert "tensorrt and torch cannot run" in caplog.text
