"""The CPU back end against the graph that the GPU back ends run, whole and stage by stage."""

from functools import cache

import numpy as np
import onnx
import pytest

from didh_ros import Dehazer
from didh_ros.backends.cpu.backend import CpuBackend
from didh_ros.backends.cpu.downsampling import downsample_image, downsample_mosaic
from didh_ros.backends.cpu.restore import Restorer
from didh_ros.backends.cpu.runtime import Request, core
from didh_ros.imaging.intensity import compute_intensity
from didh_ros.imaging.sensors import RGB, SENSORS
from didh_ros.model.graph import build_batch_graph
from didh_ros.model.heads import get_heads
from didh_ros.model.storage import open_model
from tests.backends.frames import (
    CAMERAS,
    INITIAL_STATE,
    get_frame_path,
    make_controls,
    make_frames,
    run_backend,
    run_pytorch,
)
from tests.synthetic_images import compute_psnr, make_clear_image, make_hazy_image

pytest.importorskip("torch", reason="the graph is defined in PyTorch")
import torch

from didh_ros.networks.stage_export import export_all_stages
from didh_ros.networks.stages import downsampling, limits, restore
from didh_ros.networks.stages.intensity import ColourIntensity, MonoIntensity

every_camera = pytest.mark.parametrize("camera", CAMERAS)
every_preset = pytest.mark.parametrize("preset", ["fast", "balanced", "accurate"])


@cache
def get_cpu_backend(camera, preset):
    return CpuBackend(open_model(None, SENSORS[camera]), preset, threads=0)


def to_light(frame):
    return torch.from_numpy(frame / np.float32(np.iinfo(frame.dtype).max)).permute(2, 0, 1)[None]


@every_camera
def test_half_precision_is_within_45_db_of_the_cpu(camera):
    path, state = get_frame_path(camera, "float16"), INITIAL_STATE
    for index, frame in enumerate(make_frames(camera)):
        controls = make_controls(camera, frame, bgr=index % 2, carry=0.5 * (index == 4))
        image, (_, haze, next_state, transmission) = run_pytorch(path, frame, controls, state)
        expected, estimate = run_backend(get_cpu_backend(camera, "fast"), frame, controls, state)
        assert compute_psnr(image, expected) > 45
        assert haze.item() == pytest.approx(estimate.haze, abs=0.01)
        np.testing.assert_allclose(transmission, estimate.transmission, atol=0.05)
        np.testing.assert_allclose(next_state, estimate.next_state, atol=0.1, equal_nan=False)
        state = estimate.next_state


@pytest.mark.parametrize(
    ("camera", "frame_index", "width", "preset"),
    [
        *((camera, 0, width, "fast") for camera in CAMERAS for width in (250, 150, 41, 350)),
        *((camera, 0, 0, "accurate") for camera in CAMERAS),
        ("rgb", 3, 0, "accurate"),
        ("rgb", 5, 0, "accurate"),
        ("rgb", 0, 1400, "accurate"),
        *((camera, 0, 0, "balanced") for camera in CAMERAS),
        ("rgb", 3, 1400, "balanced"),
        ("rgb", 5, 0, "balanced"),
    ],
)
def test_resized_and_refined_images_agree(camera, frame_index, width, preset):
    frame = make_frames(camera)[frame_index]
    inputs = frame, make_controls(camera, frame, bgr=True), INITIAL_STATE, width
    expected = run_backend(get_cpu_backend(camera, preset), *inputs)[0]
    assert expected.shape[1] == (width or frame.shape[1])
    image = run_pytorch(get_frame_path(camera, "float16"), *inputs, preset)[0]
    assert compute_psnr(image, expected) > 45


@pytest.mark.parametrize(
    ("camera", "bits", "width", "preset"),
    [
        ("rgb", 8, 0, "fast"),
        ("rgb", 16, 200, "accurate"),
        ("rgb", 8, 700, "accurate"),
        ("rgb", 8, 0, "balanced"),
        ("rgb", 16, 700, "balanced"),
        ("imx250mzr", 8, 100, "balanced"),
        ("imx250mzr", 16, 0, "accurate"),
        ("imx250mzr", 8, 100, "fast"),
        ("imx250myr", 8, 0, "accurate"),
        ("imx250myr", 8, 200, "fast"),
        ("imx250myr", 16, 50, "fast"),
    ],
)
def test_exported_graph_matches_the_cpu(camera, bits, width, preset, didh, tmp_path):
    frame = make_frames(camera)[0 if bits == 8 else 4]
    options = ["--size", "{1}x{0}".format(*frame.shape), "--bits", bits, "--output-width", width]
    didh("export", "graph.onnx", "--camera", camera, "--preset", preset, *options)
    onnx.checker.check_model(tmp_path / "graph.onnx")
    graph = core.read_model(tmp_path / "graph.onnx")
    assert not graph.is_dynamic()
    controls, request = make_controls(camera, frame, black=2), Request(graph, 0)
    request.run(frame[..., None].view(np.uint8), controls, INITIAL_STATE)
    expected = run_backend(get_cpu_backend(camera, preset), frame, controls, output_width=width)[0]
    assert compute_psnr(request.outputs[0], expected) > 45


@every_preset
@pytest.mark.parametrize(("width", "height"), [(320, 240), (704, 240)])
def test_batch_graph_matches_stills(preset, width, height):
    options = {"preset": preset, "strength": 1.0, "max_gain": 10.0}
    graph = core.read_model(
        build_batch_graph(open_model(None, RGB), width, height, **options).SerializeToString()
    )
    graph.reshape([2, 3, height, width])
    hazy, clear = make_hazy_image(width, height), make_clear_image(width=width, height=height)
    batch = torch.cat([to_light(hazy), to_light(clear)]).numpy()
    (request := Request(graph, 0)).run(batch)
    expected = Dehazer(backend="cpu", preset=preset)(hazy).image
    assert compute_psnr(request.outputs[0][0].transpose(1, 2, 0) * 255, expected) > 45
    assert np.array_equal(request.outputs[0][1], batch[1])


def test_shipped_stages_match_the_code():
    for path, graph in export_all_stages().items():
        shipped = onnx.load(path)
        if shipped.producer_version != graph.producer_version:
            pytest.skip("another PyTorch release exports an equivalent but different graph")
        is_current = shipped.graph == graph.graph
        assert is_current, "run python -m didh_ros.networks.stage_export"


@every_camera
def test_downsampling_matches_the_graph(camera):
    sensor = SENSORS[camera]
    for frame in make_frames(camera):
        actual = (downsample_mosaic if sensor.is_mosaic else downsample_image)(frame)
        expected = downsampling.downsample_frame(to_light(frame), get_heads(sensor)["maps"]).numpy()
        np.testing.assert_allclose(actual / np.iinfo(frame.dtype).max, expected, atol=1 / 255)


@pytest.mark.parametrize("camera", CAMERAS[1:])
@pytest.mark.parametrize("is_coarse", [False, True])
def test_intensity_matches_the_graph(camera, is_coarse):
    is_colour, mosaic = SENSORS[camera].has_colour_filters, make_frames(camera)[0]
    stage = ColourIntensity() if is_colour else MonoIntensity()
    expected = stage(to_light(mosaic), is_coarse)[0].permute(1, 2, 0).numpy() * 255
    actual = compute_intensity(mosaic, is_colour, size=expected.shape[1::-1])
    np.testing.assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize("srgb", [False, True])
@pytest.mark.parametrize("size", [(97, 61), (1280, 720), (301, 1085)])
def test_exact_and_padded_kernels_match_the_graph(size, srgb):
    torch.manual_seed(0)
    maps = torch.nn.functional.interpolate(torch.rand(1, 6, 6, 6), (64, 64), mode="bicubic")
    gain, offset, frame = 1 + maps[:, :3], -0.3 * maps[:, 3:], make_hazy_image(*size)
    light = restore.apply_maps(to_light(frame), gain, offset)
    light = limits.limit_highlights(light, to_light(frame), 0.45).clamp(0, 1)
    expected = (restore.encode_srgb(light) if srgb else light)[0].permute(1, 2, 0).numpy() * 255
    ceiling = ((0.45, 0.55 * 255),)
    arguments = (torch.cat([gain, offset * 255]).numpy(), ceiling, srgb)
    exact = Restorer(threads=1).apply_maps(frame, *arguments)
    assert compute_psnr(exact, expected) > 53
    restorer = Restorer(threads=1)
    restorer.apply_maps(frame[:8, :8].copy(), *arguments)
    assert np.array_equal(restorer.apply_maps(frame, *arguments), exact)
