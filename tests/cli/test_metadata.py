"""Metadata is preserved, or named in a warning."""

import struct

import av
import pytest
import tifffile
from PIL import Image

from didh_ros.io import png
from didh_ros.io.image_writer import write_image
from didh_ros.io.metadata.xmp import remove_external_references
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401
from tests.cli.videos import encode_video
from tests.synthetic_images import make_hazy_image

pytestmark = pytest.mark.usefixtures("identity_pipeline")
IMAGE = make_hazy_image(96, 64)
GAIN_MAP_XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:gm="http://ns.adobe.com/hdr-gain-map/1.0/" gm:Version="1.0"
 xmlns:Container="http://ns.google.com/photos/1.0/container/"
 xmlns:drone="http://example.com/drone/" drone:Altitude="120">
<Container:Directory><rdf:Seq><rdf:li><Container:Item/></rdf:li></rdf:Seq></Container:Directory>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def build_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def test_vendor_mp4_boxes_are_reported(didh, tmp_path):
    content = encode_video(tmp_path / "plain.mp4", 2).read_bytes()
    assert "not kept" not in didh("dehaze", "plain.mp4", "plain_out.mp4")
    start = content.rindex(b"moov") - 4
    movie = build_box(b"moov", content[start + 8 :] + build_box(b"gps ", b"\0\0\1\1"))
    fixes = build_box(b"free", b"GPS 47.37N") + build_box(b"skip", bytes(40))
    (tmp_path / "in.mp4").write_bytes(content[:start] + fixes + movie)
    output = didh("dehaze", "in.mp4", "out.mp4")
    assert "not kept in the output: MP4 box 'free', MP4 box 'gps '\n" in output


def test_video_tags_are_reported_only_if_lost(didh, tmp_path):
    with (
        av.open(encode_video(tmp_path / "plain.mkv", 2)) as source,
        av.open(tmp_path / "in.mkv", "w") as destination,
    ):
        destination.metadata.update(title="Drive", VEHICLE="truck 7")
        stream = destination.add_stream_from_template(source.streams[0])
        for packet in source.demux():
            packet.stream = stream
            destination.mux([packet] if packet.size else [])
    assert "not kept" not in didh("dehaze", "in.mkv", "out.mkv")
    assert "not kept in the output: tag 'VEHICLE'\n" in didh("dehaze", "in.mkv", "out.mp4")


def test_gain_map_is_reported_and_its_references_are_removed(didh, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "plain.jpg", xmp=GAIN_MAP_XMP, comment="flight 3")
    content = (tmp_path / "plain.jpg").read_bytes()
    (tmp_path / "in.jpg").write_bytes(content + content)
    output = didh("dehaze", "in.jpg", "out.jpg")
    assert "appended bytes (such as a gain map" in output
    assert "JPEG comment" in output
    xmp = Image.open(tmp_path / "out.jpg").info["xmp"]
    assert b'drone:Altitude="120"' in xmp
    assert not any(text in xmp for text in (b"gm:", b"gain-map", b"Container"))


def test_malformed_xmp_is_removed_only_if_it_has_references():
    assert remove_external_references(GAIN_MAP_XMP[:-5]) == b""
    assert remove_external_references(b"<unclosed") == b"<unclosed"


def test_private_tiff_tags_are_reported(didh, tmp_path):
    tags = [(271, "s", 0, "Maker", True), (50714, "H", 1, 4800, True), (65001, "H", 1, 7, True)]
    tifffile.imwrite(tmp_path / "in.tif", IMAGE, extratags=tags)
    output = didh("dehaze", "in.tif", "out.tif")
    assert "not kept in the output: tag 50714 (BlackLevel), tag 65001 (" in output
    assert "Make" not in output
    assert "tag 271 (Make)" in didh("dehaze", "in.tif", "out.bmp")


@pytest.fixture
def add_png_chunks(tmp_path):
    def add_chunks(chunks):
        write_image(path := tmp_path / "in.png", IMAGE)
        path.write_bytes(png.insert_chunks(path.read_bytes(), chunks))

    return add_chunks


def test_png_chunks_are_copied_if_they_stay_valid(didh, tmp_path, add_png_chunks):
    copyable = [(b"gAMA", struct.pack(">I", 100_000)), (b"tEXt", b"Site\0quarry"), (b"acMe", b"1")]
    add_png_chunks([*copyable, (b"acME", b"depends on the pixels")])
    assert "not kept in the output: PNG chunk 'acME'\n" in didh("dehaze", "in.png", "out.png")
    assert png.read_ancillary_chunks((tmp_path / "out.png").read_bytes()) == copyable
    assert "PNG chunk 'tEXt Site'" in didh("dehaze", "in.png", "out.jpg")


def test_hdr_png_is_rejected(didh, add_png_chunks):
    add_png_chunks([(b"cICP", bytes([9, 16, 0, 1]))])
    assert "HDR PNG (PQ)" in didh("dehaze", "in.png", "out.png", status=1)
