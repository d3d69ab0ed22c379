"""Frame size, bit depth, colour tags, fields and audio codecs of video files."""

import av
import numpy as np
import pytest

from didh_ros.io.video_writer import write_video
from didh_ros.io.videos import Video
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401
from tests.cli.videos import concatenate_files, decode_frames, encode_video
from tests.synthetic_images import compute_psnr, make_hazy_image, to_video_frames

LUMA_WEIGHTS_BY_MATRIX = {
    1: (0.2126, 0.7152, 0.0722),
    5: (0.299, 0.587, 0.114),
    9: (0.2627, 0.678, 0.0593),
}
COLOUR = np.array([200, 40, 90])


def convert_to_yuv(rgb, matrix):
    weights = LUMA_WEIGHTS_BY_MATRIX[matrix]
    luma = rgb @ weights
    chroma = (rgb[[2, 0]] - luma) / (2 - 2 * np.array(weights)[[2, 0]])
    return np.rint([16 + luma * 219 / 255, *(128 + chroma * 224 / 255)])


@pytest.mark.parametrize(
    ("width", "height", "tag", "matrix", "options"),
    [
        (1280, 720, 2, 1, ["--output-width", 64]),
        (64, 48, 2, 5, []),
        (64, 48, 9, 9, []),
        (64, 48, 1, 1, []),
    ],
    ids=["untagged HD", "untagged SD", "BT.2020", "BT.709"],
)
@pytest.mark.usefixtures("identity_pipeline")
def test_output_matrix_matches_its_tag(didh, tmp_path, width, height, tag, matrix, options):
    yuv = convert_to_yuv(COLOUR, matrix)
    planes = np.tile(yuv.astype(np.uint8)[:, None, None], (1, height, width))
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    source = encode_video(tmp_path / "in.mp4", 1, frame, pixel_format="yuv444p", colorspace=tag)
    assert np.abs(next(iter(Video(source))).pixels[..., ::-1] - COLOUR).max() <= 2
    didh("dehaze", source, "out.mp4", *options)
    [output] = decode_frames(tmp_path / "out.mp4")
    assert output.colorspace == matrix
    assert [bytes(plane)[0] for plane in output.planes] == pytest.approx(yuv, abs=1)


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
@pytest.mark.usefixtures("identity_pipeline")
def test_hdr_video_is_rejected_and_others_are_dehazed(didh, tmp_path, transfer, name):
    (tmp_path / "in").mkdir()
    encode_video(tmp_path / "in/a.mp4", 2, pixel_format="yuv420p10le", color_trc=transfer)
    encode_video(tmp_path / "in/b.mp4", 2)
    assert f"in/a.mp4: HDR video ({name})" in didh("dehaze", "in", "out", status=1)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.mp4"]


@pytest.mark.parametrize(("bits", "divisor"), [(12, 1), (12, 5), (10, 5)])
def test_declared_grey_depth_sets_white_level(didh, tmp_path, bits, divisor):
    grey, pixel_format = make_hazy_image(96, 64)[..., 1] // divisor, f"gray{bits}le"
    samples = np.rint(grey * ((2**bits - 1) / 255)).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(samples, pixel_format)
    encode_video(tmp_path / "in.mkv", 2, frame, encoder="ffv1", pixel_format=pixel_format)
    assert f"{bits}-bit precision" in didh("dehaze", "in.mkv", "out.mp4", "--strength", 0)
    assert compute_psnr(next(iter(Video(tmp_path / "out.mp4"))).pixels[..., 1], grey) > 33


@pytest.mark.usefixtures("identity_pipeline")
def test_interlaced_video_is_deinterlaced(didh, tmp_path):
    with av.open(tmp_path / "in.mts", "w", format="mpegts") as container:
        stream = container.add_stream("libx264", 25, {"flags": "+ildct+ilme", "crf": "5"})
        stream.codec_context.width, stream.codec_context.height = 96, 64
        for index in range(6):
            fields = np.full((64, 96), 60, np.uint8)
            for parity in (0, 1):  # A bar that moves 6 pixels per field.
                fields[1 - parity :: 2, 12 * index + 6 * parity :][:, :12] = 200
            container.mux(stream.encode(av.VideoFrame.from_ndarray(fields, "gray")))
        container.mux(stream.encode(None))

    def measure_combing(frame):
        return np.abs(np.diff(frame.to_ndarray(format="gray").astype(int), axis=0)).mean()

    assert "6 frames are deinterlaced" in didh("dehaze", "in.mts", "out.mp4")
    frames = decode_frames(tmp_path / "out.mp4")
    assert np.diff([frame.time for frame in frames]) == pytest.approx([0.04] * 5)
    assert measure_combing(frames[3]) < measure_combing(decode_frames(tmp_path / "in.mts")[3]) / 10


@pytest.mark.usefixtures("identity_pipeline")
def test_size_change_scales_frames_to_the_largest_size(didh, tmp_path):
    segments = [
        encode_video(
            tmp_path / f"{index}.ts",
            5,
            av.VideoFrame.from_ndarray(make_hazy_image(width, width // 2), "rgb24"),
        )
        for index, width in enumerate((64, 128, 96))
    ]
    source = concatenate_files(tmp_path / "in.ts", *segments)
    assert "10 frames of another size" in didh("dehaze", source, "out.mp4")
    sizes = [(frame.width, frame.height) for frame in decode_frames(tmp_path / "out.mp4")]
    assert sizes == [(128, 64)] * 15


def test_frame_with_another_aspect_ratio_is_letterboxed(tmp_path):
    images = [np.full((32, width, 3), 200, np.uint8) for width in (64, 32)]
    write_video(tmp_path / "out.mp4", to_video_frames(images))
    row = list(Video(tmp_path / "out.mp4"))[1].pixels[16, :, 0]
    assert row[[4, 12, 20, 44, 52, 60]] == pytest.approx([0, 0, 200, 200, 0, 0], abs=4)


@pytest.mark.parametrize(
    ("name", "container_format", "codec", "suffix"),
    [
        ("in.mp4", "mov", "pcm_alaw", ".mp4"),
        ("in.mov", "mov", "pcm_mulaw", ".3gp"),
        ("in.mkv", "matroska", "aac", ".webm"),
    ],
)
@pytest.mark.usefixtures("identity_pipeline")
def test_unsupported_audio_is_transcoded(didh, tmp_path, name, container_format, codec, suffix):
    encode_video(tmp_path / name, audio_codec=codec, container_format=container_format)
    assert f"transcoded from mono {codec}" in didh("dehaze", name, f"out{suffix}")
    assert len(decode_frames(tmp_path / f"out{suffix}")) == 25
    audio = decode_frames(tmp_path / f"out{suffix}", "audio")
    assert sum(frame.samples / frame.sample_rate for frame in audio) == pytest.approx(1, abs=0.1)
    assert np.abs(audio[len(audio) // 2].to_ndarray()).max() > 0.3


@pytest.mark.usefixtures("identity_pipeline")
def test_damaged_audio_is_reported_and_video_is_kept(didh, tmp_path):
    source = encode_video(tmp_path / "in.mp4", audio_codec="aac")
    with av.open(source) as container:
        packet = list(container.demux(audio=0))[8]
        start, size = packet.pos, packet.size
    content = bytearray(source.read_bytes())
    content[start : start + size] = b"\x21" * size
    source.write_bytes(content)
    assert "stream 1 has packets that cannot" in didh("dehaze", source, "out.webm", status=1)
    assert len(decode_frames(tmp_path / "out.webm")) == 25
    assert decode_frames(tmp_path / "out.webm", "audio")[-1].time > 0.9
