import sys
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from didh_ros.detection import Detection, yolo_ros


def test_node_filters_by_score_and_accepts_a_best_effort_camera(ros, tmp_path):
    from rclpy.qos import ReliabilityPolicy
    from std_msgs.msg import Header

    boxes = [((2, 30, 10, 40), 0.4, "car"), ((20, 30, 28, 40), 0.2, "car")]
    (tmp_path / "mine.py").write_text(f"make = lambda: lambda rgb: {boxes}")
    ros.start_node("detector_node", detector=f"{tmp_path}/mine.py:make", min_score=0.3)
    headers = ros.subscribe_queue("detections/header", Header)
    drawn = ros.send_and_receive(
        ros.create_camera("dehazed/image", reliability=ReliabilityPolicy.BEST_EFFORT),
        ros.make_message(np.zeros((48, 32, 3), np.uint8)),
        ros.subscribe_queue("detections/image"),
    )
    assert np.reshape(drawn.data, (48, 32, 3))[35, [2, 20], 1].tolist() == [255, 0]
    ros.node.wait_until(lambda: drawn.header in list(headers.queue), "the header")


def test_any_failure_to_load_is_a_startup_failure(ros, tmp_path):
    from didh_ros.ros.nodes.runner import STARTUP_FAILURE_STATUS

    (tmp_path / "mine.py").write_text("import absent_package")
    node = ros.start_node("detector_node", detector=f"{tmp_path}/mine.py:make")
    assert node.process.wait(60) == STARTUP_FAILURE_STATUS
    assert "absent_package" in node.log
    assert "Traceback" not in node.log


def create_message_class(**fields):
    """A class with only `fields`, each given as a default factory."""
    namespace = {name: field(default_factory=factory) for name, factory in fields.items()}
    annotations = {"__annotations__": dict.fromkeys(fields, object)}
    return dataclass(type("Message", (), namespace | annotations), slots=True)


def test_detection_array_has_the_fields_of_vision_msgs(monkeypatch):
    pytest.importorskip("rclpy", reason="needs ROS 2, or the [ros] extra")
    from didh_ros.ros.nodes.detector_node import build_detection_array

    # vision_msgs has no wheel, so these classes repeat the fields of its version 4.
    pose = create_message_class(position=create_message_class(x=float, y=float), theta=float)
    box = create_message_class(center=pose, size_x=float, size_y=float)
    hypothesis = create_message_class(class_id=str, score=float)
    messages = SimpleNamespace(
        Detection2DArray=create_message_class(header=str, detections=list),
        Detection2D=create_message_class(header=str, results=list, bbox=box, id=str),
        ObjectHypothesisWithPose=create_message_class(hypothesis=hypothesis),
    )
    monkeypatch.setitem(sys.modules, "vision_msgs.msg", messages)
    array = build_detection_array([Detection((20, 30, 60, 50), 0.9, "car")], "the header")
    [message] = array.detections
    assert array.header == message.header == "the header"
    assert (message.bbox.center.position.x, message.bbox.center.position.y) == (40, 40)
    assert (message.bbox.size_x, message.bbox.size_y) == (40, 20)
    assert message.results[0].hypothesis == hypothesis("car", 0.9)


def test_yolo_ros_receives_the_dehazed_topic_in_both_versions(tmp_path):
    arguments = (tmp_path, "/front/dehazed/image", "cpu", tmp_path / "generated.yaml")
    assert "input_image_topic:=/front/dehazed/image" in yolo_ros.build_launch_command(*arguments)

    defaults = {
        "plugins": ["detection", "detection3d", "debug"],
        "cameras": ["cam0"],
        "cam0": {"rgb": {"topic": "/rgb"}, "depth": {"topic": "/depth"}},
        "detection": {"provider": "cuda"},
        "detection3d": {"cameras": ["cam0"]},
    }
    (tmp_path / "config").mkdir()
    defaults_path = tmp_path / "config/yolo.yaml"
    defaults_path.write_text(yaml.safe_dump({"/yolo/yolo_node": {"ros__parameters": defaults}}))
    command = yolo_ros.build_launch_command(*arguments)
    assert {f"params_file:={arguments[-1]}", "provider:=cpu"} <= set(command)
    assert yaml.safe_load(arguments[-1].read_text())["/yolo/yolo_node"]["ros__parameters"] == {
        "plugins": ["detection", "debug"],
        "cameras": ["cam0"],
        "cam0": {"rgb": {"topic": "/front/dehazed/image", "reliability": 1}},
        "detection": {"provider": "cuda"},
    }
    defaults_path.write_text("other_node: {}")
    with pytest.raises(ValueError, match="not in the format of yolo_ros 5"):
        yolo_ros.build_launch_command(*arguments)
