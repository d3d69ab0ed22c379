"""Camera-to-detections latency of a detector: alone, fused, and behind a separate dehazer."""

from __future__ import annotations

import logging
import queue
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import onnx

from didh_ros import detection
from didh_ros.bench import speed
from didh_ros.core.config import DehazeConfig
from didh_ros.detection.fusion import fuse_detector
from didh_ros.detection.onnx_detector import OnnxDetector
from didh_ros.errors import ModelError
from didh_ros.imaging.frames import Frame
from didh_ros.io.images import to_rgb8
from didh_ros.io.messages import topics
from didh_ros.pipeline import Pipeline

ALONE, FUSED, SEPARATE = "detector alone", "fused graph", "dehazer, then detector"
IN_PROCESS, THROUGH_ROS = "in one process", "through ROS nodes"
_MIN_LIVE_ROUNDS = 5
_RESULT_TIMEOUT_SECONDS = 120.0
_log = logging.getLogger("didh_ros")


@contextmanager
def write_fused_file(
    detect: detection.Detector, frame: Frame, config: DehazeConfig
) -> Iterator[str | None]:
    """Yield the path of a temporary fused export of `detect`, or None if it cannot be fused."""
    with tempfile.TemporaryDirectory() as directory:
        path, size = None, (frame.pixels.shape[1], frame.pixels.shape[0])
        if isinstance(detect, OnnxDetector):
            try:
                fused = fuse_detector(detect.specialize_file(size), size, config, is_gpu=False)
                path = f"{directory}/fused.onnx"
                onnx.save(fused, Path(path))
            except ModelError as error:
                _log.warning("the fused graph is not timed: %s", error)
        yield path


def measure_in_process(
    frames: Sequence[Frame],
    config: DehazeConfig,
    detectors: Mapping[str, detection.Detector],
    seconds: float,
) -> list[dict[str, Any]]:
    """Time `detectors`, keyed by ALONE and FUSED, and SEPARATE, for `seconds` each, interleaved."""

    def detect_frame(detect: detection.Detector, frame: Frame) -> object:
        return detect(to_rgb8(frame.pixels, frame.bgr))

    def dehaze_and_detect(frame: Frame) -> object:
        dehazed = pipeline.dehaze_frame(frame, next(stamps)).image
        return detectors[ALONE](to_rgb8(dehazed, frame.bgr))

    stamps = count(0, 1 / speed.STREAM_RATE)
    methods = {
        name: speed.TimedMethod(partial(detect_frame, detect)) for name, detect in detectors.items()
    }
    methods[SEPARATE] = speed.TimedMethod(dehaze_and_detect)
    with closing(Pipeline(replace(config, camera=frames[0].sensor.name))) as pipeline:
        speed.run_rounds(list(methods.values()), frames, seconds)
    return _build_rows(IN_PROCESS, frames[0], {name: m.seconds for name, m in methods.items()})


def measure_through_ros(
    frames: Sequence[Frame],
    config: DehazeConfig,
    detector_names: Mapping[str, str],
    seconds: float,
) -> list[dict[str, Any]]:
    """Time from publishing a frame until `detector_node` reports it, for about `seconds` each.

    `detector_names` are keyed by ALONE and FUSED. The chains are interleaved with one frame in
    flight, so the times include no queueing.
    """
    from sensor_msgs.msg import Image
    from std_msgs.msg import Header

    from didh_ros.bench.live import start_node
    from didh_ros.ros.nodes.detector_node import HEADER_TOPIC
    from didh_ros.ros.nodes.endpoints import build_image_message
    from didh_ros.ros.nodes.harness import NodeProcess, Peer

    messages = [build_image_message(frame, Header()) for frame in frames]
    chains: dict[str, _NodeChain] = {}
    latencies: dict[str, list[float]] = {}
    with ExitStack() as stack:
        peer = stack.enter_context(closing(Peer()))
        for name, detector in {**detector_names, SEPARATE: detector_names[ALONE]}.items():
            namespace = f"{peer.namespace}/chain_{len(chains)}"
            parameters = {"detector": detector}
            nodes = [
                stack.enter_context(closing(NodeProcess("detector_node", namespace, parameters)))
            ]
            if name == SEPARATE:
                nodes.append(stack.enter_context(closing(start_node(namespace, frames[0], config))))
            topic = topics.IMAGE_IN if name == SEPARATE else topics.IMAGE_OUT
            publisher = peer.node.create_publisher(Image, f"{namespace}/{topic}", 1)
            results = peer.subscribe_queue(
                Header, f"{namespace}/{HEADER_TOPIC}", lambda header: (header, time.monotonic())
            )
            chains[name] = _NodeChain(nodes, publisher, results)
        for chain in chains.values():
            chain.wait_until_ready(messages[0])
        deadline = time.monotonic() + seconds * len(chains)
        for index in count():
            if index >= _MIN_LIVE_ROUNDS and time.monotonic() > deadline:
                break
            for name, chain in chains.items():
                latency = chain.measure_frame(messages[index % len(messages)])
                latencies.setdefault(name, []).append(latency)
    return _build_rows(THROUGH_ROS, frames[0], latencies)


class _NodeChain:
    """The node processes between one image publisher and one queue of (header, arrival time)."""

    def __init__(self, nodes: Sequence[Any], publisher: Any, results: Any) -> None:
        self._nodes, self._publisher, self._results = nodes, publisher, results

    def wait_until_ready(self, message: Any) -> None:
        """Publish `message` until one gets through, as discovery drops the first few."""

        def try_frame() -> bool:
            self._publish_frame(message)
            time.sleep(0.25)
            for node in self._nodes:
                node.wait_until(lambda: True, "")  # Raises with the node's log if it has exited.
            return not self._results.empty()

        self._nodes[0].wait_until(try_frame, "the first detections", _RESULT_TIMEOUT_SECONDS)
        self.measure_frame(message)

    def measure_frame(self, message: Any) -> float:
        """Publish `message`, and return the seconds until its result. Raises TimeoutError."""
        start = self._publish_frame(message)
        while True:
            try:
                header, arrival = self._results.get(timeout=_RESULT_TIMEOUT_SECONDS)
            except queue.Empty:
                log = " ".join(node.log.strip() for node in self._nodes)
                raise TimeoutError(f"detector_node returned no result for a frame: {log}") from None
            if header.stamp == message.header.stamp:
                return arrival - start

    def _publish_frame(self, message: Any) -> float:
        stamp, nanoseconds = message.header.stamp, time.monotonic_ns()
        stamp.sec, stamp.nanosec = divmod(nanoseconds, 10**9)
        self._publisher.publish(message)
        return nanoseconds / 1e9


def _build_rows(
    route: str, frame: Frame, seconds: Mapping[str, Sequence[float]]
) -> list[dict[str, Any]]:
    percentiles = {name: speed.compute_percentiles_ms(times) for name, times in seconds.items()}
    return [
        {"route": route, "size": "{1}x{0}".format(*frame.pixels.shape), "chain": name}
        | times
        | {"over_detector": times["p50_ms"] / percentiles[ALONE]["p50_ms"]}
        for name, times in percentiles.items()
    ]
