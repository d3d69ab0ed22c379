"""A node subprocess and a localhost-only peer, for the demo, the benchmarks and the tests."""

from __future__ import annotations

import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from didh_ros.ros import dds
from didh_ros.ros.nodes.runner import prepare_process

_REMOTE_DISCOVERY_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "CYCLONEDDS_URI",
    *dds.PROFILE_VARIABLES,
)
_TIMEOUT_SECONDS = 90.0  # Allows for compiling several models on a loaded machine.
Value = TypeVar("Value")


def configure_localhost_only() -> None:
    """Restrict discovery to localhost, including in child processes. Call it before ROS starts."""
    for name in _REMOTE_DISCOVERY_VARIABLES:
        os.environ.pop(name, None)
    # Other middleware, such as Zenoh, ignores the discovery range. Every ROS ships Fast DDS.
    if not re.search("fastrtps|cyclonedds", os.environ.get("RMW_IMPLEMENTATION", "fastrtps")):
        os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    prepare_process()


def wait_until(
    condition: Callable[[], Value], description: str, timeout: float = _TIMEOUT_SECONDS
) -> Value:
    """Poll `condition` and return its first truthy value. Raise TimeoutError after `timeout`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {description}")
        time.sleep(0.005)
    return value


class Peer:
    """A node that spins in a background thread. `namespace` defaults to a unique one."""

    def __init__(self, namespace: str | None = None) -> None:
        configure_localhost_only()
        import rclpy
        from rclpy.executors import SingleThreadedExecutor

        self.namespace = namespace or f"/didh_{uuid.uuid4().hex[:8]}"
        self._context = rclpy.Context()
        self._context.init(args=[])
        name = f"peer_{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node(name, namespace=self.namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._closing = False
        self._thread = threading.Thread(target=self._spin_executor, daemon=True)
        self._thread.start()

    def subscribe_queue(
        self,
        message_type: type,
        topic: str,
        transform: Callable[[Any], Any] = lambda message: message,
    ) -> queue.Queue[Any]:
        """Subscribe to `topic`, and return a queue of `transform(message)`."""
        received: queue.Queue[Any] = queue.Queue()
        self.node.create_subscription(message_type, topic, lambda m: received.put(transform(m)), 10)
        return received

    def close(self) -> None:
        """Stop spinning, and destroy the node."""
        self._closing = True
        self._executor.wake()
        self._thread.join()
        self.node.destroy_node()
        self._context.shutdown()

    def _spin_executor(self) -> None:
        from rclpy.exceptions import InvalidHandle

        while not self._closing:
            with suppress(InvalidHandle):  # Another thread destroyed a publisher during the wait.
                self._executor.spin_once(0.5)


class NodeProcess:
    """Runs the executable `name` in `namespace`, with `parameters` and extra ROS `arguments`."""

    def __init__(
        self,
        name: str,
        namespace: str,
        parameters: Mapping[str, Any] | None = None,
        arguments: Sequence[str] = (),
    ) -> None:
        self.name = name
        command = [sys.executable, "-m", "didh_ros.ros.nodes.runner", name, "--ros-args"]
        command += ["-r", f"__ns:={namespace}", "-r", f"/diagnostics:={namespace}/diagnostics"]
        for key, value in (parameters or {}).items():
            command += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
        self._log = tempfile.NamedTemporaryFile(prefix="didh-node-")  # noqa: SIM115
        self.process = subprocess.Popen([*command, *arguments], stdout=self._log, stderr=self._log)

    @property
    def log(self) -> str:
        """The process's stdout and stderr so far."""
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(
        self, condition: Callable[[], Value], description: str, timeout: float = _TIMEOUT_SECONDS
    ) -> Value:
        """Like `wait_until`, but raise ChildProcessError with the log if the node exits."""

        def check_while_alive() -> Value:
            if self.process.poll() is not None:
                raise ChildProcessError(f"the node exited: {self.log.strip()}")
            return condition()

        return wait_until(check_while_alive, description, timeout)

    def close(self) -> None:
        """Terminate the process, and kill it after a timeout."""
        self.process.terminate()
        try:
            self.process.wait(_TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            self._log.close()
