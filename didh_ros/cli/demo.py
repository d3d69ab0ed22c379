"""`didh demo`."""

from __future__ import annotations

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from didh_ros.dehazer import Dehazer
from didh_ros.imaging.arrays import Array
from didh_ros.imaging.frames import Frame
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import read_image
from didh_ros.system.commands import Options, add_command
from didh_ros.system.files import check_overwrite
from didh_ros.system.resources import SAMPLE_IMAGE

_DEFAULT_OUTPUT_PATH = Path("didh_demo.jpg")


def add_commands(commands: Any) -> None:
    """Register `demo` with the subparsers `commands`."""
    parser = add_command(commands, "demo", run_demo)
    parser.add_argument(
        "destination", metavar="OUT", nargs="?", type=Path, default=_DEFAULT_OUTPUT_PATH
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace a file that exists.")
    parser.add_argument("--no-ros", action="store_true", help="Call the library, not the node.")


def run_demo(options: Options) -> int:
    """Dehaze the sample image, through the node if ROS is installed, and write a comparison."""
    replace = options.overwrite or options.destination == _DEFAULT_OUTPUT_PATH
    check_overwrite(SAMPLE_IMAGE, options.destination, replace)
    hazy, _ = read_image(SAMPLE_IMAGE)
    if find_spec("rclpy") and not options.no_ros:
        route, (clear, haze) = "dehaze_node", _dehaze_through_node(hazy)
    else:
        result = Dehazer(backend="cpu")(hazy, bgr=True)
        route, clear, haze = "the library, without ROS", result.image, result.haze
    write_image(
        options.destination, np.hstack([_draw_label(hazy, "camera"), _draw_label(clear, "dehazed")])
    )
    print(f"dehazed through {route}, haze level {haze:.2f}: see {options.destination}")
    return 0


def _dehaze_through_node(hazy: Array) -> tuple[Array, float]:
    from sensor_msgs.msg import Image
    from std_msgs.msg import Float32, Header

    from didh_ros.io.messages import topics
    from didh_ros.io.messages.decoding import decode_image
    from didh_ros.ros.nodes.endpoints import build_image_message
    from didh_ros.ros.nodes.harness import NodeProcess, Peer

    message = build_image_message(Frame(hazy), Header())
    with closing(Peer()) as peer, closing(NodeProcess("dehaze_node", peer.namespace)) as node:
        images, levels = (
            peer.subscribe_queue(Image, topics.IMAGE_OUT),
            peer.subscribe_queue(Float32, topics.HAZE_OUT),
        )
        camera = peer.node.create_publisher(Image, topics.IMAGE_IN, 1)
        peer.node.create_timer(0.1, lambda: camera.publish(message))
        node.wait_until(lambda: images.qsize() and levels.qsize(), "the dehazed image")
        return decode_image(images.get()).pixels, levels.get().data


def _draw_label(image: Array, text: str) -> Array:
    image = image.copy()
    cv2.rectangle(image, (0, 0), (190, 52), (0, 0, 0), cv2.FILLED)
    cv2.putText(
        image, text, (14, 37), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (255, 255, 255), 2, cv2.LINE_AA
    )
    return image
