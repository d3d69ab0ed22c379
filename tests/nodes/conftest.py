"""The `ros` fixture: node processes and real topics, on localhost only."""

import queue
from contextlib import ExitStack, closing

import pytest

from didh_ros.ros.nodes.harness import NodeProcess, Peer


class Session:
    def __init__(self, stack):
        self._stack = stack
        self.peer = stack.enter_context(closing(Peer()))
        self.stamp = 0

    def start_node(self, name="dehaze_node", arguments=(), **parameters):
        from diagnostic_msgs.msg import DiagnosticArray

        self.name, self._clients = name, {}
        self.diagnostics = self.peer.subscribe_queue(
            DiagnosticArray, "diagnostics", lambda m: m.status[0]
        )
        process = NodeProcess(name, self.peer.namespace, parameters, arguments)
        self.node = self._stack.enter_context(closing(process))
        return self.node

    def create_camera(self, topic="image_raw", message_type=None, **qos):
        from rclpy.qos import QoSProfile
        from sensor_msgs.msg import Image

        return self.peer.node.create_publisher(
            message_type or Image, topic, QoSProfile(depth=1, **qos)
        )

    def subscribe_queue(self, topic="dehazed/image", message_type=None):
        from sensor_msgs.msg import Image

        return self.peer.subscribe_queue(message_type or Image, topic)

    def make_message(self, pixels, encoding="rgb8", **fields):
        from sensor_msgs.msg import Image

        from tests.synthetic_images import make_image_message

        fields = vars(make_image_message(pixels, encoding, **fields))
        message = Image(**{name: value for name, value in fields.items() if name != "data"})
        message.data.frombytes(fields["data"])
        message.header.frame_id = "front"
        return message

    def send_message(self, camera, message):
        """Publish `message` with a stamp 2 s after the last, so that it is not smoothed."""
        self.stamp += 2
        message.header.stamp.sec, message.header.stamp.nanosec = self.stamp, 7
        camera.publish(message)

    def send_and_receive(self, camera, message, received):
        """Publish `message` repeatedly until `received` has a reply to it."""
        first = self.stamp + 1

        def poll_reply():
            self.send_message(camera, message)
            try:
                while (reply := received.get(timeout=0.3)).header.stamp.sec < first:
                    pass
            except queue.Empty:
                return None
            return reply

        return self.node.wait_until(poll_reply, "a reply")

    def wait_for_status(self, predicate, on_poll=lambda: None):
        def poll_status():
            on_poll()
            try:
                status = self.diagnostics.get(timeout=0.1)
            except queue.Empty:
                return None
            values = {pair.key: pair.value for pair in status.values}
            report = {"level": status.level[0], "message": status.message, **values}
            return report if predicate(report) else None

        return self.node.wait_until(poll_status, "the diagnostic")

    def call_service(self, service, name, request):
        if name not in self._clients:
            self._clients[name] = self.peer.node.create_client(service, f"{self.name}/{name}")
        client = self._clients[name]
        self.node.wait_until(client.service_is_ready, name)
        future = client.call_async(request)
        self.node.wait_until(future.done, name)
        return future.result()

    def request_transition(self, transition_id):
        from lifecycle_msgs.msg import Transition
        from lifecycle_msgs.srv import ChangeState

        request = ChangeState.Request(transition=Transition(id=transition_id))
        return self.call_service(ChangeState, "change_state", request).success

    def set_parameter(self, name, value):
        from rcl_interfaces.srv import SetParameters
        from rclpy.parameter import Parameter

        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        return self.call_service(SetParameters, "set_parameters", request).results[0]


@pytest.fixture
def ros():
    pytest.importorskip("rclpy", reason="needs ROS 2, or the [ros] extra")
    with ExitStack() as stack:
        yield Session(stack)
