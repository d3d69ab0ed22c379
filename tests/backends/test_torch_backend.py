"""The `torch` back end's own logic, with a plain call in place of the CUDA graph."""

import numpy as np
import pytest

from didh_ros import BackendError, Dehazer
from didh_ros.backends import selection
from tests.backends.frames import make_frames
from tests.synthetic_images import compute_psnr, make_clear_image, make_hazy_image

torch = pytest.importorskip("torch", reason="needs PyTorch")


class MockCall:
    def __init__(self, function, examples, frame_owner=None):
        self.function, self.frame_owner = function, frame_owner or self
        self.layout = [(array.shape, array.dtype) for array in examples]
        self.fails, self.run_count, self.upload_count = False, 0, 0

    def upload_frame(self, frame):
        self.frame, self.upload_count = np.array(np.asarray(frame)), self.upload_count + 1

    def run_graph(self, *small_inputs, keep_on_gpu=False):
        arrays = [self.frame_owner.frame, *small_inputs]
        assert [(array.shape, array.dtype) for array in arrays] == self.layout
        if self.fails:
            raise RuntimeError("CUDA error: launch failure")
        self.run_count += 1
        large, *small = self.function(*map(torch.tensor, arrays))
        return [large if keep_on_gpu else large.numpy(), *(tensor.numpy() for tensor in small)]


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Each captured call: an estimate's, then its apply's."""
    captured = []

    def capture_call(*arguments):
        captured.append(MockCall(*arguments))
        return captured[-1]

    monkeypatch.setattr(selection, "get_gpu_unavailable_reason", lambda: "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.Module, "cuda", lambda module: module)
    monkeypatch.setattr("didh_ros.backends.torch.backend.CapturedCall", capture_call)
    return captured


def test_each_format_is_captured_once_and_each_frame_uploaded_once(calls):
    gpu, cpu = Dehazer(backend="torch"), Dehazer(backend="cpu", preset="accurate")
    gpu.prepare(320, 180)
    deep_grey = make_hazy_image()[..., 1] * np.uint16(257)
    for index, frame in enumerate([make_hazy_image(), make_hazy_image() // 10 * 9, deep_grey]):
        assert compute_psnr(gpu(frame, index / 30).image, cpu(frame, index / 30).image) > 45
    assert (gpu.backend, gpu.preset) == ("torch", "accurate")
    assert [call.upload_count for call in calls] == [2, 0, 1, 0]


def test_resized_clear_frames_skip_inference(calls):
    dehazer = Dehazer(backend="torch", preset="fast", output_width=160)
    images = [dehazer(make_clear_image(), index / 30).image for index in range(3)]
    assert [call.run_count for call in calls] == [1, 3]
    assert np.array_equal(images[0], images[2])


@pytest.mark.parametrize("camera", ["rgb", "imx250myr"])
def test_a_gpu_tensor_is_never_converted_to_an_array(calls, camera, monkeypatch):
    dehazer = Dehazer(camera, backend="cpu", preset="fast", output_width=200)
    frame = make_frames(camera)[0]
    expected, tensor = dehazer(frame).image, torch.from_numpy(frame)
    inputs = [tensor, tensor / 255, torch.from_numpy(frame * np.uint16(257))]
    if camera == "rgb":
        inputs.append(torch.cat([tensor, tensor[..., :1]], 2))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    for index, frame_tensor in enumerate(inputs):
        image = dehazer(frame_tensor, 2.0 * index).image
        assert image.shape[2] == (4 if index == 3 else 3)
        assert compute_psnr(image[..., :3] * (255 if index == 1 else 1), expected) > 45
    assert calls


def test_a_failure_is_followed_by_a_new_capture(calls):
    dehazer = Dehazer(backend="torch", preset="fast")
    expected = dehazer(make_hazy_image()).image
    calls[0].fails = True
    with pytest.raises(BackendError, match="launch failure"):
        dehazer(make_hazy_image())
    assert np.array_equal(dehazer(make_hazy_image()).image, expected)
