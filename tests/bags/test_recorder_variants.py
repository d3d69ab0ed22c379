"""Bags with the irregularities that recorders, converters and manual edits produce."""

import sqlite3
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

from didh_ros.imaging.frames import Frame
from didh_ros.io import codec
from didh_ros.io.bags import reader
from didh_ros.io.messages.clock import FrameClock
from didh_ros.io.messages.decoding import decode_image
from didh_ros.io.messages.encoding import build_compressed_fields, build_image_fields
from tests.bags.recordings import make_frame, read_bag, record_bag
from tests.bags.test_dehaze import ADDED_TOPICS, read_metadata, rewrite_metadata
from tests.synthetic_images import compute_psnr

IMAGE = build_image_fields(Frame(make_frame(0), bgr=False))


def list_dehazed_topics(bag):
    return {topic for topic in read_bag(bag)[0] if "dehazed/image" in topic}


@pytest.mark.parametrize(
    ("kind", "defect"),
    [
        ("sqlite3-message", "missing"),
        ("mcap-file", "garbage"),
        ("sqlite3", "no storage id"),
        ("mcap", "stale"),
        ("mcap", "other QoS"),
        ("sqlite3", "other QoS"),
    ],
)
def test_storage_overrides_invalid_metadata(didh, tmp_path, kind, defect):
    source = record_bag(tmp_path, kind)
    before, stored_metadata = read_bag(source)[0], read_metadata(source)
    topics = stored_metadata["topics_with_message_count"]
    if defect == "other QoS":
        topics[0]["topic_metadata"]["offered_qos_profiles"][0]["depth"] = 99
    changes = {
        "no storage id": {"storage_identifier": ""},
        "stale": {"topics_with_message_count": topics[:1], "relative_file_paths": ["gone.mcap"]},
    }
    rewrite_metadata(source, stored_metadata | changes.get(defect, {}))
    if defect == "garbage":
        (source / "metadata.yaml").write_text("a: [")
    if defect == "missing":
        (source / "metadata.yaml").unlink()
    assert ("gone.mcap" in didh("dehaze", source, "out")) == (defect == "stale")
    after = read_bag(tmp_path / "out")[0]
    for topic, (message_type, _, qos, messages) in before.items():
        assert (after[topic][0], *after[topic][2:]) == (message_type, qos, messages)
    assert after.keys() - before.keys() == ADDED_TOPICS


def test_unlisted_split_files_are_read_in_order(didh, tmp_path):
    source = record_bag(tmp_path, frames=[0], name="in_0")
    for index in (2, 10):
        part = record_bag(tmp_path, frames=[index], name=f"in_{index}")
        (part / f"in_{index}.mcap").rename(source / f"in_{index}.mcap")
    didh("dehaze", source, "out")
    with (tmp_path / "out" / "out.mcap").open("rb") as file:
        messages = make_reader(file).iter_messages(["/front/dehazed/image"], log_time_order=False)
        assert [message.log_time % 10**9 // 33_000_000 for *_, message in messages] == [0, 2, 10]


@pytest.mark.parametrize("layout", [{}, {"use_chunking": False, "use_statistics": False}])
def test_mcap_contents_are_preserved(didh, tmp_path, layout):
    def read_entries(name):
        with (tmp_path / name).open("rb") as file:
            mcap = make_reader(file)
            messages = [
                (
                    c.topic,
                    c.message_encoding,
                    c.metadata,
                    s and (s.name, s.encoding, s.data),
                    m.data,
                    m.log_time,
                    m.publish_time,
                    m.sequence,
                )
                for s, c, m in mcap.iter_messages()
            ]
            return messages, list(mcap.iter_attachments()), list(mcap.iter_metadata())

    with (record_bag(tmp_path) / "in.mcap").open("rb") as file:
        schema, _, image = next(make_reader(file).iter_messages(["/front/image_raw"]))
    with (tmp_path / "rich.mcap").open("wb") as file:
        writer = Writer(file, **layout)
        writer.start("ros2")
        channels = (
            ("/cam/image_raw", "cdr", (schema.name, schema.encoding, schema.data), image.data),
            ("/note", "json", ("note", "jsonschema", b"{}"), b'{"a": 1}'),
            (
                "/go/_action/feedback",
                "cdr",
                ("demo/action/Go_Feedback", "unknown", b""),
                b"\0\1\0\0",
            ),
            ("/bare", "json", None, b"1"),
        )
        for index, (topic, encoding, kind, data) in enumerate(channels):
            schema_id = writer.register_schema(*kind) if kind else 0
            channel = writer.register_channel(topic, encoding, schema_id, {"owner": "us"})
            writer.add_message(channel, 100 + index, data, publish_time=77, sequence=42 + index)
        writer.add_attachment(1, 2, "calibration.yaml", "text/yaml", b"fx: 500")
        writer.add_metadata("vehicle", {"id": "7"})
        writer.finish()
    didh("dehaze", "rich.mcap", "out.mcap")
    (messages, *extras), (kept, *kept_extras) = read_entries("rich.mcap"), read_entries("out.mcap")
    assert [message for message in kept if "dehazed" not in message[0]] == messages
    assert (len(kept), kept_extras) == (len(messages) + 2, extras)


def test_action_topic_in_sqlite_is_copied(didh, tmp_path):
    source = record_bag(tmp_path, "sqlite3")
    with closing(sqlite3.connect(source / "in.db3")) as database, database:
        database.execute("UPDATE message_definitions SET encoding = 'unknown' WHERE id = 1")
    didh("dehaze", source / "in.db3", "out.db3")
    with closing(sqlite3.connect(tmp_path / "out.db3")) as database:
        kept = "SELECT encoding FROM message_definitions WHERE topic_type LIKE 'acme%'"
        assert database.execute(kept).fetchall() == [("unknown",)]
        assert database.execute("SELECT count(*) FROM messages").fetchone() == (50,)


@pytest.mark.parametrize(
    "outputs",
    [
        {"/stereo/left_image": "/stereo/left_image", "/stereo/right_image": "/stereo/right_image"},
        {"/front/image_raw": "/front/image_raw", "/front/image_rect": "/front/image_rect"},
        {"/image_front": "/image_front", "/image_rear": "/image_rear", "/a/image_raw": "/a"},
        {"/polarization/image_raw": "/polarization", "/depth_camera/image_raw": "/depth_camera"},
    ],
)
def test_all_cameras_are_written_to_one_bag(didh, tmp_path, outputs):
    didh("dehaze", record_bag(tmp_path, images=lambda _: dict.fromkeys(outputs, IMAGE)), "out")
    assert list_dehazed_topics(tmp_path / "out") == {
        f"{prefix}/dehazed/image" for prefix in outputs.values()
    }
    infos = {topic for topic in read_bag(tmp_path / "out")[0] if "dehazed/camera_info" in topic}
    assert infos == {
        f"{prefix}/dehazed/camera_info" for prefix in outputs.values() if "/front/" in prefix
    }


def test_selected_16_bit_topic_is_decoded_as_grey(didh, tmp_path):
    didh("dehaze", record_bag(tmp_path), "out", "--topic", "/front/depth")
    assert read_bag(tmp_path / "out")[1]["/front/dehazed/image"][0].encoding == "mono8"


def test_non_camera_topics_are_reported_and_skipped(didh, tmp_path):
    depth_image, grey = np.ones((8, 8), np.uint16), Frame(np.ones((8, 8), np.uint8))
    others = {
        "/camera/depth/image_raw/compressed": {
            "format": "png",
            "data": codec.encode_image(depth_image, ".png", 0),
        },
        "/camera/aligned_depth_to_color/image_raw": build_image_fields(Frame(depth_image)),
        "/a/image/compressedDepth": {
            "format": "16UC1; compressedDepth rvl",
            "data": np.ones(9, "u1"),
        },
        "/stereo/disparity": build_image_fields(grey),
        "/b/image": build_image_fields(Frame(depth_image)) | {"encoding": "16SC1"},
        "/ouster/nearir_image": build_image_fields(Frame(depth_image)),
        "/front/semantic_segmentation/image": IMAGE,
        "/front/labels/compressed": build_compressed_fields(grey, 90),
    }
    output = didh(
        "dehaze", record_bag(tmp_path, images=lambda _: others | {"/cam/image": IMAGE}), "out"
    )
    assert list_dehazed_topics(tmp_path / "out") == {"/cam/dehazed/image"}
    assert [topic for topic in others if f"{topic} is not dehazed" not in output] == []


@pytest.mark.parametrize(("encoder", "format_name"), [("libx264", "h264"), ("libx265", "h265")])
def test_reordered_video_frames_keep_their_stamps(didh, tmp_path, encoder, format_name):
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height, context.pix_fmt = 128, 72, "yuv420p"
    context.time_base, context.options = Fraction(1, 30), {"crf": "5", "bf": "2"}
    images = [av.VideoFrame.from_ndarray(make_frame(index), "rgb24") for index in range(8)]
    for index, image in enumerate(images):
        image.pts = index
    packets = {p.pts: bytes(p) for image in [*images, None] for p in context.encode(image)}

    def make_images(index):
        return {
            "/cam/image/h264": {"format": format_name, "data": np.frombuffer(packets[index], "u1")}
        }

    source = record_bag(tmp_path, images=make_images, frames=packets)
    didh("dehaze", source / "in.mcap", "out.mcap", "--strength", 0)
    stored = read_bag(tmp_path / "out.mcap")[1]["/cam/dehazed/image/compressed"]
    by_index = {message.header.stamp.nanosec // 33_000_000: message for message in stored}
    assert sorted(by_index) == list(range(8))
    for index, message in by_index.items():
        assert compute_psnr(decode_image(message).pixels[..., ::-1], make_frame(index)) > 32


def test_undecodable_video_error_names_topic_and_codec(didh, tmp_path):
    garbage = {"/cam/image": {"format": "h264", "data": np.ones(99, "u1")}}
    output = didh("dehaze", record_bag(tmp_path, images=lambda _: garbage), "out", status=1)
    assert "/cam/image" in output
    assert "H.264" in output


@pytest.mark.parametrize("stamps", [[0] * 6, [9] * 6, [9, 9, 9, 10, 10, 10]])
def test_constant_stamps_fall_back_to_arrival_times(stamps):
    clock = FrameClock()
    times = [clock.update_time(stamp, 500 + index / 30) for index, stamp in enumerate(stamps)]
    assert np.diff(times) == pytest.approx([1 / 30] * 5)


def test_zero_stamps_are_smoothed_like_valid_stamps(didh, tmp_path):
    def dehaze_last_image(name, **options):
        didh("dehaze", record_bag(tmp_path, name=name, **options), f"{name}_out")
        return read_bag(tmp_path / f"{name}_out")[1]["/front/dehazed/image"][-1].data

    assert (
        compute_psnr(dehaze_last_image("zero", get_stamp=lambda _: 0), dehaze_last_image("true"))
        > 70
    )


def test_full_disk_is_not_reported_as_corruption(didh, tmp_path, monkeypatch):
    source = record_bag(tmp_path, "mcap-file")
    full = partial(Path("/dev/full").open, "wb", 0)
    monkeypatch.setattr(reader.tempfile, "NamedTemporaryFile", lambda **_: full())
    output = didh("dehaze", source, "out", status=1)
    assert "No space left" in output
    assert "damaged" not in output
