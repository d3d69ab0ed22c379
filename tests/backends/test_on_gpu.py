"""What only a real GPU can show: `pytest -m gpu`."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from didh_ros import Dehazer
from didh_ros.backends import selection
from didh_ros.bench.speed import get_resident_bytes
from didh_ros.imaging.sensors import SENSORS
from didh_ros.model.contract import FrameFormat
from didh_ros.model.storage import open_model
from tests import golden
from tests.backends.frames import (
    CAMERAS,
    INITIAL_STATE,
    get_frame_path,
    make_controls,
    make_frames,
    run_backend,
    run_pytorch,
)
from tests.synthetic_images import compute_psnr, make_hazy_image

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["tensorrt", "torch"])
def backend(request):
    if reason := selection.get_unavailable_reason(request.param):
        pytest.skip(reason)
    return request.param


def test_buffers_stream_and_graph():
    driver = pytest.importorskip("cuda.bindings.driver", reason="needs cuda-bindings")
    from didh_ros.backends.tensorrt.cuda import CudaBuffers, call_driver, get_gpu_name

    assert " sm" in get_gpu_name()
    spec = ((1080, 1920, 3), "uint8")
    with ExitStack() as cleanup:
        buffers = CudaBuffers({"in": spec, "out": spec}, "out", cleanup)
        copy_arguments = (buffers.device["out"], buffers.device["in"], buffers.host["in"].nbytes)
        graph = buffers.capture_graph(
            ["in"],
            lambda stream: call_driver(driver.cuMemcpyDtoDAsync, *copy_arguments, stream),
            [],
        )
        frames, outputs = np.random.default_rng(0).integers(0, 256, (6, *spec[0]), np.uint8), []
        for frame in frames:
            buffers.host["in"][:] = frame
            buffers.launch_graph(graph)
            outputs.append(buffers.download_pooled_output())
    assert np.array_equal(outputs, frames)


@pytest.mark.parametrize("camera", CAMERAS)
def test_it_gives_the_cpus_golden_picture(backend, camera):
    image, haze = golden.run_python_api(camera, backend)
    golden.assert_matches(camera, image, haze, min_db=45, haze_tolerance=0.01)


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("preset", ["fast", "balanced", "accurate"])
def test_gpu_agrees_with_full_precision_on_the_cpu(backend, camera, preset):
    pytest.importorskip("torch", reason="the reference needs PyTorch")
    model, reference = open_model(None, SENSORS[camera]), get_frame_path(camera, "float32")
    with closing(selection.open_backend(backend, model, preset, threads=0)) as gpu:
        frames = make_frames(camera)
        for frame, width in [*((frame, 0) for frame in frames), (frames[0], 700), (frames[0], 100)]:
            gpu.prepare_format(FrameFormat.from_frame(frame, width, preset))
            arguments = (frame, make_controls(camera, frame), INITIAL_STATE, width)
            image, estimate = run_backend(gpu, *arguments)
            expected, outputs = run_pytorch(reference, *arguments, preset)
            assert gpu.name == backend
            assert compute_psnr(image, expected) > 45
            assert estimate.haze == pytest.approx(outputs[1].item(), abs=0.01)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_array_on_the_gpu_stays_there(library):
    torch, library = pytest.importorskip("torch"), pytest.importorskip(library)
    frame = make_hazy_image(640, 360)
    with Dehazer(backend="torch", output_width=320) as gpu:
        expected = gpu(frame).image
        tensor = torch.from_numpy(frame).cuda()
        rgba = torch.cat([tensor, torch.full_like(tensor[..., :1], 255)], 2)
        for frame_tensor, white in ((tensor, 255), (rgba, 255), (tensor.permute(2, 0, 1) / 255, 1)):
            image = gpu(library.from_dlpack(frame_tensor)).image
            assert type(image) is type(library.from_dlpack(frame_tensor))
            image = torch.from_dlpack(image)
            assert (image.is_cuda, image.dtype) == (True, frame_tensor.dtype)
            colours = image.permute(1, 2, 0) if white == 1 else image[..., :3]
            assert compute_psnr(colours.cpu().numpy() / white * 255, expected) > 48


def test_the_module_runs_there():
    torch = pytest.importorskip("torch")
    module = Dehazer(backend="torch").module()
    batch = torch.from_numpy(make_hazy_image()).permute(2, 0, 1)[None] / 255
    assert (module(batch) - module.cuda()(batch.cuda()).cpu()).abs().max() < 0.01


def test_memory_does_not_grow(backend):
    frame = make_hazy_image(1280, 720)
    with Dehazer(backend=backend) as gpu:
        gpu.prepare(1280, 720)
        sizes = [gpu(frame, index / 30) and get_resident_bytes() for index in range(2000)]
    assert sizes[-1] - sizes[200] < 10e6
