"""Writes small bags in every format."""

import numpy as np
from rosbags import interfaces, rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from didh_ros.imaging.frames import Frame
from didh_ros.io.messages.encoding import build_compressed_fields, build_image_fields
from tests.synthetic_images import make_hazy_image, make_hazy_mosaic

FORMATS = [
    "ros1",
    "ros1-lz4",
    "ros1-bz2",
    "sqlite3",
    "sqlite3-file",
    "sqlite3-message",
    "mcap",
    "mcap-storage",
    "mcap-file",
]
_UNSET = interfaces.QosTime(0, 0)
SENSOR_QOS = interfaces.Qos(
    interfaces.QosHistory.KEEP_LAST,
    5,
    interfaces.QosReliability.BEST_EFFORT,
    interfaces.QosDurability.VOLATILE,
    _UNSET,
    _UNSET,
    interfaces.QosLiveliness.AUTOMATIC,
    _UNSET,
    False,
)


def make_frame(index):
    return np.ascontiguousarray(make_hazy_image(200, 72)[:, 4 * index : 4 * index + 128])


def make_default_images(index):
    return {
        "/front/image_raw": build_image_fields(Frame(make_frame(index), bgr=False)),
        "/rear/image_raw/compressed": build_compressed_fields(Frame(make_frame(index)), 90),
        "/front/depth": build_image_fields(Frame(np.ones((8, 8), np.uint16)))
        | {"encoding": "16UC1"},
    }


def make_mosaic_images(encoding):
    fields = build_image_fields(Frame(make_hazy_mosaic(width=128, height=96)[0]))
    return lambda index: {"/polar/image_raw": fields | {"encoding": encoding}}


def record_bag(
    directory, kind="mcap", images=make_default_images, frames=range(5), name="in", get_stamp=None
):
    """Write a bag at 33 ms per frame. `get_stamp` maps a frame index to nanoseconds."""
    storage, _, compression = kind.partition("-")
    is_ros1 = storage == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("int32 wheel_ticks", "acme/msg/Odometer"))
    path = directory / (f"{name}.bag" if is_ros1 else name)
    if is_ros1:
        writer, extras = rosbag1.Writer(path), {"latching": 1, "callerid": "/driver"}
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        writer = rosbag2.Writer(
            path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()]
        )
        writer.set_compression(
            rosbag2.CompressionMode[(compression or "none").upper()], rosbag2.CompressionFormat.ZSTD
        )
        extras = {"offered_qos_profiles": [SENSOR_QOS]}
    types, connections = store.types, {}
    with writer:
        for index in frames:
            record_time = 100 * 10**9 + index * 33_000_000
            stamp_time = get_stamp(index) if get_stamp else record_time
            stamp = types["builtin_interfaces/msg/Time"](*divmod(stamp_time, 10**9))
            header = types["std_msgs/msg/Header"](*[index] * is_ros1, stamp, "camera")
            roi = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
            matrices = (np.zeros(5), np.ones(9), np.ones(9), np.ones(12))
            messages = {
                "/wheels": types["acme/msg/Odometer"](index),
                "/front/camera_info": types["sensor_msgs/msg/CameraInfo"](
                    header, 72, 128, "plumb_bob", *matrices, 0, 0, roi
                ),
            }
            for topic, fields in images(index).items():
                image = types[f"sensor_msgs/msg/{'Compressed' * ('format' in fields)}Image"]
                messages[topic] = image(header=header, **fields)
            for offset, (topic, message) in enumerate(messages.items()):
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=store, **extras
                    )
                serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
                time = record_time + offset
                writer.write(connections[topic], time, serialize(message, message.__msgtype__))
    return path


def read_bag(path):
    """Return two dicts by topic: (type, hash, QoS, [(time, bytes)]), and decoded messages."""
    raw, decoded = {}, {}
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        for connection, time, data in reader.messages():
            entry = (connection.msgtype, connection.digest, connection.ext, [])
            raw.setdefault(connection.topic, entry)[3].append((time, bytes(data)))
            if not connection.msgtype.startswith("acme"):
                decoded.setdefault(connection.topic, []).append(
                    reader.deserialize(data, connection.msgtype)
                )
    return raw, decoded
