"""Latency through real topics, from a camera process through the node to this process."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sensor_msgs.msg import Image
from std_msgs.msg import Header

from didh_ros.bench.speed import compute_percentiles_ms
from didh_ros.core.config import DehazeConfig
from didh_ros.imaging.frames import Frame
from didh_ros.io.messages import topics
from didh_ros.io.messages.decoding import convert_stamp_to_seconds
from didh_ros.ros.nodes.endpoints import build_image_message
from didh_ros.ros.nodes.harness import NodeProcess, Peer, wait_until

_WARM_UP, _MEASURED = "warm-up", "measured"
_IDLE_SECONDS = 2.0


def start_node(
    namespace: str, frame: Frame, config: DehazeConfig, rig: Sequence[str] = ()
) -> NodeProcess:
    """Start the dehazing node for `frame`. With `rig`, one node synchronizes those topics."""
    config = replace(config, camera=frame.sensor.name, bits=frame.bits or config.bits)
    values = asdict(config)
    if not config.is_mosaic:
        del values["camera"]
    if rig:
        values["polar_topic" if config.is_mosaic else "rgb_topic"] = ",".join(rig)
    name = "rig_node" if rig else "polar_node" if config.is_mosaic else "dehaze_node"
    return NodeProcess(name, namespace, values)


def measure_latency(
    frames: Sequence[Frame],
    config: DehazeConfig,
    rate: float,
    seconds: float,
    cameras: int = 1,
) -> dict[str, Any]:
    """Time from just before `publish` until the subscriber's callback has the whole message."""
    frame_count = max(round(rate * seconds), 1)
    processes = multiprocessing.get_context("spawn")
    ready, warmed_up = processes.Event(), processes.Event()
    with ExitStack() as stack:
        peer = stack.enter_context(closing(Peer()))
        namespaces = [f"{peer.namespace}/camera_{index}" for index in range(cameras)]
        queues = [
            peer.subscribe_queue(Image, f"{namespace}/{topics.IMAGE_OUT}", _get_latency_sample)
            for namespace in namespaces
        ]
        player = processes.Process(
            target=_publish_frames, args=(namespaces, frames, rate, frame_count, ready, warmed_up)
        )
        player.start()
        stack.callback(player.kill)
        wait_until(ready.is_set, "the camera")
        started = time.monotonic()
        nodes = [stack.enter_context(closing(start_node(n, frames[0], config))) for n in namespaces]
        nodes[0].wait_until(lambda: all(received.qsize() for received in queues), "the first frame")
        first_frame = time.monotonic() - started
        nodes[0].wait_until(
            lambda: all(received.qsize() > min(rate, 15) for received in queues), "frames"
        )
        cpu_at_start = _read_cpu_seconds(nodes[0])
        warmed_up.set()
        player.join()
        cpu_at_end = _read_cpu_seconds(nodes[0])
        time.sleep(_IDLE_SECONDS)
        idle = (_read_cpu_seconds(nodes[0]) - cpu_at_end) / _IDLE_SECONDS
    arrivals = sorted(
        sample[1:] for received in queues for sample in received.queue if sample[0] == _MEASURED
    )
    latencies = [latency for _, latency in arrivals]
    return {
        "node": "dehazing" if config.enabled else "forwarding",
        "size": "{1}x{0}".format(*frames[0].pixels.shape),
        "rate_hz": rate,
        "sent": frame_count * cameras,
        "dropped": frame_count * cameras - len(arrivals),
        **(compute_percentiles_ms(latencies) if latencies else {}),
        "cpu_ms": (cpu_at_end - cpu_at_start) / frame_count * 1e3,
        "first_frame_s": first_frame,
        "idle_cpu_percent": idle * 100,
        "over_time": [[sent - arrivals[0][0], latency * 1e3] for sent, latency in arrivals],
    }


def _get_latency_sample(message: Image) -> tuple[str, float, float]:
    sent = convert_stamp_to_seconds(message.header.stamp)
    return message.header.frame_id, sent, time.monotonic() - sent


def _read_cpu_seconds(node: NodeProcess) -> float:
    fields = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _publish_frames(
    namespaces: list[str],
    frames: Sequence[Frame],
    rate: float,
    frame_count: int,
    ready: Any,
    warmed_up: Any,
) -> None:
    """Publish `frames` at `rate` in each of `namespaces`, with evenly staggered phases."""
    with closing(Peer()) as peer:
        names = (f"{namespace}/{topics.IMAGE_IN}" for namespace in namespaces)
        publishers = [peer.node.create_publisher(Image, name, 1) for name in names]
        messages = [build_image_message(frame, Header()) for frame in frames]
        ready.set()
        deadline, index = time.monotonic(), 0
        while frame_count:
            message, measured = messages[index % len(messages)], warmed_up.is_set()
            message.header.frame_id = _MEASURED if measured else _WARM_UP
            for publisher in publishers:
                deadline += 1 / rate / len(publishers)
                time.sleep(max(deadline - time.monotonic(), 0))
                stamp = message.header.stamp
                stamp.sec, stamp.nanosec = divmod(time.monotonic_ns(), 10**9)
                if publisher.get_subscription_count():
                    publisher.publish(message)
            index, frame_count = index + 1, frame_count - measured
        time.sleep(0.5)
