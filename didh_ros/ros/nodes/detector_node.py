"""`detector_node`: runs an object detector on the dehazer's output, and publishes its boxes."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from didh_ros import detection
from didh_ros.detection import Detection
from didh_ros.errors import FrameError
from didh_ros.imaging.frames import Frame
from didh_ros.io.images import to_rgb8
from didh_ros.io.messages import topics
from didh_ros.io.messages.decoding import decode_image
from didh_ros.ros.nodes import parameters
from didh_ros.ros.nodes.diagnostics import create_steady_timer
from didh_ros.ros.nodes.endpoints import MatchedSubscription, build_image_message, create_output
from didh_ros.settings import AUTOSTART, Setting

HEADER_TOPIC = "detections/header"
_SETTINGS: tuple[Setting[Any], ...] = (
    Setting(
        "detector",
        detection.DEFAULT_DETECTOR,
        "A Hugging Face model, FILE.onnx, or FILE.py:FACTORY.",
    ),
    Setting("labels", "", detection.LABELS_DESCRIPTION),
    Setting(
        "min_score",
        detection.CONFIDENCE_THRESHOLD,
        "The minimum score of a published detection.",
        (0, 1),
    ),
    AUTOSTART,
)
_QOS_REFRESH_SECONDS = 0.5


def create_nodes() -> list[Node]:
    """Create the node. Raises ValueError for an invalid setting or a detector that cannot load."""
    node = parameters.NodeWithSettings("detector_node", _SETTINGS)
    detect = _load_detector(node.values["detector"], node.values["labels"])
    min_score = node.values["min_score"]

    def build_annotated_image(detections: list[Detection], header: Header, image: Any) -> Image:
        drawn = detection.draw_detections(image, detections, min_score)
        return build_image_message(Frame(drawn, bgr=False), header)

    outputs: list[tuple[Any, Any]] = [
        (create_output(node, Header, HEADER_TOPIC), lambda _detections, header, _image: header),
        (create_output(node, Image, "detections/image"), build_annotated_image),
    ]
    if find_spec("vision_msgs"):
        from vision_msgs.msg import Detection2DArray

        publisher = create_output(node, Detection2DArray, "detections")
        outputs.insert(
            0, (publisher, lambda boxes, header, _: build_detection_array(boxes, header))
        )
    else:
        node.get_logger().warning("vision_msgs is not installed, so `detections` is not published")

    def on_image(message: Image) -> None:
        subscribed = [output for output in outputs if output[0].get_subscription_count()]
        if not (node.is_active and subscribed):
            return
        try:
            frame = decode_image(message)
        except FrameError as error:
            node.get_logger().error(str(error), throttle_duration_sec=5.0)
            return
        image = to_rgb8(frame.pixels, frame.bgr)
        detections = detection.filter_confident(detect(image), min_score)
        for publisher, build_message in subscribed:
            publisher.publish(build_message(detections, message.header, image))

    # With a fused detector the input is remapped to a camera, which may be best-effort.
    subscription = MatchedSubscription(
        node, Image, node.resolve_topic_name(topics.IMAGE_OUT), on_image
    )
    create_steady_timer(node, _QOS_REFRESH_SECONDS, subscription.refresh_qos)
    return [node]


def build_detection_array(detections: Sequence[Detection], header: Header) -> Any:
    """Return a `vision_msgs/Detection2DArray` whose `class_id` fields hold the class names."""
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

    array = Detection2DArray(header=header)
    for (left, top, right, bottom), score, label in detections:
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = label, float(score)
        message = Detection2D(header=header, results=[result])
        centre = message.bbox.center.position
        centre.x, centre.y = (left + right) / 2, (top + bottom) / 2
        message.bbox.size_x, message.bbox.size_y = float(right - left), float(bottom - top)
        array.detections.append(message)
    return array


def _load_detector(name: str, labels: str) -> detection.Detector:
    try:
        return detection.load_detector(name, detection.parse_labels(labels))
    except Exception as error:  # A factory is the user's code, and can raise anything.
        raise ValueError(
            f"cannot load detector {name!r}: {type(error).__name__}: {error}"
        ) from error
