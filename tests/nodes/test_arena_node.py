"""The Arena nodes as processes, with a mock of the Arena SDK."""

import time
from pathlib import Path

import pytest

CALIBRATION = """image_width: 32
image_height: 16
camera_matrix: {rows: 3, cols: 3, data: [20, 0, 12, 0, 20, 8, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [1e-3, 0, 0, 0, 0]}
rectification_matrix: {rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}
projection_matrix: {rows: 3, cols: 4, data: [20, 0, 12, 0, 0, 20, 8, 0, 0, 0, 1, 0]}
"""


@pytest.fixture(autouse=True)
def _mock_sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "mocks" / "arena"), ":")
    monkeypatch.setenv("MOCK_ARENA", str(tmp_path))


def test_node_streams_counts_frames_and_reconnects(ros, tmp_path):
    from sensor_msgs.msg import CameraInfo, Image

    (tmp_path / "c.yaml").write_bytes(CALIBRATION.replace("\n", "\r\n").encode("utf-8-sig"))
    node = ros.start_node(
        "arena_node", serial=213400456, gain_db=2, calibration=f"file://{tmp_path}/c.yaml"
    )
    images = ros.peer.subscribe_queue(Image, "image_raw", lambda message: (message, time.time()))
    infos = ros.subscribe_queue("camera_info", CameraInfo)
    node.wait_until(lambda: images.qsize() > 10 and infos.qsize() > 10, "frames")
    image, arrived = images.queue[8]
    assert (image.encoding, image.width, image.data[2]) == ("bayer_rggb8", 24, 1)
    # The stamp is the exposure time, which precedes 40 ms of transfer.
    assert 0.039 < arrived - (image.header.stamp.sec + image.header.stamp.nanosec * 1e-9) < 5
    [info] = [info for info in list(infos.queue) if info.header == image.header]
    assert (info.k[0], info.d[0]) == (20, 1e-3)
    assert (info.width, info.roi.x_offset, info.roi.width) == (32, 4, 24)
    assert int(ros.wait_for_status(lambda r: "incomplete" in r["message"])["frames_incomplete"]) > 0

    (tmp_path / "unplugged").touch()
    assert "cable" in ros.wait_for_status(lambda r: r["level"] == 2)["message"]
    (tmp_path / "unplugged").unlink()
    ros.wait_for_status(lambda r: r["connections"] == "2" and float(r["rate_hz"]) > 0)
    node.process.terminate()
    assert node.process.wait(15) == 0


def test_missing_sdk_error_gives_download_url(ros, tmp_path):
    (tmp_path / "no_library").touch()
    node = ros.start_node("arena_node")
    assert node.process.wait(30) == 2
    assert "thinklucid.com" in node.log
    assert "Traceback" not in node.log


def test_busy_camera_is_retried(ros, tmp_path):
    (tmp_path / "busy").touch()
    ros.start_node("arena_node", serial=213400123)
    assert "close ArenaView" in ros.wait_for_status(lambda r: r["level"] == 2)["message"]
    (tmp_path / "busy").unlink()
    ros.wait_for_status(lambda r: float(r["rate_hz"]) > 0)


def test_unavailable_feature_is_reported(ros, tmp_path):
    (tmp_path / "no_frame_rate").touch()
    node = ros.start_node("arena_node", serial=213400123, frame_rate=10)
    assert node.process.wait(30) == 2
    assert "refuses AcquisitionFrameRate" in node.log
    assert "Traceback" not in node.log


def test_in_one_process_the_mosaic_is_dehazed_without_being_published(ros):
    from sensor_msgs.msg import CameraInfo, Image

    node = ros.start_node("arena_polar_node", serial=213400456, output_width=12, check_mosaic=False)
    images, infos = ros.subscribe_queue(), ros.subscribe_queue("dehazed/camera_info", CameraInfo)
    node.wait_until(lambda: images.qsize() > 5 and infos.qsize() > 5, "frames")
    assert (images.queue[0].width, images.queue[0].encoding) == (12, "bgr8")
    assert infos.queue[0].width == 12
    assert ros.peer.node.count_subscribers(f"{ros.peer.namespace}/image_raw") == 0
    mosaics = ros.subscribe_queue("image_raw", Image)
    assert node.wait_until(lambda: mosaics.qsize() and mosaics.get(), "a mosaic").width == 24
    node.process.terminate()
    assert node.process.wait(15) == 0
