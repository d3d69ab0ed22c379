"""Lifecycle transitions, through the services of a node process."""

import shutil

import pytest

from tests.synthetic_images import make_hazy_image

pytest.importorskip("rclpy", reason="needs ROS 2, or the [ros] extra")
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import GetState

FRAME = make_hazy_image(160, 96)


def get_state_id(ros):
    return ros.call_service(GetState, "get_state", GetState.Request()).current_state.id


def test_invalid_transition_is_rejected(ros):
    ros.start_node()
    for transition_id in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_CLEANUP, 0, 99):
        assert not ros.request_transition(transition_id)
    assert get_state_id(ros) == State.PRIMARY_STATE_ACTIVE
    assert ros.send_and_receive(ros.create_camera(), ros.make_message(FRAME), ros.subscribe_queue())


def test_node_publishes_only_while_active_and_reloads_its_model(ros, dehazer, tmp_path):
    model_directory = shutil.copytree(dehazer.model.directory, tmp_path / "model")
    node = ros.start_node(autostart=False, model=str(model_directory))
    camera, images, message = ros.create_camera(), ros.subscribe_queue(), ros.make_message(FRAME)

    def is_silent():
        first_stamp = ros.stamp + 1
        ros.diagnostics.queue.clear()
        node.wait_until(camera.get_subscription_count, "the subscription")
        ros.wait_for_status(
            lambda r: "inactive" in r["message"] and ros.stamp > first_stamp + 4,
            lambda: ros.send_message(camera, message),
        )
        return all(image.header.stamp.sec < first_stamp for image in list(images.queue))

    def activate_and_receive():
        assert ros.request_transition(Transition.TRANSITION_CONFIGURE)
        assert ros.request_transition(Transition.TRANSITION_ACTIVATE)
        return ros.send_and_receive(camera, message, images)

    assert get_state_id(ros) == State.PRIMARY_STATE_UNCONFIGURED
    assert is_silent()
    expected = activate_and_receive()
    assert ros.request_transition(Transition.TRANSITION_DEACTIVATE)
    assert is_silent()
    assert ros.request_transition(Transition.TRANSITION_CLEANUP)

    # Configuring fails without the model's files only if the cleanup released the model.
    model_directory.rename(tmp_path / "moved")
    assert not ros.request_transition(Transition.TRANSITION_CONFIGURE)
    assert get_state_id(ros) == State.PRIMARY_STATE_UNCONFIGURED
    assert "cannot configure" in node.log
    (tmp_path / "moved").rename(model_directory)
    assert ros.set_parameter("jpeg_quality", 50).successful
    assert activate_and_receive().data == expected.data
