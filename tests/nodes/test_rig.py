"""A rig's synchronization and set processing, without DDS."""

import queue
import threading

import cv2
import numpy as np
import pytest

from didh_ros.core.exposure_compensation import ExposureCompensator
from didh_ros.ros.nodes.frame_sets import merge_frame_sets, process_frame_set
from didh_ros.ros.nodes.frame_synchronizer import MAX_WAIT_SECONDS, FrameSynchronizer
from didh_ros.ros.nodes.health import ERROR
from didh_ros.ros.nodes.latest_value_worker import LatestValueWorker
from tests.nodes.recording_sink import RecordingSink, add_noise
from tests.synthetic_images import add_fog, make_clear_image, make_hazy_image


@pytest.fixture(scope="module")
def pair():
    return RecordingSink(), RecordingSink()


def process_views(sinks, *views):
    frames = [sink.receive_frame(view) for sink, view in zip(sinks, views, strict=True)]
    process_frame_set(frames, ExposureCompensator())
    return [sink.get_image() for sink in sinks]


def test_overlapping_views_agree(pair, dehazer):
    for wide, shift in (
        (make_hazy_image(760, 360), 120),
        (add_fog(make_clear_image(1, 760, 400), 1.3), 45),
    ):
        views = wide[:, :-shift], wide[:, shift:]

        def measure_difference(left, right, shift=shift):
            return np.abs(left[:, shift:].astype(int) - right[:, :-shift]).mean()

        separate = measure_difference(*(dehazer(view).image for view in views))
        # Two independently rounded images differ by a third of a level, which nothing removes.
        expected = min(2, (separate + 1 / 3) / 2)
        assert measure_difference(*process_views(pair, *views)) < expected < separate


def test_disjoint_views_are_not_compensated(pair, dehazer):
    views = make_hazy_image(320, 240), add_fog(make_clear_image())
    for actual, view in zip(process_views(pair, *views), views, strict=True):
        assert np.array_equal(actual, dehazer(view).image)


def test_synchronized_views_share_haze_gate(pair, dehazer):
    clear = make_clear_image()
    assert np.array_equal(dehazer(clear).image, clear)
    assert all(np.array_equal(image, clear) for image in process_views(pair, clear, clear))
    assert not np.array_equal(process_views(pair, make_hazy_image(320, 240), clear)[1], clear)


def test_dehazing_preserves_stereo_block_matches(pair):
    scene, rng = make_clear_image(0, 700, 400), np.random.default_rng(0)
    truth = np.repeat([8, 24, 40], [130, 140, 130])[:, None]
    columns = np.arange(640)
    views = [np.take_along_axis(scene, (columns + truth * side)[..., None], 1) for side in (0, 1)]
    foggy = [add_noise(add_fog(view, 2), 1, rng) for view in views]

    def count_correct_disparities(images):
        grey = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
        return (np.abs(cv2.StereoBM.create(48, 9).compute(*grey) / 16 - truth) < 1).sum()

    dehazed_count = count_correct_disparities(process_views(pair, *foggy))
    assert dehazed_count >= count_correct_disparities(foggy) > 50_000


@pytest.mark.parametrize("shape", [(5, 0, 3), (480, 1, 3)], ids=["empty", "oversized output"])
def test_bad_frame_affects_only_its_camera(pair, dehazer, shape):
    sinks, view = (pair[0], RecordingSink(output_width=640)), make_hazy_image(320, 240)
    healthy, faulty = process_views(sinks, view, np.zeros(shape, np.uint8))
    assert np.array_equal(healthy, dehazer(view).image)
    assert faulty is None
    assert [sink.build_report().level == ERROR for sink in sinks] == [False, True]


def test_newer_frame_displaces_only_its_own_camera(pair):
    view = make_hazy_image(16, 16)
    initial_counts = [int(sink.build_report().values["frames_dropped"]) for sink in pair]
    left, right, newer_left = (pair[index].receive_frame(view) for index in (0, 1, 0))
    assert merge_frame_sets([[left, right]], [[newer_left]]) == [[right], [newer_left]]
    counts = [int(sink.build_report().values["frames_dropped"]) for sink in pair]
    assert np.subtract(counts, initial_counts).tolist() == [1, 0]


def test_worker_processes_the_newest_pending_item():
    processed, resume = queue.Queue(), threading.Event()
    worker = LatestValueWorker(lambda item: (processed.put(item), resume.wait(10)))
    worker.submit_item(0)
    assert processed.get(timeout=10) == 0
    for item in (1, 2, 3):
        worker.submit_item(item)
    resume.set()
    assert processed.get(timeout=10) == 3
    worker.stop()
    assert processed.empty()


def simulate_rig(arrivals):
    """Feed (time, camera, stamp) tuples. Return (release time, set) pairs, and final warnings."""
    cameras = sorted({camera for _, camera, _ in arrivals})
    synchronizer, released = FrameSynchronizer(cameras, 0.02), []
    for now, camera, stamp in sorted(arrivals):
        released += [(now, s) for s in synchronizer.add_frame(camera, stamp, now, (camera, now))]
    warnings = {camera: synchronizer.get_warning(camera, now) for camera in cameras}
    end = now + MAX_WAIT_SECONDS + 0.01
    return released + [(end, s) for s in synchronizer.release_sets(end)], warnings


def make_arrivals(camera, period=0.1, delay=0.0, get_stamp=lambda seconds: seconds, count=30):
    return [(n * period + delay, camera, get_stamp(100 + n * period)) for n in range(count)]


@pytest.mark.parametrize(
    ("period", "delay", "warning"), [(0.033, 0.01, ""), (2, 0.01, ""), (0.033, 0.05, "arrive over")]
)
def test_sets_are_matched_by_stamp(period, delay, warning):
    second = make_arrivals("b", period, delay, lambda seconds: seconds + 0.004)
    released, warnings = simulate_rig(make_arrivals("a", period) + second)
    expected = [[("a", n * period), ("b", n * period + delay)] for n in range(5, 30)]
    assert [frames for _, frames in released[-25:]] == expected
    assert warnings["a"] == ""
    assert (warning in warnings["b"], bool(warnings["b"])) == (True, bool(warning))


@pytest.mark.parametrize(
    ("faulty", "warning", "is_cause_known"),
    [
        (make_arrivals("b", get_stamp=lambda _: 100.0), "zero or repeated", True),
        (make_arrivals("b", get_stamp=lambda _: 0.0), "zero or repeated", True),
        (make_arrivals("b", delay=0.05, get_stamp=lambda s: s + 0.05), "match no other", False),
        (make_arrivals("b", count=5), "", True),
    ],
    ids=["repeated stamp", "zero stamp", "offset stamp", "silent"],
)
def test_faulty_camera_does_not_delay_a_healthy_one(faulty, warning, is_cause_known):
    released, warnings = simulate_rig(make_arrivals("a") + faulty)
    delays = [now - time for now, frames in released for camera, time in frames if camera == "a"]
    assert len(delays) == 30
    assert max(delays) <= MAX_WAIT_SECONDS
    assert set(delays[10:]) == {0}
    assert warning in warnings["b"]
    assert (warnings["a"] == "") == is_cause_known


def test_camera_rejoins_after_a_gap():
    second = make_arrivals("b", delay=0.01)
    released, _ = simulate_rig(make_arrivals("a") + second[:5] + second[20:])
    assert [len(frames) for _, frames in released[-9:]] == [2] * 9


@pytest.mark.parametrize("seed", range(10))
def test_every_frame_is_released_once_and_in_order(seed):
    rng = np.random.default_rng(seed)
    arrivals = [
        (time + rng.uniform(0, 0.08), camera, rng.choice([stamp, stamp, stamp, 0, stamp - 0.1]))
        for name in "abc"
        for time, camera, stamp in make_arrivals(name, rng.choice([0.033, 0.1]))
        if rng.random() < 0.9
    ]
    frames = [frame for _, frames in simulate_rig(arrivals)[0] for frame in frames]
    expected = sorted((camera, time) for time, camera, _ in arrivals)
    assert sorted(frames, key=lambda frame: frame[0]) == expected
