from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from didh_ros import FrameError
from didh_ros.imaging.frames import Frame
from didh_ros.imaging.sensors import SENSORS
from didh_ros.io.messages.decoding import LAYOUTS, decode_image, decode_mosaic
from didh_ros.io.messages.encoding import build_compressed_fields, build_image_fields
from tests.synthetic_images import compute_psnr, make_hazy_image, make_image_message

ENCODING_ALIASES = {"16uc1": "mono16", "8uc3": "bgr8", "8uc4": "bgra8", "16uc3": "bgr16"} | {
    f"bayer{order[:2]}{bits}": f"bayer_{order}{bits}"
    for order in ("rggb", "bggr", "gbrg", "grbg")
    for bits in (8, 16)
}


def to_yuv(rgb):
    """Convert to limited-range BT.601, which cv_bridge assumes."""
    matrix = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
    return np.rint(rgb / 255 @ np.transpose(matrix) + [16, 128, 128]).astype(np.uint8)


def encode_pixels(rgb, encoding):
    """Convert `rgb` to `encoding` by its definition, independently of OpenCV."""
    encoding = ENCODING_ALIASES.get(encoding, encoding)
    if encoding.endswith("16"):
        rgb = rgb.astype(np.uint16) * 256 + 3
    name = encoding.rstrip("816")
    y, u, v = np.moveaxis(to_yuv(rgb), 2, 0)
    if name in ("rgb", "bgr", "rgba", "bgra"):
        return np.dstack([rgb, rgb[..., 0] // 2])[..., ["rgba".index(letter) for letter in name]]
    if name in ("mono", "8uc"):
        return rgb[..., 1]
    if name.startswith("bayer"):
        pattern = np.array(["rgb".index(letter) for letter in name[-4:]]).reshape(2, 2)
        channel_indices = np.tile(pattern, np.array(rgb.shape[:2]) // 2)
        return np.take_along_axis(rgb, channel_indices[..., None], 2)[..., 0]
    if encoding == "nv24":
        return np.vstack([y, np.dstack([u, v]).reshape(-1, y.shape[1])])
    if encoding.startswith("nv"):
        order = (u, v) if encoding == "nv12" else (v, u)
        return np.vstack([y, np.dstack([part[::2, ::2] for part in order]).reshape(-1, y.shape[1])])
    chroma = np.dstack([u[:, ::2], v[:, ::2]]).reshape(y.shape)
    return np.dstack([y, chroma] if "yuy" in encoding else [chroma, y])


@pytest.mark.parametrize("encoding", LAYOUTS)
def test_every_encoding_with_any_padding_and_byte_order(encoding):
    rng = np.random.default_rng(list(encoding.encode()))
    for _ in range(6):
        width, height = (2 * rng.integers(12, 40, 2)).tolist()
        rgb = cv2.resize(rng.integers(30, 220, (2, 2, 3), np.uint8), (width, height))
        layout = {"padding": int(rng.integers(0, 8)), "big_endian": bool(rng.integers(2))}
        message = make_image_message(
            encode_pixels(rgb, encoding), encoding, height=height, **layout
        )
        if encoding == "nv24":  # A chroma row, including padding, is twice as long.
            luma, chroma = np.split(encode_pixels(rgb, encoding), [height])
            planes = enumerate((luma, chroma.reshape(height, -1)), 1)
            padded = (np.pad(plane, ((0, 0), (0, n * layout["padding"]))) for n, plane in planes)
            message.data = b"".join(plane.tobytes() for plane in padded)
        frame = decode_image(message)
        pixels = frame.pixels / (256 if frame.pixels.itemsize == 2 else 1)
        if pixels.ndim == 2:
            assert compute_psnr(pixels, rgb[..., 1]) > 60
        else:
            assert frame.bgr == (encoding != "rgb8")
            assert compute_psnr(pixels[..., ::-1] if frame.bgr else pixels, rgb) > 30


@pytest.mark.parametrize("encoding", ["rgb8", "nv12"])
def test_padding_rows_are_ignored(encoding):
    padded = np.pad(make_hazy_image(64, 40), ((0, 8), (0, 0), (0, 0)))
    messages = (
        make_image_message(encode_pixels(image, encoding), encoding, height=40)
        for image in (padded, padded[:40])
    )
    assert np.array_equal(*(decode_image(message).pixels for message in messages))


def test_bayer_compressed_as_mono_is_not_debayered():
    message = make_compressed_message(
        make_hazy_image()[..., 1], ".png", "bayer_rggb8; png compressed mono8"
    )
    assert np.array_equal(decode_image(message).pixels, make_hazy_image()[..., 1])


def test_nv12_step_may_include_chroma():
    encoded = encode_pixels(make_hazy_image(64, 32), "nv12")
    frames = [
        decode_image(make_image_message(encoded, "nv12", height=32, step=s)) for s in (64, 96)
    ]
    assert np.array_equal(frames[0].pixels, frames[1].pixels)


def make_compressed_message(pixels, suffix, format_text):
    return SimpleNamespace(format=format_text, data=cv2.imencode(suffix, pixels)[1].tobytes())


@pytest.mark.parametrize(
    ("stored", "suffix", "format_text"),
    [
        (make_hazy_image()[..., ::-1], ".jpg", "jpeg"),
        (make_hazy_image()[..., ::-1], ".jpg", ""),
        (make_hazy_image()[..., ::-1], ".jpg", "rgb8; jpeg compressed bgr8"),
        (make_hazy_image(), ".png", "rgb8; png compressed rgb8"),
        (make_hazy_image(), ".tiff", "rgb8; tiff compressed "),
        (encode_pixels(make_hazy_image(), "rgba8"), ".tiff", "rgba8; tiff compressed "),
        (make_hazy_image()[..., ::-1], ".tiff", "bgr8; tiff compressed "),
        (encode_pixels(make_hazy_image(), "bgra8"), ".png", "bgra8; png compressed bgra8"),
        (encode_pixels(make_hazy_image(), "bayer_grbg8"), ".png", "bayer_grbg8; png compressed "),
    ],
)
def test_compressed_images_are_decoded(stored, suffix, format_text):
    frame = decode_image(make_compressed_message(stored, suffix, format_text))
    assert compute_psnr(frame.pixels[..., ::-1], make_hazy_image()) > 30


def test_encoded_messages_round_trip():
    for published in (
        Frame(make_hazy_image(), bgr=False),
        Frame(make_hazy_image()),
        Frame(make_hazy_image()[..., 0]),
    ):
        fields = build_image_fields(published)
        frame = decode_image(SimpleNamespace(**fields))
        assert np.array_equal(frame.pixels, published.pixels)
        fields = build_compressed_fields(published, 95)
        pixels = decode_image(SimpleNamespace(**fields)).pixels
        assert compute_psnr(pixels if published.bgr else pixels[..., ::-1], published.pixels) > 35


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": b"short"}, "data has 5 bytes"),
        ({"height": 4}, "data has 192 bytes"),
        ({"step": 8}, "step is 8"),
        ({"step": 0}, "step is 0"),
        ({"width": 0}, "empty"),
        ({"width": 2**31, "height": 2**31}, "64 megapixels"),
        ({"encoding": ""}, "'' is not supported"),
        ({"encoding": "xyz"}, "'xyz' is not supported"),
        ({"encoding": "32FC1"}, "depth image"),
        ({"encoding": "PolarizeMono8"}, "polar_node"),
        ({"encoding": "yuyv", "width": 7}, "even size"),
    ],
)
def test_invalid_images_are_rejected(fields, cause):
    with pytest.raises(FrameError, match=cause):
        decode_image(make_image_message(make_hazy_image(8, 8), **{"encoding": "rgb8", **fields}))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_truncated_data_is_rejected(suffix):
    complete = make_compressed_message(make_hazy_image(), suffix, suffix[1:])
    for length in (0, 1, 20, *np.random.default_rng(0).integers(1, len(complete.data) - 30, 20)):
        with pytest.raises(FrameError, match=r"complete|truncated"):
            decode_image(SimpleNamespace(format=complete.format, data=complete.data[:length]))


def test_random_headers_decode_or_raise_frame_error():
    rng = np.random.default_rng(0)
    names = [*LAYOUTS, "PolarizeMono12p", "PolarizeMono12Packed", "PolarizeMono12", ""]
    decoded = 0
    for _ in range(4000):
        width, height, step = rng.integers(0, [7, 7, 40]).tolist()
        data = bytes(int(step * height * rng.choice([1, 1, 1.5, 0.9])))
        message = SimpleNamespace(
            width=width,
            height=height,
            step=step,
            encoding=str(rng.choice(names)),
            is_bigendian=0,
            data=data,
        )
        for decode in (decode_image, lambda m: decode_mosaic(m, None)):
            try:
                assert decode(message).pixels.shape[:2] == (height, width)
                decoded += 1
            except FrameError:
                pass
    assert decoded > 500


class TestMosaics:
    @pytest.mark.parametrize(
        ("encoding", "camera", "bits"),
        [
            ("mono8", "imx250mzr", None),
            ("mono16", "imx250mzr", None),
            ("PolarizeMono8", "imx250mzr", None),
            ("PolarizeMono12", "imx250mzr", 12),
            ("Polarized16", "imx250mzr", None),
            ("bayer_rggb8", "imx250myr", None),
            ("bayer_rggb16", "imx250myr", None),
            ("BayerRGPolarized8", "imx250myr", None),
        ],
    )
    def test_encoding_determines_sensor(self, encoding, camera, bits):
        mosaic = make_hazy_image(8, 8)[..., 0].astype(
            np.uint8 if encoding.endswith("8") else np.uint16
        )
        frame = decode_mosaic(make_image_message(mosaic, encoding, padding=3), None)
        assert (frame.sensor.name, frame.bits) == (camera, bits)
        assert np.array_equal(frame.pixels, mosaic)

    def test_explicit_sensor_overrides_encoding(self):
        for encoding in ("mono8", ""):
            message = make_image_message(make_hazy_image(8, 8)[..., 0], encoding)
            assert decode_mosaic(message, SENSORS["imx250myr"]).sensor.name == "imx250myr"

    def test_debayered_and_jpeg_mosaics_are_rejected(self):
        with pytest.raises(FrameError, match="already debayered"):
            decode_mosaic(make_image_message(make_hazy_image(8, 8), "bgr8"), None)
        with pytest.raises(FrameError, match="JPEG destroys"):
            decode_mosaic(
                make_compressed_message(
                    make_hazy_image()[..., 0], ".jpg", "mono8; jpeg compressed"
                ),
                None,
            )
