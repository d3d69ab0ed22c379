"""`dehaze_node` as a process, through real topics."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from didh_ros import settings
from didh_ros.io.messages.decoding import decode_image
from didh_ros.ros import dds
from tests.synthetic_images import compute_psnr, make_hazy_image

pytest.importorskip("rclpy", reason="needs ROS 2, or the [ros] extra")
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage
from std_msgs.msg import Float32

from didh_ros.ros.nodes import endpoints

FRAME = make_hazy_image(160, 90)


def decode_pixels(message):
    return decode_image(message).pixels


def test_all_outputs_are_published(ros, dehazer):
    node = ros.start_node(backend="cpu", preset="fast", freeze_timeout=0)
    camera, images = ros.create_camera(), ros.subscribe_queue()
    jpegs, levels = (
        ros.subscribe_queue("dehazed/image/compressed", CompressedImage),
        ros.subscribe_queue("dehazed/haze", Float32),
    )
    expected = dehazer(FRAME)
    reply = ros.send_and_receive(camera, ros.make_message(FRAME, padding=5), images)
    assert (reply.encoding, reply.step, reply.header.frame_id) == ("rgb8", 480, "front")
    assert reply.header.stamp.nanosec == 7
    assert np.array_equal(decode_pixels(reply), expected.image)
    assert (
        compute_psnr(
            decode_pixels(ros.send_and_receive(camera, ros.make_message(FRAME), jpegs))[..., ::-1],
            expected.image,
        )
        > 28
    )
    assert levels.get(timeout=10).data == pytest.approx(expected.haze)

    reply = ros.send_and_receive(
        camera, ros.make_message(FRAME * np.uint16(257), "rgb16", big_endian=True), images
    )
    assert reply.encoding == "bgr8"
    assert compute_psnr(decode_pixels(reply)[..., ::-1], expected.image) > 45
    assert (
        ros.send_and_receive(camera, ros.make_message(FRAME[:31, :33, 0], "mono8"), images).encoding
        == "mono8"
    )

    report = ros.wait_for_status(
        lambda r: r["message"] == "publishing",
        lambda: ros.send_message(camera, ros.make_message(FRAME)),
    )
    assert (report["level"], report["backend"], report["preset"]) == (0, "cpu", "fast")
    assert all(float(report[key]) > 0 for key in ("output_rate_hz", "latency_ms", "haze"))
    assert node.log.count(dehazer.model.provenance.terms) == 1
    assert "freeze_timeout=0.0" in node.log
    assert "deprecated" not in node.log


def test_subscription_matches_publisher_reliability(ros):
    images, best_effort = ros.subscribe_queue(), ReliabilityPolicy.BEST_EFFORT
    ros.start_node()
    for reliability in (best_effort, ReliabilityPolicy.RELIABLE, best_effort):
        camera = ros.create_camera(reliability=reliability)
        assert ros.send_and_receive(camera, ros.make_message(FRAME), images).width == 160

        def get_reliabilities(topic=camera.topic_name):
            found = ros.peer.node.get_subscriptions_info_by_topic(topic)
            return [subscription.qos_profile.reliability for subscription in found]

        ros.node.wait_until(
            lambda expected=reliability: get_reliabilities() == [expected],
            "a matching subscription",
        )
        ros.peer.node.destroy_publisher(camera)


def test_a_burst_ends_on_its_newest_frame(ros):
    ros.start_node()
    camera, images, message = (
        ros.create_camera(),
        ros.subscribe_queue(),
        ros.make_message(make_hazy_image(640, 360)),
    )
    ros.send_and_receive(camera, message, images)
    ros.node.process.send_signal(signal.SIGSTOP)
    for _ in range(30):
        ros.send_message(camera, message)
    ros.node.process.send_signal(signal.SIGCONT)
    stamps = [0]
    while stamps[-1] != ros.stamp:
        stamps.append(images.get(timeout=10).header.stamp.sec)
    assert stamps == sorted(stamps)
    assert len(stamps) < 20
    if endpoints._HAS_SEQUENCE_NUMBERS:
        counts = ("frames_dropped", "frames_lost")
        ros.wait_for_status(lambda r: sum(int(r[name]) for name in counts) >= 31 - len(stamps))


def test_idle_node_publishes_nothing_and_reports_input_timeout(ros):
    ros.start_node()
    assert "nothing publishes" in ros.wait_for_status(lambda r: r["level"] == 1)["message"]
    camera = ros.create_camera()
    report = ros.wait_for_status(
        lambda r: int(r["frames_received"]) > 5,
        lambda: ros.send_message(camera, ros.make_message(FRAME)),
    )
    assert report["frames_published"] == "0"
    assert (
        "shared-memory profile"
        in ros.wait_for_status(lambda r: "has stopped" in r["message"])["message"]
    )


def test_bad_frame_and_bad_camera_info_are_reported(ros):
    node = ros.start_node(output_width=640)
    camera, images = ros.create_camera(), ros.subscribe_queue()
    info = ros.create_camera("camera_info", CameraInfo)
    report = ros.wait_for_status(
        lambda r: "step is" in r["message"] and "camera_info" in r["message"],
        lambda: (
            ros.send_message(camera, ros.make_message(FRAME, step=1)),
            info.publish(CameraInfo(width=1, height=480)),
        ),
    )
    assert (report["level"], "is 1x480" in report["message"]) == (2, True)
    assert images.empty()
    assert "step is" in node.log
    assert ros.send_and_receive(camera, ros.make_message(FRAME), images).width == 640


def test_live_parameters(ros, dehazer):
    ros.start_node(strength=1, backend="cpu")
    camera, images = ros.create_camera(), ros.subscribe_queue()

    def request_image():
        return decode_pixels(ros.send_and_receive(camera, ros.make_message(FRAME), images))

    assert np.array_equal(request_image(), dehazer(FRAME).image)
    assert ros.set_parameter("strength", 0).successful
    assert np.array_equal(request_image(), FRAME)
    assert ros.set_parameter("strength", 1.0).successful
    assert ros.set_parameter("enabled", False).successful
    assert np.array_equal(request_image(), FRAME)
    assert ros.set_parameter("enabled", True).successful
    for name, value in (
        ("strength", 2),
        ("strength", 1.5),
        ("strength", "1"),
        ("backend", "torch"),
    ):
        result = ros.set_parameter(name, value)
        assert not result.successful
        assert name in result.reason
    assert np.array_equal(request_image(), dehazer(FRAME).image)

    raw = np.tile(np.array([[20 + 25, 20 + 50], [20 + 50, 20 + 25]], np.uint8), (32, 32))

    def request_colour():
        reply = ros.send_and_receive(camera, ros.make_message(raw, "bayer_rggb8"), images)
        return decode_pixels(reply)[30, 30].tolist()

    changes = {"strength": 0, "linear_input": True, "black_level": 20, "red_gain": 4}
    assert all(ros.set_parameter(*change).successful for change in changes.items())
    # 50 of 235 in sRGB. White balance is automatic until both gains are set.
    assert request_colour() == [127] * 3
    assert ros.set_parameter("blue_gain", 1).successful
    assert request_colour() == [92, 127, 174]

    request = DescribeParameters.Request(names=[setting.name for setting in settings.DEHAZE_NODE])
    described = ros.call_service(DescribeParameters, "describe_parameters", request).descriptors
    for descriptor, setting in zip(described, settings.DEHAZE_NODE, strict=True):
        assert descriptor.description == setting.description
        assert bool(descriptor.floating_point_range or descriptor.integer_range) == bool(
            setting.limits
        )


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"strength": 7}, "strength must be a number from 0 to 1"),
        ({"strenght": 0.5}, "did you mean 'strength'"),
        ({"model": "/nowhere"}, "no model in /nowhere"),
    ],
)
def test_invalid_settings_abort_startup(ros, parameters, cause):
    node = ros.start_node(**parameters)
    assert node.process.wait(30) == 2
    assert cause in node.log
    assert "Traceback" not in node.log


def test_parameter_file_with_qos_override_and_launch_argument(ros, tmp_path):
    """The file has a byte order mark and CRLF line endings, as Windows editors write them."""
    topic = f"{ros.peer.namespace}/dehazed/haze"
    text = (
        "/**:\n  ros__parameters:\n    another_nodes: 3  # é\n    output_width: 80\n"
        f"    qos_overrides: {{{topic}: {{publisher: {{reliability: best_effort}}}}}}\n"
        f"{ros.peer.namespace}/dehaze_node:\n  ros__parameters:\n    strength: 1.0\n"
    )
    (tmp_path / "p.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    node = ros.start_node(
        arguments=["--params-file", str(tmp_path / "p.yaml")], **{"launch_arguments.strength": 0}
    )
    [publisher] = node.wait_until(
        lambda: ros.peer.node.get_publishers_info_by_topic(topic), "the publisher"
    )
    assert publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
    assert all(setting in node.log for setting in ("strength=0.0", "output_width=80"))


def test_compressed_input_and_camera_info_follow_a_remap(ros):
    ros.start_node(arguments=["-r", "image_raw:=front/color"], image_transport="compressed")
    camera, images = (
        ros.create_camera("front/color/compressed", CompressedImage),
        ros.subscribe_queue(),
    )
    infos = ros.subscribe_queue("dehazed/camera_info", CameraInfo)
    jpeg = CompressedImage(format="jpeg")
    jpeg.data.frombytes(cv2.imencode(".jpg", FRAME)[1].tobytes())
    assert ros.send_and_receive(camera, jpeg, images).encoding == "bgr8"
    reply = ros.send_and_receive(
        ros.create_camera("front/camera_info", CameraInfo), CameraInfo(width=160), infos
    )
    assert reply.width == 160


def test_a_latched_camera_info_is_repeated_with_each_images_stamp(ros):
    latched = ros.create_camera(
        "camera_info", CameraInfo, durability=DurabilityPolicy.TRANSIENT_LOCAL
    )
    latched.publish(CameraInfo(width=160))
    ros.start_node()
    info = ros.send_and_receive(
        ros.create_camera(),
        ros.make_message(FRAME),
        ros.subscribe_queue("dehazed/camera_info", CameraInfo),
    )
    assert (info.width, info.header.stamp.nanosec) == (160, 7)


def test_suspended_subscriber_does_not_block_others(ros):
    program = (
        "import sys, time\n"
        "from sensor_msgs.msg import Image\n"
        "from didh_ros.ros.nodes.harness import Peer\n"
        "Peer(sys.argv[1]).subscribe_queue(Image, 'dehazed/image').get()\n"
        "open(sys.argv[2], 'w').close()\n"
        "time.sleep(60)"
    )
    ros.start_node()
    camera, images, message = (
        ros.create_camera(),
        ros.subscribe_queue(),
        ros.make_message(make_hazy_image(640, 360)),
    )
    with tempfile.TemporaryDirectory() as directory:
        ready_file = Path(directory) / "ready"
        frozen = subprocess.Popen([sys.executable, "-c", program, ros.peer.namespace, ready_file])
        try:
            ros.node.wait_until(
                lambda: ros.send_and_receive(camera, message, images) and ready_file.exists(), "it"
            )
            frozen.send_signal(signal.SIGSTOP)
            first = ros.stamp + 2
            for _ in range(15):
                ros.send_message(camera, message)
                while (stamp := images.get(timeout=10).header.stamp.sec) < first:
                    pass
                assert stamp == ros.stamp
        finally:
            frozen.kill()
            frozen.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_shut_node_down_cleanly(ros, number):
    node = ros.start_node()
    camera, message = ros.create_camera(), ros.make_message(FRAME)
    ros.send_and_receive(camera, message, ros.subscribe_queue())
    ros.peer.node.create_timer(0.005, lambda: camera.publish(message))
    node.process.send_signal(number)
    assert node.process.wait(15) == 0
    assert "Traceback" not in node.log


@pytest.mark.parametrize("rig", [[], ["--synchronized"]], ids=["one camera", "a pair"])
def test_soak(ros, python, rig):
    # Latency drift depends on the machine's load, so its limit is disabled.
    program = "import sys, didh_ros.cli, didh_ros.bench.soak as s; s._MAX_LATENCY_DRIFT = 1e9\n"
    options = ["soak", "--frames", 90, "--fault-every", 10, "--size", "96x64", *rig]
    output = python("-c", program + "sys.exit(didh_ros.cli.main())", *options).stdout
    header, row = output.strip().splitlines()[-2:]
    assert header.split()[:3] == ["frames", "faults", "crashes"]
    assert row.split()[:7] == ["90", "9", "0", "0", "0", "0", "0"]


def test_transport_loss_is_counted_and_reported(ros, tmp_path):
    program = (
        "import os, sys, time, rclpy\n"
        "from rclpy.qos import qos_profile_sensor_data\n"
        "from sensor_msgs.msg import Image\n"
        "rclpy.init()\n"
        "node = rclpy.create_node('camera', namespace=sys.argv[1])\n"
        "camera = node.create_publisher(Image, 'image_raw', qos_profile_sensor_data)\n"
        "def publish_frames(*sides):\n"
        "    for side in sides:\n"
        "        image = Image(width=side, height=side, step=side, encoding='mono8')\n"
        "        image.data.frombytes(bytes(side * side))\n"
        "        camera.publish(image)\n"
        "        time.sleep(0.05)\n"
        "while not os.path.exists(sys.argv[2]):\n"
        "    publish_frames(8)\n"
        "publish_frames(*(4000, 8, 8) * 5)\n"
        "while True:\n"
        "    publish_frames(8)\n"
    )
    ros.start_node()
    # Without the profile, a large best-effort frame overruns the transport's buffers.
    environment = {k: v for k, v in os.environ.items() if k not in dds.PROFILE_VARIABLES}
    command = [sys.executable, "-c", program, ros.peer.namespace, tmp_path / "start"]
    camera = subprocess.Popen(command, env=environment)
    try:
        initial = ros.wait_for_status(lambda r: int(r["frames_received"]) > 3)
        (tmp_path / "start").touch()
        report = ros.wait_for_status(lambda r: "were lost in transport" in r["message"])
        final = ros.wait_for_status(lambda r: "were lost in transport" not in r["message"])
    finally:
        camera.kill()
        camera.wait()
    # At most the 5 large frames and the small one after each can be lost.
    assert 1 <= int(final["frames_lost"]) - int(initial["frames_lost"]) <= 10
    assert report["level"] == 1
    assert "shared-memory profile" in report["message"]
