"""Publishes a node's reports on /diagnostics, at 1 Hz and on demand."""

from __future__ import annotations

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from didh_ros.ros.nodes.health import Report


def create_steady_timer(node: Node, period: float, callback: Callable[[], None]) -> None:
    """Call `callback` every `period` seconds, even while simulated time is paused."""
    node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def publish_diagnostics(
    node: Node, get_reports: Callable[[], dict[str, Report]]
) -> Callable[[], None]:
    """Publish `get_reports()`, keyed by hardware ID. Return a thread-safe publish trigger."""
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish_reports() -> None:
        current, name = get_reports(), node.get_fully_qualified_name()
        array = DiagnosticArray()
        array.header.stamp = node.get_clock().now().to_msg()
        array.status = [
            DiagnosticStatus(
                level=bytes([report.level]),
                name=name if len(current) == 1 else f"{name}: {hardware}",
                message=report.message,
                hardware_id=hardware,
                values=[KeyValue(key=key, value=value) for key, value in report.values.items()],
            )
            for hardware, report in current.items()
        ]
        publisher.publish(array)

    create_steady_timer(node, 1.0, publish_reports)
    return node.create_guard_condition(publish_reports).trigger
