"""A node process's entry point: environment, logging, signals and exit status."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from didh_ros.errors import BackendError, ModelError
from didh_ros.ros import dds
from didh_ros.system.memory import configure_allocator

STARTUP_FAILURE_STATUS = 2
_SIGNAL_POLL_SECONDS = 0.5
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _RosLogHandler(logging.Handler):
    """Forwards library records to the ROS logger. rclpy requires one severity per call site."""

    def __init__(self, logger: Callable[[], Any]) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            self._logger().error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            self._logger().warning(record.getMessage())
        else:
            self._logger().info(record.getMessage())


def prepare_process() -> None:
    """Set the DDS profile and the allocator thresholds. Call it before `rclpy.init`."""
    os.environ.update(dds.get_profile_environment(os.environ))
    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
    configure_allocator()


def run_node(name: str) -> int:
    """Run the nodes of `didh_ros.ros.nodes.<name>` until a signal. Return the exit status."""
    stop_requests: list[int] = []
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: stop_requests.append(number))
    prepare_process()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    try:
        # rclpy's own handlers would shut down the context while a frame is being published.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        print(f"{name}: cannot read the ROS arguments: {error}", file=sys.stderr)
        return STARTUP_FAILURE_STATUS
    logger = rclpy.logging.get_logger(name)
    library_log = logging.getLogger("didh_ros")
    library_log.setLevel(logging.INFO)
    library_log.addHandler(_RosLogHandler(lambda: logger))
    try:
        nodes = import_module(f"didh_ros.ros.nodes.{name}").create_nodes()
    except (ValueError, ModelError, BackendError, OSError) as error:
        logger.fatal(str(error))
        return STARTUP_FAILURE_STATUS
    logger = nodes[-1].get_logger()
    executor = SingleThreadedExecutor()
    for node in nodes:
        executor.add_node(node)
    while not stop_requests:
        executor.spin_once(_SIGNAL_POLL_SECONDS)
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(run_node(sys.argv[1]))
