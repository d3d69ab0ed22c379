import queue

import pytest

from didh_ros.ros.nodes.harness import wait_until
from tests.synthetic_images import make_hazy_image

endpoints = pytest.importorskip("didh_ros.ros.nodes.endpoints", reason="needs ROS 2, or [ros]")


@pytest.mark.skipif(
    not endpoints._HAS_SEQUENCE_NUMBERS, reason="Humble's rclpy does not number messages"
)
def test_sequence_gap_is_counted_before_first_refresh(ros):
    """The callback blocks the executor, so newer frames replace each other in the DDS queue."""
    received, resume, message = (
        queue.Queue(),
        queue.Queue(),
        ros.make_message(make_hazy_image(16, 16)),
    )

    def block_executor(frame):
        received.put(frame.header.stamp.sec)
        resume.get(timeout=10)

    topic = f"{ros.peer.namespace}/image_raw"
    frames = endpoints.MatchedSubscription(ros.peer.node, type(message), topic, block_executor)
    camera = ros.create_camera()
    wait_until(camera.get_subscription_count, "the subscription")
    ros.send_message(camera, message)
    received.get(timeout=10)
    for _ in range(10):
        ros.send_message(camera, message)
    resume.put(None)
    assert received.get(timeout=10) == ros.stamp
    resume.put(None)
    assert frames.overwritten + frames.lost == 9


@pytest.mark.parametrize(
    ("reported", "expected"), [(3, 3), (2**31 - 1, 0), (2**64 - 2**31 + 2, 3), (2**64 - 2, 0)]
)
def test_underflowed_loss_count_is_corrected(reported, expected):
    assert endpoints.correct_loss_count(reported) == expected
