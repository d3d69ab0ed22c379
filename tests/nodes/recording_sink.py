"""A camera whose outputs go to a list, for tests of node logic that need no DDS."""

import time
from types import SimpleNamespace

import numpy as np

from didh_ros.core.config import DehazeConfig
from didh_ros.core.exposure_compensation import ExposureCompensator
from didh_ros.io.messages.decoding import decode_image
from didh_ros.ros.nodes.camera_handler import CameraHandler
from didh_ros.ros.nodes.frame_sets import process_frame_set
from tests.synthetic_images import make_image_message

FRAME_INTERVAL = 1 / 30
STILL_INTERVAL = 2.0  # Longer than the maximum gap for temporal smoothing.


def make_header(seconds):
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=nanosec), frame_id="front")


def make_camera_info(width=0, height=0, binning=0, **roi):
    roi = {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0, **roi}
    return SimpleNamespace(
        header=make_header(0),
        width=width,
        height=height,
        binning_x=binning,
        binning_y=binning,
        roi=SimpleNamespace(**roi),
        k=np.array([400, 0, 319.5, 0, 400, 179.5, 0, 0, 1]),
        p=np.zeros(12),
    )


def add_noise(pixels, sigma, rng):
    noisy = pixels + rng.normal(0, sigma, pixels.shape)
    return noisy.round().clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)


class RecordingSink:
    """A `CameraSink` with its `CameraHandler`, on a simulated clock."""

    def __init__(self, topics=("dehazed/image",), **settings):
        self.topics, self.published, self.trigger_count, self.now = topics, {}, 0, 10.0
        self.handler = CameraHandler(DehazeConfig(backend="cpu", **settings), "/image_raw", self)

    def get_subscribed_outputs(self):
        return [output for output in self.handler.pipeline.outputs if output.topic in self.topics]

    def publish_content(self, output, content):
        is_fields = isinstance(content, dict)
        self.published[output.topic] = SimpleNamespace(**content) if is_fields else content

    def get_time(self):
        return time.time()

    def trigger_diagnostics(self):
        self.trigger_count += 1

    def receive_frame(self, pixels, encoding="rgb8", interval=STILL_INTERVAL, **fields):
        """Advance the clock by `interval`, and return a `ReceivedFrame`."""
        self.now += interval
        self.published = {}
        message = make_image_message(
            pixels, encoding, **{"header": make_header(self.now), **fields}
        )
        return self.handler.receive_message(message, self.now)

    def send_frame(self, *arguments, **fields):
        """Process one frame, and return `get_image()`."""
        process_frame_set([self.receive_frame(*arguments, **fields)], ExposureCompensator())
        return self.get_image()

    def get_image(self, topic="dehazed/image"):
        """Return the pixels published for the last frame, or None."""
        return decode_image(self.published[topic]).pixels if topic in self.published else None

    def build_report(self):
        return self.handler.build_report(["Image"], "Image")
