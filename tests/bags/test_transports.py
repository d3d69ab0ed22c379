"""Video and zstd transports in bags, and failures that affect one topic."""

from fractions import Fraction

import av
import numpy as np
import pytest

from didh_ros.errors import FrameError
from didh_ros.pipeline import Pipeline
from tests.bags.recordings import (
    make_default_images,
    make_frame,
    make_mosaic_images,
    read_bag,
    record_bag,
)
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401


@pytest.fixture(scope="module")
def packets():
    """Twelve H.264 frames, with key frames at indices 0 and 6."""
    context = av.CodecContext.create("libx264", "w")
    context.width, context.height, context.pix_fmt = 128, 72, "yuv420p"
    context.time_base, context.options = Fraction(1, 30), {"g": "6", "bf": "0", "sc_threshold": "0"}
    frames = [av.VideoFrame.from_ndarray(make_frame(index), "rgb24") for index in range(12)]
    return [bytes(packet) for frame in [*frames, None] for packet in context.encode(frame)]


def record_video_topic(directory, messages):
    def make_images(index):
        return {"/cam/image": {"format": "h264", "data": np.frombuffer(messages[index], "u1")}}

    return record_bag(directory, images=make_images, frames=range(len(messages)))


@pytest.mark.usefixtures("identity_pipeline")
@pytest.mark.parametrize("destination", ["out", "out.mp4"])
def test_empty_video_message_is_counted(didh, tmp_path, packets, destination):
    source = record_video_topic(tmp_path, [*packets[:3], b"", *packets[3:]])
    output = didh("dehaze", source, destination, status=1)
    assert "H.264 message is empty" in output
    assert f"dehazed 12 frames to {destination}; 1 could not" in output


@pytest.mark.usefixtures("identity_pipeline")
@pytest.mark.parametrize("destination", ["out", "out.mp4"])
def test_messages_before_first_key_frame_are_counted(didh, tmp_path, packets, destination):
    output = didh("dehaze", record_video_topic(tmp_path, packets[2:]), destination, status=1)
    assert "/cam/image: 4 H.264 frames cannot be decoded" in output
    assert f"dehazed 6 frames to {destination}; 4 could not" in output


def test_parameter_set_message_is_not_counted_as_a_frame(didh, tmp_path, packets):
    slice_start = packets[0].index(b"\0\0\1\x65")
    messages = [packets[0][:slice_start], packets[0][slice_start:], *packets[1:]]
    assert "dehazed 12 frames" in didh("dehaze", record_video_topic(tmp_path, messages), "out")


@pytest.mark.parametrize("camera", ["/front", "/rear", "/side"])
def test_zstd_transport_is_copied(didh, tmp_path, camera):
    topic = f"{camera}/image_raw/zstd"
    zstd_images = {topic: {"format": "zstd", "data": np.ones(40, "u1")}}
    source = record_bag(
        tmp_path, images=lambda index: make_default_images(index) | zstd_images, frames=[0]
    )
    assert f"{topic} is not dehazed" in didh("dehaze", source, "out")
    copied = read_bag(tmp_path / "out")[0]
    assert copied[topic] == read_bag(source)[0][topic]
    assert {"/front/dehazed/image", "/rear/dehazed/image/compressed"} <= copied.keys()


def test_pipeline_error_in_one_camera_does_not_stop_others(didh, tmp_path, monkeypatch):
    create_context = Pipeline.create_context

    def reject_rgb_frames(pipeline, frame, *arguments):
        if not frame.bgr:
            raise FrameError("the frame is binned")
        return create_context(pipeline, frame, *arguments)

    monkeypatch.setattr(Pipeline, "create_context", reject_rgb_frames)
    output = didh("dehaze", record_bag(tmp_path), "out", status=1)
    assert "/front/image_raw is copied, not dehazed: the frame is binned" in output
    assert "dehazed 5 frames to out; 5 could not" in output


@pytest.mark.usefixtures("identity_pipeline")
def test_bag_to_video_honours_no_check_mosaic(didh, tmp_path):
    source = record_bag(tmp_path, images=make_mosaic_images("mono8"))
    assert "mosaic is detected" in didh("dehaze", source, "checked.mp4")
    assert "mosaic is detected" not in didh("dehaze", source, "unchecked.mp4", "--no-check-mosaic")
