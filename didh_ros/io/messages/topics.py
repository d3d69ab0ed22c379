"""Topic names. Outputs are siblings of the input: /front/image_raw, /front/dehazed/image."""

from __future__ import annotations

import re
from collections.abc import Collection

IMAGE_IN = "image_raw"
INFO_IN = "camera_info"
IMAGE_OUT = "dehazed/image"
INFO_OUT = "dehazed/camera_info"
HAZE_OUT = "dehazed/haze"
COMPRESSED = "/compressed"


def get_base_topic(image_topic: str) -> str:
    """Return `image_topic` without its transport suffix."""
    return re.sub(r"(?<=.)/(compressed|zstd|ffmpeg|foxglove|h26[45])$", "", image_topic)


def get_sibling_topic(image_topic: str, name: str) -> str:
    """Return the topic `name` in the namespace of `image_topic`."""
    parent, slash, _ = get_base_topic(image_topic).rpartition("/")
    return parent + slash + name


def get_output_topic(image_topic: str, name: str, rig: Collection[str]) -> str:
    """Return the sibling `name`, or a subtopic if another camera in `rig` shares the namespace."""
    siblings = {
        get_base_topic(topic)
        for topic in rig
        if get_sibling_topic(topic, "") == get_sibling_topic(image_topic, "")
    }
    return (
        f"{get_base_topic(image_topic)}/{name}"
        if len(siblings) > 1
        else get_sibling_topic(image_topic, name)
    )


def list_info_topics(image_topic: str) -> list[str]:
    """List the candidate `camera_info` topics of `image_topic`, the most specific first."""
    camera = get_base_topic(image_topic)
    renamed = re.sub(r"image(_raw)?(?=[^/]*$)", INFO_IN, camera)
    candidates = (f"{camera}/{INFO_IN}", renamed, get_sibling_topic(camera, INFO_IN))
    return [candidate for candidate in dict.fromkeys(candidates) if candidate != camera]


def deduplicate_topics(image_topics: Collection[str]) -> list[str]:
    """Return one topic per camera, preferring the raw transport."""
    topic_by_camera = {get_base_topic(topic): topic for topic in sorted(image_topics, reverse=True)}
    return [topic for topic in image_topics if topic in topic_by_camera.values()]


def parse_topic_list(text: str, namespace: str = "") -> list[str]:
    """Parse comma- or space-separated topics, resolving relative ones against `namespace`.

    Raises:
        ValueError: A name is invalid.
    """
    resolved = []
    for topic in re.findall(r"[^\s,\[\]'\"]+", text):
        if not topic.startswith("/"):
            topic = "/" + f"{namespace.strip('/')}/{topic}".lstrip("/")
        if not re.fullmatch(r"(/[A-Za-z_]\w*)+", topic, re.ASCII):
            raise ValueError(f"{topic!r} is not a topic's name: use letters, digits, _ and /")
        resolved.append(topic)
    return resolved


def check_rig(image_topics: Collection[str]) -> None:
    """Raise ValueError if a camera is listed twice, or a topic is an output topic."""
    cameras = [get_base_topic(topic) for topic in image_topics]
    for topic, camera in zip(image_topics, cameras, strict=True):
        if cameras.count(camera) > 1:
            raise ValueError(f"{camera} is listed twice: each camera is dehazed once")
        if camera.endswith(f"/{IMAGE_OUT}"):
            raise ValueError(f"{topic} is an output topic: use the camera's topic")
