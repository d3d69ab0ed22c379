from fractions import Fraction

import av
import numpy as np
import pytest

from didh_ros.io.image_writer import write_image
from didh_ros.io.video_writer import write_video
from didh_ros.io.videos import Video
from tests.bags.recordings import record_bag
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401
from tests.synthetic_images import compute_psnr, make_hazy_image, to_video_frames

IMAGE = make_hazy_image(160, 96)
MILLISECONDS = [0, 33, 66, 100, 400, 700, 733, 1500]
TAGS = {"creation_time": "2024-05-06T07:08:09.000000Z", "location": "+47.3769+008.5417/"}


def record_video(path, times=MILLISECONDS, rotation=0, audio_codec="aac", **options):
    """Write a video with a variable frame rate, a rotation, audio, and time and location tags."""
    with av.open(path, "w", format=options.pop("format", None), options=options) as container:
        container.metadata.update(TAGS)
        stream = container.add_stream(
            "libx264", 30, {"crf": "8", "g": "5"}, time_base=Fraction(1, 1000)
        )
        stored, codec = np.rot90(IMAGE, -rotation // 90), stream.codec_context
        codec.height, codec.width = stored.shape[:2]
        codec.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(rotation)
        audio = container.add_stream(audio_codec, 48000, layout="mono")
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        tone = av.AudioFrame.from_ndarray(
            np.sin(np.arange(48000, dtype="f4") / 9)[None] / 2, "fltp", "mono"
        )
        tone.sample_rate, tone.pts = 48000, 0
        for packets in (audio.encode(tone), audio.encode(None), stream.encode(None)):
            container.mux(packets)
    return path


def read_audio(path):
    with av.open(path) as container:
        return np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])


@pytest.mark.parametrize(
    ("suffix", "rotation"), [(".MP4", 0), (".mp4", -90), (".mkv", 90), (".mov", 180)]
)
def test_video_timing_audio_and_metadata_are_preserved(didh, tmp_path, dehazer, suffix, rotation):
    source = record_video(tmp_path / "drive é.mp4", rotation=rotation)
    output = tmp_path / f"out{suffix}"
    assert "not kept" not in didh("dehaze", source, output)
    video = Video(output)
    frames = list(video)
    start = frames[0].time
    assert [round((frame.time - start) * 1000) for frame in frames] == MILLISECONDS
    assert compute_psnr(frames[-1].pixels[..., ::-1], dehazer(IMAGE).image) > 29
    assert video.first_frame.rotation % 360 == rotation % 360
    assert (video.stream.codec_context.name, video.stream.sample_aspect_ratio) == ("h264", 2)
    tags = {name.lower(): text for name, text in video.container.metadata.items()}
    assert TAGS.items() <= tags.items()
    np.testing.assert_allclose(
        read_audio(output)[:, -20_000:], read_audio(source)[:, -20_000:], atol=1e-4
    )


@pytest.mark.parametrize(
    "suffix", [".avi", ".webm", ".ts", ".mpg", ".wmv", ".flv", ".h264", ".h265"]
)
@pytest.mark.usefixtures("identity_pipeline")
def test_other_containers_store_all_frames_upright(didh, tmp_path, suffix):
    source = record_video(tmp_path / "in.mp4", range(0, 400, 40), rotation=90)
    didh("dehaze", source, output := tmp_path / f"out{suffix}")
    frames = list(Video(output))
    assert len(frames) == 10
    assert compute_psnr(frames[-1].pixels[..., ::-1], IMAGE) > 26
    assert suffix.startswith(".h26") or np.abs(read_audio(output)).max() > 0.3


@pytest.mark.usefixtures("identity_pipeline")
def test_videos_in_directory_are_detected_by_content(didh, tmp_path):
    (tmp_path / "in").mkdir()
    record_video(tmp_path / "in" / "a.MTS", format="mpegts")
    record_video(tmp_path / "in" / "b.dav", format="matroska")
    (tmp_path / "in" / "c.mp4").write_text("not a video")
    (tmp_path / "in" / "notes.txt").write_text("not a video\n" * 50)
    output = didh("dehaze", "in", "out", status=1)
    assert all(
        expected_text in output
        for expected_text in ("c.mp4 is not a readable video", "skipped in/notes.txt", "16 frames")
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.MTS", "b.dav.mp4"]


@pytest.mark.usefixtures("identity_pipeline")
def test_corrupt_segment_is_skipped_and_reported(didh, tmp_path):
    source = record_video(tmp_path / "in.mp4", range(0, 1200, 40))
    with av.open(source) as container:
        byte_ranges = [
            (packet.pos, packet.size) for packet in container.demux(video=0) if packet.size
        ]
    content = bytearray(source.read_bytes())
    for start, size in byte_ranges[10:15]:
        content[start : start + size] = bytes(size)
    source.write_bytes(content)
    assert "is damaged between" in didh("dehaze", source, "out.mp4", status=1)
    times = [round(frame.time * 1000) for frame in Video(tmp_path / "out.mp4")]
    assert times == [*range(0, 400, 40), *range(600, 1200, 40)]


@pytest.mark.parametrize(
    ("name", "options"), [("in.mp4", {"movflags": "faststart"}), ("in.mkv", {})]
)
@pytest.mark.usefixtures("identity_pipeline")
def test_truncated_video_is_reported(didh, tmp_path, name, options):
    source = record_video(tmp_path / name, range(0, 4000, 40), **options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert "truncated" in didh("dehaze", source, "out.mp4", status=1)
    assert len(list(Video(tmp_path / "out.mp4"))) > 20


def test_directory_or_bag_topic_converts_to_video(didh, tmp_path, dehazer):
    odd = make_hazy_image(161, 91)
    for index in range(11):
        write_image(tmp_path / "in" / f"{index}.png", odd[..., ::-1] // (2 if index == 10 else 1))
    didh("dehaze", "in", "directory.mp4", "--rate", 10)
    frames = list(Video(tmp_path / "directory.mp4"))
    assert [frame.time for frame in frames] == [Fraction(n, 10) for n in range(11)]
    assert compute_psnr(frames[9].pixels[..., ::-1], dehazer(odd).image) > 30

    bag = record_bag(tmp_path, name="bag")
    assert "--topic" in didh("dehaze", bag, "bag.mp4", status=1)
    didh("dehaze", bag, "bag.mp4", "--topic", "/front/image_raw")
    assert [round(frame.time * 1000) for frame in Video(tmp_path / "bag.mp4")] == [
        0,
        33,
        66,
        99,
        132,
    ]


@pytest.mark.parametrize("size", [(64, 48), (1280, 720)])
@pytest.mark.usefixtures("identity_pipeline")
def test_video_colours_round_trip(didh, tmp_path, size):
    red = np.full((*size[::-1], 3), (200, 40, 90), np.uint8)
    write_video(tmp_path / "in.mp4", to_video_frames([red] * 2))
    didh("dehaze", "in.mp4", "out.mp4")
    [*_, last] = Video(tmp_path / "out.mp4")
    assert np.abs(last.pixels[..., ::-1].astype(int) - red).max() <= 2
