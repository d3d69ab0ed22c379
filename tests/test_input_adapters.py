"""Python callers pass what they have, and get the same kind back."""

import multiprocessing
import pickle

import numpy as np
import pytest
from PIL import Image

from didh_ros import Dehazer, FrameError
from didh_ros.backends.buffer_pool import PinnedBufferPool
from tests.synthetic_images import compute_psnr, make_clear_image, make_hazy_image

ALPHA = np.tile(np.arange(320, dtype=np.uint8), (180, 1))


@pytest.fixture
def expected(dehazer):
    return dehazer(make_hazy_image()).image


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


def test_path_input_returns_rgb(dehazer, expected, tmp_path):
    Image.fromarray(make_hazy_image()).save(tmp_path / "fog é.png")
    for path in (tmp_path / "fog é.png", str(tmp_path / "fog é.png")):
        assert np.array_equal(dehazer(path).image, expected)
    with pytest.raises(FileNotFoundError):
        dehazer(tmp_path / "none.png")


@pytest.mark.parametrize(
    ("mode", "returned"),
    [("RGB", "RGB"), ("RGBA", "RGBA"), ("L", "L"), ("LA", "RGBA"), ("P", "RGB"), ("CMYK", "RGB")],
)
def test_pil_input_returns_pil_image(dehazer, mode, returned):
    source = Image.fromarray(make_hazy_image()).convert(mode)
    image = dehazer(source).image
    assert image.mode == returned
    assert compute_psnr(image.convert("RGB"), dehazer(np.asarray(source.convert("RGB"))).image) > 35


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels_first", [False, True])
def test_floats_with_alpha(dehazer, expected, dtype, channels_first):
    source = (np.dstack([make_hazy_image(), ALPHA]) / 255).astype(dtype)
    image = dehazer(np.moveaxis(source, 2, 0) if channels_first else source).image
    image = np.moveaxis(image, 0, 2) if channels_first else image
    assert (image.dtype, image.shape) == (dtype, source.shape)
    assert compute_psnr(image[..., :3].astype(float) * 255, expected) > 45
    assert len(np.unique(image[..., 0])) > 256
    np.testing.assert_allclose(image[..., 3], source[..., 3], atol=1e-6)


def test_dark_floats_keep_full_bit_depth(dehazer):
    assert dehazer(make_hazy_image() / 255 * 0.2).image.mean() < 0.25


def test_alpha_matches_output_size_and_dtype():
    source = np.dstack([make_hazy_image(), np.full_like(ALPHA, 51)]) * np.uint16(257)
    image = Dehazer(backend="cpu", output_width=160)(source).image
    assert (image.shape, image.dtype) == ((90, 160, 4), np.uint8)
    assert (image[..., 3] == 51).all()


def test_pytorch_tensors(dehazer, expected, torch):
    tensor = torch.from_numpy(make_hazy_image())
    assert torch.equal(dehazer(tensor).image, torch.from_numpy(expected))
    for dtype in (torch.float32, torch.bfloat16):
        image = dehazer((tensor.permute(2, 0, 1) / 255).to(dtype).requires_grad_()).image
        assert (image.dtype, image.shape) == (dtype, (3, 180, 320))
        assert compute_psnr(image.permute(1, 2, 0).float() * 255, expected) > 40


class DlpackArray:
    """An array of some other library."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return self

    def from_dlpack(self, array):
        return DlpackArray(np.from_dlpack(array))


@pytest.mark.skipif(not hasattr(np, "from_dlpack"), reason="needs numpy 1.23")
def test_any_dlpack_array(dehazer, expected):
    assert np.array_equal(dehazer(DlpackArray(make_hazy_image())).image.array, expected)


@pytest.mark.parametrize("width", [0, 100])
def test_batch_module_matches_single_calls(torch, width):
    dehazer = Dehazer(backend="cpu", strength=0.8, output_width=width)
    inputs = [
        make_hazy_image(400, 300),
        make_clear_image(0, 400, 300),
        make_hazy_image(400, 300) // 2,
    ]
    batch = (torch.from_numpy(np.array(inputs)).permute(0, 3, 1, 2) / 255).requires_grad_()
    module = dehazer.module().train()
    images = module(batch)
    for image, source in zip(images.detach().permute(0, 2, 3, 1), inputs, strict=True):
        assert compute_psnr(image * 255, dehazer(source).image) > 45
    images.square().mean().backward()
    assert batch.grad.isfinite().all()
    assert batch.grad.abs().sum() > 0
    assert not any(weight.requires_grad for weight in module.parameters())
    with pytest.raises(FrameError, match="N x 3 x H x W floats"):
        module(batch[0])


def test_a_pickled_dehazer_keeps_its_settings():
    dehazer = Dehazer(backend="cpu", max_gain=2, output_width=100)
    dehazer.strength = 0.5
    expected = dehazer(make_hazy_image(), 1.0).image
    assert np.array_equal(pickle.loads(pickle.dumps(dehazer))(make_hazy_image()).image, expected)


def _put_image(dehazer, queue):
    queue.put(dehazer(make_hazy_image()).image)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("width", "threads"), [(0, 0), (100, 0), (100, 1)])
def test_dehazer_runs_in_forked_process(width, threads):
    dehazer, processes = (
        Dehazer(backend="cpu", output_width=width, threads=threads),
        multiprocessing.get_context("fork"),
    )
    expected, queue = dehazer(make_hazy_image()).image, processes.Queue()
    worker = processes.Process(target=_put_image, args=(dehazer, queue), daemon=True)
    worker.start()
    try:
        assert compute_psnr(queue.get(timeout=30), expected) > 60
    finally:
        worker.kill()


def test_pooled_buffer_is_not_reused_while_referenced():
    allocations, rng = [], np.random.default_rng(0)
    buffer_pool = PinnedBufferPool(
        lambda: allocations.append(np.zeros((2, 3), np.uint8)) or allocations[-1]
    )
    kept = {}
    for number in range(200):
        buffer = buffer_pool.acquire_buffer()
        buffer[:] = number
        kept[number] = buffer_pool.release_to_caller(buffer)[1, ::2]
        kept = {key: view for key, view in kept.items() if rng.random() < 0.8}
        assert all((view == key).all() for key, view in kept.items())
    assert len(allocations) <= 4
    kept.clear()
    assert any(
        np.shares_memory(buffer_pool.release_to_caller(buffer_pool.acquire_buffer()), allocated)
        for allocated in allocations
    )
