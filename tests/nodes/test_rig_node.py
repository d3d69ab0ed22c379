"""`rig_node` as a process, through real topics."""

import queue
import time

import numpy as np

from didh_ros.io.messages.decoding import decode_image
from tests.synthetic_images import make_clear_image, make_hazy_image

SIDES = ("left_image", "right")


def test_healthy_camera_publishes_whatever_its_neighbour_sends(ros):
    from diagnostic_msgs.msg import DiagnosticArray

    node = ros.start_node("rig_node", rgb_topic=",".join(SIDES), backend="cpu", freeze_timeout=0)
    left, right = (ros.create_camera(side) for side in SIDES)
    images = ros.subscribe_queue(f"{SIDES[0]}/dehazed/image")
    statuses = ros.peer.subscribe_queue(DiagnosticArray, "diagnostics", lambda m: m.status[1])
    clear, hazy = make_clear_image(), make_hazy_image(320, 240)
    left_message = ros.make_message(clear)

    def send_pair(right_message, get_stamp, timeout=10):
        """Return the left camera's output. `get_stamp` gives the right's (sec, nanosec)."""
        stamp = right_message.header.stamp
        stamp.sec, stamp.nanosec = get_stamp(ros.stamp + 2)
        right.publish(right_message)
        ros.send_message(left, left_message)
        while (reply := images.get(timeout=timeout)).header.stamp.sec < ros.stamp:
            pass
        return decode_image(reply).pixels

    def is_synchronized():
        """The clear view changes only when it shares the hazy view's gate."""
        try:
            return not np.array_equal(send_pair(ros.make_message(hazy), lambda s: (s, 0), 1), clear)
        except queue.Empty:
            return False

    node.wait_until(is_synchronized, "a synchronized set")
    for message, get_stamp, expected_text in (
        (ros.make_message(hazy), lambda _: (5, 0), "zero or repeated"),
        (ros.make_message(hazy, height=0, data=b""), lambda _: (0, 0), "is empty"),
        (ros.make_message(hazy), lambda seconds: (seconds, 50_000_000), "match no other"),
    ):
        deadline = time.monotonic() + 15
        while not any(expected_text in status.message for status in list(statuses.queue)):
            assert np.array_equal(send_pair(message, get_stamp), clear)
            assert time.monotonic() < deadline, expected_text
            time.sleep(0.03)
    node.wait_until(is_synchronized, "the cameras to synchronize again")
