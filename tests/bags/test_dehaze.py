import errno
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import yaml

from didh_ros.io.bags.writer import BagWriter
from didh_ros.io.messages.decoding import convert_stamp_to_seconds, decode_image
from tests.bags.recordings import (
    FORMATS,
    make_default_images,
    make_frame,
    make_mosaic_images,
    read_bag,
    record_bag,
)

ADDED = {
    "/front/dehazed/image",
    "/front/dehazed/haze",
    "/front/dehazed/camera_info",
    "/rear/dehazed/image/compressed",
    "/rear/dehazed/haze",
}


def read_metadata(bag):
    return yaml.safe_load((bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]


def rewrite_metadata(bag, changed):
    (bag / "metadata.yaml").write_text(yaml.safe_dump({"rosbag2_bagfile_information": changed}))


def assert_kept_and_added(source, output):
    before, after = read_bag(source)[0], read_bag(output)[0]
    assert {topic: after[topic] for topic in before} == before
    assert after.keys() - before.keys() == ADDED
    assert {len(after[topic][3]) for topic in ADDED} == {5}


@pytest.mark.parametrize("kind", FORMATS)
def test_all_bag_formats_are_dehazed(didh, tmp_path, dehazer, kind):
    source = record_bag(tmp_path, kind)
    output = source.with_stem("out")
    didh("dehaze", source, output, "--backend", "cpu")
    assert_kept_and_added(source, output)
    for index, message in enumerate(read_bag(output)[1]["/front/dehazed/image"]):
        assert message.encoding == "rgb8"
        expected = dehazer(make_frame(index), convert_stamp_to_seconds(message.header.stamp)).image
        assert np.array_equal(decode_image(message).pixels, expected)
    if source.is_dir():
        for key in ("version", "storage_identifier", "compression_mode"):
            assert read_metadata(output)[key] == read_metadata(source)[key]
    if kind in ("ros1-lz4", "ros1-bz2", "mcap-storage"):
        stored = output if output.is_file() else output / "out.mcap"
        assert (
            b"zstd" if "mcap" in kind else b"compression=" + kind[5:].encode()
        ) in stored.read_bytes()


def test_split_bag_is_merged(didh, tmp_path):
    source, second = (
        record_bag(tmp_path, frames=range(3)),
        record_bag(tmp_path, frames=(3, 4), name="in_1"),
    )
    (second / "in_1.mcap").rename(source / "in_1.mcap")
    whole = read_metadata(record_bag(tmp_path, name="whole"))
    rewrite_metadata(source, {**whole, "relative_file_paths": ["in.mcap", "in_1.mcap"]})
    didh("dehaze", source, "out")
    assert_kept_and_added(source, tmp_path / "out")


def test_a_bag_from_humble_with_no_definitions_or_hashes(didh, tmp_path):
    source = record_bag(tmp_path, "sqlite3")
    with closing(sqlite3.connect(source / "in.db3")) as database, database:
        database.execute("DELETE FROM message_definitions")
        database.execute("UPDATE topics SET type_description_hash = ''")
    old = {**read_metadata(source), "version": 5}
    for topic in old["topics_with_message_count"]:
        del topic["topic_metadata"]["type_description_hash"]
    rewrite_metadata(source, old)
    didh("dehaze", source, "out")
    assert_kept_and_added(source, tmp_path / "out")
    assert {entry[1] for entry in read_bag(tmp_path / "out")[0].values()} == {""}


def test_standalone_mcap_file_is_dehazed(didh, tmp_path):
    source = record_bag(tmp_path) / "in.mcap"
    didh("dehaze", source, "out.mcap")
    assert_kept_and_added(source, tmp_path / "out.mcap")


def test_mosaic_topic_requires_encoding_or_option(didh, tmp_path):
    def dehaze_mosaic_bag(encoding, name, *options):
        didh(
            "dehaze",
            record_bag(tmp_path, images=make_mosaic_images(encoding), name=name),
            f"{name}_out",
            *options,
        )
        return read_bag(tmp_path / f"{name}_out")[1]["/polar/dehazed/image"][0].data

    by_encoding = dehaze_mosaic_bag("PolarizeMono8", "a")
    assert np.array_equal(
        dehaze_mosaic_bag("mono8", "b", "--polar-topic", "polar/image_raw"), by_encoding
    )
    assert "--polar-topic" in didh("dehaze", "b", "unnamed", status=1)
    assert not np.array_equal(dehaze_mosaic_bag("mono8", "c", "--no-check-mosaic"), by_encoding)


@pytest.mark.slow
def test_each_camera_of_a_mixed_bag_gets_its_own_settings(didh, tmp_path):
    def make_images(index):
        return make_default_images(index) | make_mosaic_images("PolarizeMono8")(index)

    def dehaze_last_images(name, *options):
        didh("dehaze", bag, name, "--backend", "cpu", *options)
        stored = read_bag(tmp_path / name)[1]
        return [stored[f"/{camera}/dehazed/image"][-1].data for camera in ("front", "polar")]

    bag = record_bag(tmp_path, images=make_images)
    default = dehaze_last_images("usual")
    changed = map(np.array_equal, dehaze_last_images("black", "--black-level", 30), default)
    assert list(changed) == [True, False]
    for model in ("rgb", "imx250mzr"):
        assert all(map(np.array_equal, dehaze_last_images(model, "--model", model), default))
    didh("bench", bag, "--only", "quality", "--model", "imx250mzr", "--frames", 1)


def test_a_bad_frame_is_copied_and_reported(didh, tmp_path):
    def make_images(index):
        fields = make_default_images(index)["/front/image_raw"]
        return {"/front/image_raw": fields | {"data": fields["data"][: 10 if index == 2 else None]}}

    output = didh("dehaze", record_bag(tmp_path, images=make_images), "out", status=1)
    assert "/front/image_raw" in output
    assert "data has 10 bytes" in output
    raw = read_bag(tmp_path / "out")[0]
    assert [len(raw[topic][3]) for topic in ("/front/image_raw", "/front/dehazed/image")] == [5, 4]


def test_overwrite_preserves_other_bags_in_directory(didh, tmp_path):
    bag, results = record_bag(tmp_path), tmp_path / "results"
    shutil.copy(bag / "in.mcap", tmp_path / "a.mcap")
    results.mkdir()
    others = {results / name: name.encode() for name in ("b.mcap", "c.db3", "calibration.yaml")}
    for path, content in others.items():
        path.write_bytes(content)
    for _ in range(2):
        didh("dehaze", "a.mcap", "results/", "--overwrite")
    assert read_bag(results / "a.mcap")[0].keys() >= ADDED
    assert "more than a bag" in didh("dehaze", bag, results, "--overwrite", status=1)
    assert {path: path.read_bytes() for path in others} == others

    didh("dehaze", bag, "out")
    (tmp_path / "out" / "b.mcap").write_bytes(b"another recording")
    for source in (bag, "a.mcap"):
        assert "more than a bag" in didh("dehaze", source, "out", "--overwrite", status=1)
    assert (tmp_path / "out" / "b.mcap").read_bytes() == b"another recording"


def test_invalid_arguments_are_rejected(didh, tmp_path):
    source = record_bag(tmp_path)
    before = read_bag(source)[0]
    for output in (source, source / "in.mcap", tmp_path):
        assert "input" in didh("dehaze", source, output, "--overwrite", status=1)
    assert "/front/image_raw" in didh("dehaze", source, "out", "--topic", "/nope", status=1)
    assert "format of the old" in didh("dehaze", source, "out.bag", status=1)
    didh("dehaze", source, "out", "--topic", "/rear/image_raw/compressed")
    assert "--overwrite" in didh("dehaze", source, "out", status=1)
    didh("dehaze", source, "out", "--overwrite")
    assert_kept_and_added(source, tmp_path / "out")
    assert "already has" in didh("dehaze", "out", "again", status=1)
    (tmp_path / "out" / "notes.txt").touch()
    assert "more than a bag" in didh("dehaze", source, "out", "--overwrite", status=1)
    assert read_bag(source)[0] == before


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap", "mcap-file"])
def test_truncated_bag_writes_no_output(didh, tmp_path, kind):
    source = record_bag(tmp_path, kind)
    stored = source if source.is_file() else next(source.glob("in.*"))
    stored.write_bytes(stored.read_bytes()[: stored.stat().st_size // 2])
    assert "cut off" in didh("dehaze", source, source.with_stem("out"), status=1)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("error", "status", "expected_text"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(errno.ENOSPC, "No space left"), 1, "No space"),
        (sqlite3.OperationalError("database or disk is full"), 1, "disk is full"),
    ],
)
def test_interruption_preserves_existing_output(
    didh, tmp_path, monkeypatch, error, status, expected_text
):
    source, old = record_bag(tmp_path), record_bag(tmp_path, name="out", frames=[0])
    before, write, written = read_bag(old)[0], BagWriter.copy_record, []

    def write_then_fail(*arguments):
        written.append(write(*arguments))
        if len(written) == 12:
            raise error

    monkeypatch.setattr(BagWriter, "copy_record", write_then_fail)
    assert expected_text in didh("dehaze", source, old, "--overwrite", status=status)
    assert sorted(tmp_path.iterdir()) == [source, old]
    assert read_bag(old)[0] == before
