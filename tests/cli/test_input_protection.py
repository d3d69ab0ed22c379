"""`didh dehaze --overwrite` never replaces an input, whichever path leads to it."""

import shutil
from pathlib import Path

import pytest

from didh_ros.io.image_writer import write_image
from tests.bags.recordings import read_bag, record_bag
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401
from tests.cli.videos import encode_video
from tests.synthetic_images import make_hazy_image

pytestmark = pytest.mark.usefixtures("identity_pipeline")
IMAGE = make_hazy_image(64, 48)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_rejected(didh, directory, source, destination, *options):
    expected_files = read_files(directory)
    assert "destroy the input" in didh(
        "dehaze", source, destination, "--overwrite", *options, status=1
    )
    assert read_files(directory) == expected_files


@pytest.mark.parametrize("destination", ["in/day1", "link_to_day1"])
def test_output_directory_inside_input_does_not_replace_inputs(didh, tmp_path, destination):
    for name in ("a.png", "b.png", "day1/b.png"):
        write_image(tmp_path / "in" / name, IMAGE)
    (tmp_path / "link_to_day1").symlink_to("in/day1")
    assert_rejected(didh, tmp_path, "in", destination)


def test_symlink_target_in_nested_output_directory_is_not_replaced(didh, tmp_path):
    for name in ("a.png", "out/a.png"):
        write_image(tmp_path / "in" / name, IMAGE)
    (tmp_path / "in/b.png").symlink_to("out/a.png")
    assert_rejected(didh, tmp_path, "in", "in/out")


def test_image_symlink_target_is_not_replaced_by_video(didh, tmp_path):
    write_image(tmp_path / "in/a.png", IMAGE)
    shutil.copy(tmp_path / "in/a.png", tmp_path / "out.mp4")
    (tmp_path / "in/b.png").symlink_to("../out.mp4")
    assert_rejected(didh, tmp_path, "in", "out.mp4")


@pytest.mark.parametrize(
    ("source", "destination"),
    [("links", "out"), ("links/metadata.yaml", "out"), ("links", "out/out.mcap")],
)
def test_bag_symlink_targets_are_not_replaced(didh, tmp_path, source, destination):
    (tmp_path / "links").mkdir()
    for path in record_bag(tmp_path, name="out").iterdir():
        (tmp_path / "links" / path.name).symlink_to(path)
    assert_rejected(didh, tmp_path, source, destination)


def test_intermediate_symlink_in_output_bag_is_not_replaced(didh, tmp_path):
    target_directory = record_bag(tmp_path, name="original")
    for name in ("out", "links"):
        shutil.copytree(target_directory, tmp_path / name, copy_function=create_symlink)
        target_directory = tmp_path / name
    assert_rejected(didh, tmp_path, "links", "out")


def create_symlink(target, link):
    Path(link).symlink_to(target)


def test_symlink_target_that_no_output_replaces_is_accepted(didh, tmp_path):
    write_image(tmp_path / "out/original.png", IMAGE)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.png").symlink_to("../out/original.png")
    for _ in range(2):
        assert "dehazed 1 frame" in didh("dehaze", "in", "out", "--overwrite")


def test_overwrite_through_symlink_replaces_target_bag(didh, tmp_path):
    source, target = record_bag(tmp_path, frames=[0]), record_bag(tmp_path, frames=[1], name="old")
    (tmp_path / "latest").symlink_to("old")
    for _ in range(2):
        didh("dehaze", source, "latest", "--overwrite")
    assert (tmp_path / "latest").is_symlink()
    assert "/front/dehazed/image" in read_bag(target)[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "latest", "old"]


def test_outputs_with_the_same_name_are_rejected(didh, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("x.ogv", "x.ogv.mp4"):
        encode_video(tmp_path / "in" / name, frame_count=1, container_format="matroska")
    assert "in/x.ogv and in/x.ogv.mp4 collide" in didh("dehaze", "in", "out", status=1)
    assert not (tmp_path / "out").exists()


def test_outputs_that_collide_through_a_symlink_are_rejected(didh, tmp_path):
    for name in ("in/a/x.png", "in/b/x.png", "out/a/other.png"):
        write_image(tmp_path / name, IMAGE)
    (tmp_path / "out/b").symlink_to("a")
    assert "collide" in didh("dehaze", "in", "out", status=1)


def test_video_in_input_directory_is_not_replaced_by_image_sequence(didh, tmp_path):
    write_image(tmp_path / "in/a.png", IMAGE)
    encode_video(tmp_path / "in/drive.mp4", frame_count=1)
    assert_rejected(didh, tmp_path, "in", "in/drive.mp4")
