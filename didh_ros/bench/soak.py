"""Runs a node process for many frames with injected faults, and checks its output."""

from __future__ import annotations

import queue
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from tqdm import trange

from didh_ros.bench.live import start_node
from didh_ros.bench.speed import get_resident_bytes
from didh_ros.core.config import DehazeConfig
from didh_ros.evaluation.sources import resize_frame
from didh_ros.imaging.frames import Frame
from didh_ros.io.messages import topics
from didh_ros.ros.nodes.endpoints import build_image_message
from didh_ros.ros.nodes.harness import NodeProcess, Peer

_SEGMENT_COUNT, _SIZE_COUNT = 10, 7
_FRAME_INTERVAL_NS = 33_333_333
_RECOVERY_FRAMES = 30  # One second of stamps.
_MAX_BRIGHTNESS_ERROR = 3.0
_MAX_GROWTH_MB = 10.0
_MAX_LATENCY_DRIFT = 1.5
_REPLY_TIMEOUT_SECONDS = 10.0  # A frame of a new size waits for its model to compile.
_BAD_FIELDS: tuple[dict[str, Any], ...] = (
    {"step": 1},
    {"height": 0},
    {"width": 100_000, "height": 100_000},
    {"height": 5000},
    {"encoding": "nonsense"},
    {"encoding": "32FC1"},
)


class _Camera:
    """Sends each frame after the last one's reply, so the node is never idle and drops none."""

    def __init__(self, peer: Peer, node: NodeProcess, frame: Frame, names: Sequence[str]) -> None:
        """Every frame is published on each of the topics in `names`."""
        self._peer, self._node, self._default_frame, self._names = peer, node, frame, names
        self._queues = [
            peer.subscribe_queue(
                Image,
                topics.get_output_topic(name, topics.IMAGE_OUT, names),
                _summarize_reply,
            )
            for name in names
        ]
        self._publishers = [peer.node.create_publisher(Image, name, 1) for name in names]
        self._info_publisher = peer.node.create_publisher(
            CameraInfo, topics.list_info_topics(f"{peer.namespace}/{names[0]}")[0], 1
        )
        self._lifecycle_client = peer.node.create_client(ChangeState, f"{node.name}/change_state")
        self._brightness = 0.0
        self._message = build_image_message(frame, Header())
        self._sent_count, self._reliable, self._epoch = 0, True, 0
        self._latest_numbers = [-1] * len(names)
        self.counts: Counter[str] = Counter()
        self.faults: dict[str, Callable[[], None]] = {
            "bad frames": self._send_bad_frames,
            "another size and depth": self._change_format,
            "restart with other QoS": self._restart_publishers,
            "stamps go back": self._rewind_stamps,
            "node frozen": self._suspend_node,
            "outliers in a 12-bit stream": self._send_outliers,
            "one camera misbehaves": self._disturb_last_camera,
            "bad camera_info": self._send_bad_info,
            "invalid lifecycle request": self._request_invalid_transition,
        }
        self._wait_for_frames()
        # Fills the node's cache of compiled formats, which would otherwise count as a leak.
        for _ in range(_SIZE_COUNT):
            self._change_format()
        self._send_outliers()

    def measure_round_trip(
        self, message: Image | None = None, timeout: float = _REPLY_TIMEOUT_SECONDS
    ) -> float | None:
        """Send `message` on every topic. Return the latency in seconds, or None after `timeout`."""
        start = time.monotonic()
        self._send_frame(message or self._message)
        if all(self._receive_reply(index, timeout) for index in range(len(self._queues))):
            return time.monotonic() - start
        return None

    def _receive_reply(self, index: int, timeout: float = _REPLY_TIMEOUT_SECONDS) -> bool:
        try:
            while self._latest_numbers[index] != self._sent_count:
                number, self._brightness = self._queues[index].get(timeout=timeout)
                self.counts["out_of_order"] += number <= self._latest_numbers[index]
                self.counts["bad_frames_published"] += number < 0
                self._latest_numbers[index] = number
        except queue.Empty:
            return False
        return True

    def _send_frame(self, message: Image, number: int | None = None) -> None:
        self._sent_count += 1
        self._set_header(message, self._sent_count if number is None else number)
        for publisher in self._publishers:
            publisher.publish(message)

    def _set_header(self, message: Image, number: int, stamp_ns: int | None = None) -> None:
        if stamp_ns is None:
            stamp_ns = (self._sent_count - self._epoch) * _FRAME_INTERVAL_NS
        message.header.frame_id = str(number)
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)

    def _exchange_frames(self, frame: Frame, count: int = 1) -> None:
        message = build_image_message(frame, Header())
        self.counts["missing"] += sum(
            self.measure_round_trip(message) is None for _ in range(count)
        )

    def _wait_for_frames(self) -> None:
        # The first frames may be lost, and a slow machine needs the longer timeouts.
        timeouts = cycle((0.2, 0.5, 2.0))
        self._node.wait_until(
            lambda: self.measure_round_trip(timeout=next(timeouts)), "frames to flow again"
        )

    def _send_bad_frames(self) -> None:
        for fields in _BAD_FIELDS:
            message = build_image_message(self._default_frame, Header())
            for name, value in fields.items():
                setattr(message, name, value)
            self._send_frame(message, number=-1)
            time.sleep(0.005)

    def _change_format(self) -> None:
        other = resize_frame(self._default_frame, (160 + 8 * (self._sent_count % _SIZE_COUNT), 120))
        self._exchange_frames(_convert_to_12_bits(other))

    def _send_outliers(self) -> None:
        """Check that the output's brightness is restored within a second of corrupt frames."""
        frame = _convert_to_12_bits(self._default_frame)
        self._exchange_frames(frame, 3)
        expected_brightness, hot_pixels = self._brightness, frame.pixels.copy()
        hot_pixels[0, 0] = 65535
        noise = np.random.default_rng(self._sent_count).integers(
            0, 2**16, frame.pixels.shape, np.uint16
        )
        for pixels in (noise, hot_pixels, np.full_like(noise, 240)):
            self._exchange_frames(replace(frame, pixels=pixels))
        self._exchange_frames(frame, _RECOVERY_FRAMES)
        error = abs(self._brightness - expected_brightness)
        self.counts["not_recovered"] += error > _MAX_BRIGHTNESS_ERROR

    def _disturb_last_camera(self) -> None:
        """Give the last camera repeated stamps, late stamps and empty frames, 5 frames of each."""
        for fault in np.repeat(["repeated", "late", "empty"], 5):
            self._sent_count += 1
            self._set_header(self._message, self._sent_count)
            for publisher in self._publishers[:-1]:
                publisher.publish(self._message)
            if fault == "empty":
                self._publishers[-1].publish(Image(header=Header(frame_id="-1")))
            else:
                late_ns = (self._sent_count - self._epoch) * _FRAME_INTERVAL_NS + 50_000_000
                self._set_header(self._message, self._sent_count, late_ns if fault == "late" else 1)
                self._publishers[-1].publish(self._message)
            for index in range(len(self._queues) - int(fault == "empty")):
                self.counts["missing"] += not self._receive_reply(index)

    def _send_bad_info(self) -> None:
        self._info_publisher.publish(CameraInfo(width=1, height=480))

    def _request_invalid_transition(self) -> None:
        self._node.wait_until(self._lifecycle_client.service_is_ready, "the lifecycle service")
        request = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_CONFIGURE))
        self._node.wait_until(self._lifecycle_client.call_async(request).done, "its response")

    def _restart_publishers(self) -> None:
        for publisher in self._publishers:
            self._peer.node.destroy_publisher(publisher)
        self._reliable = not self._reliable
        reliability = (
            ReliabilityPolicy.RELIABLE if self._reliable else ReliabilityPolicy.BEST_EFFORT
        )
        qos = QoSProfile(depth=1, reliability=reliability)
        self._publishers = [self._peer.node.create_publisher(Image, n, qos) for n in self._names]
        time.sleep(0.6)
        self._wait_for_frames()

    def _rewind_stamps(self) -> None:
        self._epoch = self._sent_count

    def _suspend_node(self) -> None:
        self._node.process.send_signal(signal.SIGSTOP)
        for _ in range(5):
            self._send_frame(self._message)
        time.sleep(0.2)
        self._node.process.send_signal(signal.SIGCONT)
        self._wait_for_frames()


def _summarize_reply(message: Image) -> tuple[int, float]:
    """Return (frame number, mean brightness)."""
    return int(message.header.frame_id), float(np.frombuffer(message.data, np.uint8)[::7].mean())


def _convert_to_12_bits(frame: Frame) -> Frame:
    return replace(frame, pixels=np.rint(frame.pixels * (4095 / 255)).astype(np.uint16))


def run_soak(
    frame: Frame, config: DehazeConfig, frames: int, fault_every: int, synchronized: bool = False
) -> dict[str, Any]:
    """Send the uint8 `frame` to a node `frames` times, with a fault every `fault_every` frames.

    With `synchronized`, the node is a `rig_node` with two cameras. Returns failure counts, latency
    drift, memory growth, `passed` and a `timeline`. The first tenth of the run is the warm-up.
    """
    per_segment = max(frames // _SEGMENT_COUNT, 1)
    latencies: list[float] = []
    timeline = []
    pair = ("left_image", "right_image") * synchronized
    with closing(Peer()) as peer, closing(start_node(peer.namespace, frame, config, pair)) as node:
        camera = _Camera(peer, node, frame, pair or [topics.IMAGE_IN])
        faults = list(camera.faults.values())
        frame_number = 0
        try:
            for frame_number in trange(1, frames + 1, unit="frame", mininterval=2):
                if frame_number % fault_every == 0:
                    faults[frame_number // fault_every % len(faults)]()
                    camera.counts["faults"] += 1
                if (latency := camera.measure_round_trip()) is None:
                    camera.counts["missing"] += 1
                    node.wait_until(lambda: True, "the node")
                else:
                    latencies.append(latency)
                if frame_number % per_segment == 0 and latencies:
                    memory = get_resident_bytes(node.process.pid) / 1e6
                    timeline.append(
                        {
                            "frames": frame_number,
                            "p50_ms": np.median(latencies) * 1e3,
                            "memory_mb": memory,
                        }
                    )
                    latencies.clear()
        except (ChildProcessError, TimeoutError):
            camera.counts["crashes"] += 1
    steady_state = timeline[1:] or timeline or [{"p50_ms": 1.0, "memory_mb": 0.0}]
    third = max(len(steady_state) // 3, 1)
    early, late = (
        np.median([row["p50_ms"] for row in rows])
        for rows in (steady_state[:third], steady_state[-third:])
    )
    growth = steady_state[-1]["memory_mb"] - (timeline or steady_state)[0]["memory_mb"]
    failures = {
        name: camera.counts[name]
        for name in ("crashes", "out_of_order", "missing", "bad_frames_published", "not_recovered")
    }
    return {
        "frames": frame_number,
        "faults": camera.counts["faults"],
        **failures,
        "latency_late_over_early": float(late / early),
        "memory_growth_mb": growth,
        "passed": bool(
            not any(failures.values())
            and growth < _MAX_GROWTH_MB
            and late < early * _MAX_LATENCY_DRIFT
        ),
        "timeline": timeline,
    }
