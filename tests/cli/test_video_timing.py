"""Every output video has an increasing timeline, whatever the input's timestamps."""

from fractions import Fraction

import av
import numpy as np
import pytest

from didh_ros.io.timeline import Timeline
from didh_ros.io.videos import Video
from tests.bags.recordings import record_bag
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401
from tests.cli.videos import concatenate_files, decode_frames, encode_video, get_intervals

pytestmark = pytest.mark.usefixtures("identity_pipeline")
INTERVAL = Fraction(1, 25)


def map_times(timestamps):
    timeline = Timeline(INTERVAL)
    return [timeline.map_time(timestamp) for timestamp in timestamps]


@pytest.mark.parametrize("seed", range(5))
def test_timeline_increases_for_random_timestamps(seed):
    steps = np.random.default_rng(seed).choice([40, 40, 40, 0, -40, -5000, 700, 10**9], 300)
    intervals = np.diff(map_times([Fraction(int(time), 1000) for time in np.cumsum(steps)]))
    assert Fraction(1, 1000) <= intervals.min() <= intervals.max() <= Fraction(7, 10)


@pytest.mark.parametrize(
    ("indices", "expected_indices"),
    [
        ([3, 4, 50, 51], [3, 4, 50, 51]),
        ([0, 1, 1, 3], [0, 1, 1.5, 3]),
        ([0, 2, 1, 3], [0, 2, 2.5, 3]),
        ([20, 21, 0, 1], [20, 21, 22, 23]),
        ([0, 10**10, 10**10 + 1], [0, 1, 2]),
        ([None, None, None], [0, 1, 2]),
    ],
    ids=["gap", "repeat", "swap", "restart", "jump", "missing"],
)
def test_timeline_repairs_only_invalid_intervals(indices, expected_indices):
    times = map_times([None if index is None else index * INTERVAL for index in indices])
    assert [time / INTERVAL for time in times] == expected_indices


def test_constant_timestamps_converge_to_the_nominal_rate():
    assert set(np.diff(map_times([Fraction(7)] * 40))[20:]) == {INTERVAL}


@pytest.mark.parametrize(
    "get_stamp",
    [
        lambda index: (100_000 + 33 * index + 4300 * (3 <= index < 6)) * 10**6,
        lambda index: index and 1_700_000_000 * 10**9 + index * 33_000_000,
        lambda index: 0,
        lambda index: index % 4 * 33_000_000,
    ],
    ids=["jump and return", "first stamp zero", "all zero", "restart"],
)
def test_invalid_bag_stamps_are_replaced_by_record_times(didh, tmp_path, get_stamp):
    bag = record_bag(tmp_path, frames=range(9), get_stamp=get_stamp)
    assert "invalid stamp" in didh("dehaze", bag, "out.mp4", "--topic", "/front/image_raw")
    assert get_intervals(tmp_path / "out.mp4") == pytest.approx([0.033] * 8)


@pytest.mark.parametrize(
    ("start_times", "suffix"), [((0, 0, 0, 0), ".mp4"), ((0, 500), ".ts"), ((9, 2), ".webm")]
)
def test_restarted_video_keeps_all_frames_and_audio_sync(didh, tmp_path, start_times, suffix):
    segments = [
        encode_video(tmp_path / f"{index}.ts", start_seconds=start + 1, audio_codec="aac")
        for index, start in enumerate(start_times)
    ]
    source = concatenate_files(tmp_path / "in.ts", *segments)
    output = tmp_path / f"out{suffix}"
    assert "discontinuities" in didh("dehaze", source, output)
    assert get_intervals(output) == pytest.approx([0.04] * (25 * len(segments) - 1))
    audio = decode_frames(output, "audio")
    assert sum(frame.samples / frame.sample_rate for frame in audio) >= len(segments)
    assert audio[-1].time == pytest.approx(decode_frames(output)[-1].time, abs=0.1)


def test_video_dropout_keeps_its_duration_if_audio_continues(tmp_path):
    complete = encode_video(tmp_path / "complete.ts", 320, options={"g": "1"}, audio_codec="aac")
    with av.open(complete) as source, av.open(tmp_path / "in.ts", "w") as destination:
        streams = [destination.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size and (packet.stream.index or not 0.5 < packet.pts / 90_000 < 12):
                packet.stream = streams[packet.stream.index]
                destination.mux(packet)
    assert np.diff([frame.time for frame in Video(tmp_path / "in.ts")]).max() > 11


def test_avi_with_b_frames_has_even_intervals(tmp_path):
    source = encode_video(tmp_path / "in.avi", 12, options={"bf": "3", "b_strategy": "0"})
    assert list(np.diff([frame.time for frame in Video(source)])) == [INTERVAL] * 11


def test_frames_before_first_key_frame_are_counted(didh, tmp_path):
    complete = encode_video(tmp_path / "complete.ts", 20, options={"g": "10", "bf": "0"})
    with av.open(complete) as container:
        cut_position = [packet.pos for packet in container.demux(video=0)][4]
    (tmp_path / "in.ts").write_bytes(complete.read_bytes()[cut_position:])
    output = didh("dehaze", "in.ts", "out.mp4", status=1)
    assert "6 frames before the first key frame" in output
    assert "dehazed 10 frames" in output
