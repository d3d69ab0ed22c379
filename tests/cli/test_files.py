import errno
import gc
import struct
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from didh_ros import Dehazer
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import read_image, read_image_file, read_rgb8
from didh_ros.system.files import list_files
from tests.cli.identity_pipeline import identity_pipeline  # noqa: F401
from tests.synthetic_images import compute_psnr, make_clear_image, make_hazy_image, make_hazy_mosaic

IMAGE = make_hazy_image(160, 90)


def test_directory_with_mixed_files_is_dehazed(didh, tmp_path, dehazer):
    source = tmp_path / "mes vidéos"
    (source / "día 2").mkdir(parents=True)
    image, alpha = Image.fromarray(IMAGE), np.tile(np.arange(160, dtype=np.uint8), (90, 1))
    image.save(source / "día 2" / "PLAIN.PNG")
    rotation = Image.Exif()
    rotation[0x0112] = 6
    image.rotate(90, expand=True).save(
        source / "rotated.JPG", exif=rotation, quality=100, subsampling=0
    )
    image.rotate(90, expand=True).save(source / "rotated.png", exif=rotation)
    image.quantize(256).save(source / "palette.png")
    Image.fromarray(np.dstack([IMAGE, alpha])).save(source / "alpha.png")
    for suffix in (".png", ".tiff"):
        encoded = cv2.imencode(suffix, IMAGE[..., ::-1] * np.uint16(257))[1]
        (source / f"16_bit{suffix}").write_bytes(encoded.tobytes())
    np.save(source / "poses.npy", np.zeros((50, 4, 4)))
    for stray in ("Thumbs.db", "._plain.png", "notes.txt"):
        (source / stray).write_text("not an image")

    assert "dehazed 7 frames" in didh("dehaze", source, source / "out")
    outputs = [path for path in (source / "out").rglob("*") if path.is_file()]
    assert len(outputs) == 7
    for path in outputs:
        assert compute_psnr(read_rgb8(path), dehazer(IMAGE).image) > 30, path
    assert np.array_equal(read_image(source / "out" / "alpha.png")[1], alpha)
    assert "destroy the input" in didh("dehaze", source, source / "out", "--overwrite", status=1)
    output_directory = (source / "out").rename(tmp_path / "out")
    assert "--overwrite" in didh("dehaze", source, output_directory, status=1)
    assert "dehazed 7 frames" in didh("dehaze", source, output_directory, "--overwrite")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation(tmp_path, orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    Image.fromarray(np.dstack([IMAGE, IMAGE[..., 0]])).save(tmp_path / "a.png", exif=tags)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    pixels, alpha = read_image(tmp_path / "a.png")
    assert np.array_equal(np.dstack([pixels[..., ::-1], alpha]), expected)


@pytest.mark.usefixtures("identity_pipeline")
def test_corrupt_image_does_not_abort_batch(didh, tmp_path):
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        write_image(tmp_path / "in" / name, IMAGE)
    (tmp_path / "in/b.jpg").write_bytes((tmp_path / "in/b.jpg").read_bytes()[:2000])
    assert "b.jpg: the JPEG data is truncated" in didh("dehaze", "in", "out", status=1)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.jpg", "c.jpg"]


@pytest.mark.parametrize(
    ("arguments", "status", "expected_text"),
    [
        (["in.png", "in.png", "--overwrite"], 1, "destroy the input"),
        ([".", ".", "--overwrite"], 1, "destroy the input"),
        (["missing.png", "out.png"], 1, "does not exist"),
        (["in.png", "out.xyz"], 1, "must end in"),
        (["in.png", "out.png", "--strength", "3"], 2, "from 0 to 1"),
        (["in.png", "out.png", "--camera", "imx250mzr"], 1, "already debayered"),
        (["in.png", "out.png", "--polar-topic", "/x"], 1, "not a bag"),
    ],
)
def test_rejected_arguments_modify_no_files(didh, tmp_path, arguments, status, expected_text):
    write_image(tmp_path / "in.png", IMAGE)
    assert expected_text in didh("dehaze", *arguments, status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["in.png"]
    assert np.array_equal(read_image(tmp_path / "in.png")[0], IMAGE)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_oversized_image_is_rejected_before_decoding(didh, tmp_path, side):
    def build_chunk(kind, content):
        checked = kind + content
        return struct.pack(">I", len(content)) + checked + struct.pack(">I", zlib.crc32(checked))

    header = build_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 16, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"IDAT", b""))
    # The file has no pixel data, so decoding it first would give a different error.
    assert "64 megapixels" in didh("dehaze", "huge.png", "out.png", status=1)


def test_mosaic_file_matches_python_api(didh, tmp_path):
    mosaic, _ = make_hazy_mosaic(colour=True)
    write_image(tmp_path / "raw.png", mosaic)
    didh("dehaze", "raw.png", "out.png", "--camera", "imx250myr", "--linear")
    expected = Dehazer("imx250myr", backend="cpu", linear=True)(mosaic).image
    assert np.array_equal(read_rgb8(tmp_path / "out.png"), expected)


def make_drone_tags():
    tags = Image.Exif()
    tags[0x010F], tags[0x0112] = "DJI", 6
    tags[0x8769] = {0x920A: 8.8}
    tags[0x8825] = {1: "N", 2: (47.0, 22.0, 30.5)}
    return tags


@pytest.mark.parametrize(
    ("source", "output"),
    [(".jpg", ".jpg"), (".jpg", ".tif"), (".png", ".webp"), (".tif", ".png")],
)
@pytest.mark.usefixtures("identity_pipeline")
def test_exif_and_colour_profile_are_preserved(didh, tmp_path, source, output):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    rotated = Image.fromarray(IMAGE).rotate(90, expand=True)
    rotated.save(tmp_path / f"in{source}", exif=make_drone_tags().tobytes(), icc_profile=profile)
    assert "not kept" not in didh("dehaze", f"in{source}", f"out{output}")
    with Image.open(tmp_path / f"out{output}") as kept:
        tags = kept.getexif()
        assert (kept.size, tags[0x0112], tags[0x010F]) == ((160, 90), 1, "DJI")
        assert float(tags.get_ifd(0x8769)[0x920A]) == pytest.approx(8.8)
        assert tags.get_ifd(0x8825)[2] == (47, 22, 30.5)
        assert kept.info["icc_profile"] == profile


IMAGE_16_BIT = np.rint(cv2.GaussianBlur(IMAGE * 257.0, (3, 3), 0.5)).astype(np.uint16)


@pytest.mark.parametrize(
    ("samples", "layout"),
    [
        (IMAGE_16_BIT, {}),
        (IMAGE_16_BIT.transpose(2, 0, 1), {"planarconfig": "separate", "compression": "zlib"}),
        (IMAGE_16_BIT, {"compression": "zstd", "tile": (32, 32), "byteorder": ">"}),
        (IMAGE_16_BIT, {"compression": "lzw", "bigtiff": True}),
        (IMAGE_16_BIT >> 4, {}),
        pytest.param(
            IMAGE_16_BIT >> 4,
            {"bitspersample": 12},
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="imagecodecs cannot pack"),
        ),
        (IMAGE_16_BIT / np.float32(65535), {}),
    ],
    ids=["plain", "planar", "zstd tiles", "big lzw", "low 12 bits", "packed 12 bits", "float"],
)
def test_tiff_layouts_preserve_bit_depth(didh, tmp_path, dehazer, samples, layout):
    tifffile.imwrite(tmp_path / "in.tif", samples, photometric="rgb", **layout)
    didh("dehaze", "in.tif", "out.tif")
    output = tifffile.imread(tmp_path / "out.tif")
    assert output.dtype == samples.dtype
    # An output has full scale if the input declares its depth, and otherwise the input's scale.
    white = 1 if output.dtype.kind == "f" else 65535 if layout or samples.max() > 4095 else 4095
    assert compute_psnr(output * (255 / white), dehazer(IMAGE_16_BIT).image) > 45
    assert len(np.unique(output)) > 2000


def test_clear_16_bit_image_is_unchanged(didh, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint16)
    write_image(
        tmp_path / "in.png", image := make_clear_image()[..., ::-1] * np.uint16(256) + noise
    )
    didh("dehaze", "in.png", "out.png")
    assert np.array_equal(read_image(tmp_path / "out.png")[0], image)


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_tiff_pages_and_alpha_are_preserved(didh, tmp_path, dehazer, kind):
    alpha = np.full((90, 160), 32768, np.uint16)
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        for page in (IMAGE_16_BIT, IMAGE_16_BIT[:, ::-1]):
            stored = page // 2 if kind == "assocalpha" else page
            file.write(np.dstack([stored, alpha]), photometric="rgb", extrasamples=[kind])
    didh("dehaze", "in.tif", "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        for page, expected in zip(file.pages, (IMAGE_16_BIT, IMAGE_16_BIT[:, ::-1]), strict=True):
            assert compute_psnr(page.asarray()[..., :3] / 257, dehazer(expected).image) > 45
            assert np.array_equal(page.asarray()[..., 3], alpha)
    log = didh("dehaze", "in.tif", "out.jpg")
    assert "cannot store the image's alpha, 16 bits, multiple pages" in log


@pytest.mark.parametrize("white", [100, 255, 1000, 4095, 65535])
def test_pnm_maxval_sets_white_level(didh, tmp_path, dehazer, white):
    grey = IMAGE_16_BIT[..., 1] // 5  # Too dark to estimate the bit depth from.
    grey[0, 0] = 65535 * (white == 65535)
    samples = np.rint(grey * (white / 65535)).astype(">u2" if white > 255 else "u1")
    (tmp_path / "in.pgm").write_bytes(b"P5\n# note 7\n160 90\n%d\n" % white + samples.tobytes())
    didh("dehaze", "in.pgm", "out.png", "--strength", 0)
    output = read_image(tmp_path / "out.png")[0]
    assert compute_psnr(output / (257 if white > 255 else 1), grey / 257) > 40


@pytest.mark.parametrize("array", [IMAGE, IMAGE / 255, IMAGE * 1.0, IMAGE.astype(int)])
def test_npy_arrays_are_dehazed(didh, tmp_path, dehazer, array):
    np.save(tmp_path / "in.npy", array)
    didh("dehaze", "in.npy", "out.npy")
    output = np.load(tmp_path / "out.npy")
    assert compute_psnr(output * (255 if array.max() <= 1 else 1), dehazer(IMAGE).image) > 30


def test_unreadable_input_reports_cause(didh, tmp_path):
    write_image(tmp_path / "mosaic.jpg", make_hazy_mosaic()[0])
    (tmp_path / "frame.raw").write_bytes(bytes(64))
    np.save(tmp_path / "holes.npy", np.full((9, 9), np.nan))
    tifffile.imwrite(
        tmp_path / "bands.tif",
        np.zeros((9, 9, 6), "u1"),
        planarconfig="contig",
        photometric="minisblack",
    )
    for arguments, cause in (
        (["mosaic.jpg", "--camera", "imx250mzr"], "JPEG destroys"),
        (["frame.raw"], "np.fromfile"),
        (["holes.npy"], "NaN"),
        (["bands.tif"], "not supported: it has 6 bands"),
    ):
        assert cause in didh("dehaze", arguments[0], "out.png", *arguments[1:], status=1)


@pytest.mark.usefixtures("identity_pipeline")
def test_symlinked_directories_are_followed_and_skips_are_logged(didh, tmp_path):
    write_image(tmp_path / "elsewhere" / "a.png", IMAGE)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "in")
    (tmp_path / "in" / "b.xyz").write_bytes(b"an unknown format")
    assert "skipped in/b.xyz" in didh("dehaze", "in", "out")
    assert list_files(tmp_path / "out") == [tmp_path / "out" / "linked" / "a.png"]


@pytest.mark.usefixtures("identity_pipeline")
def test_rerun_removes_stale_staging_directory(didh, python, tmp_path):
    write_image(tmp_path / "in.png", IMAGE)
    program = (
        "import os, pathlib; from didh_ros.system.files import write_atomically\n"
        "with write_atomically(pathlib.Path('out.png')) as path:\n"
        "    path.write_text('half'); os._exit(9)"
    )
    python("-c", program, status=9)
    assert len(list(tmp_path.iterdir())) == 2
    didh("dehaze", "in.png", "out.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "out.png"]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_tiff_writer_raises_nothing_when_collected(tmp_path):
    write_image(tmp_path / "out.tif", IMAGE)
    gc.collect()
    assert np.array_equal(read_image(tmp_path / "out.tif")[0], IMAGE)


@pytest.mark.parametrize(
    ("max_value", "options"), [(1000, []), (4000, []), (4000, ["--bits", 12]), (40_000, [])]
)
def test_16_bit_image_is_unchanged_at_strength_0(didh, tmp_path, max_value, options):
    image = np.rint(IMAGE_16_BIT * (max_value / 65535)).astype(np.uint16)
    write_image(tmp_path / "in.png", image)
    didh("dehaze", "in.png", "out.png", "--strength", 0, "--preset", "fast", *options)
    assert np.abs(read_image(tmp_path / "out.png")[0].astype(int) - image).max() <= 1


@pytest.mark.parametrize("mode", ["P", "P with one index", "L", "RGB"])
@pytest.mark.usefixtures("identity_pipeline")
def test_png_transparency_chunk_is_preserved(didh, tmp_path, mode):
    image = Image.fromarray(IMAGE).quantize(16).convert(mode.split()[0])
    transparency = bytes(range(0, 256, 16)) if mode == "P" else image.getpixel((0, 0))
    image.save(tmp_path / "in.png", transparency=transparency)
    didh("dehaze", "in.png", "out.png")
    expected_alpha = np.asarray(Image.open(tmp_path / "in.png").convert("RGBA"))[..., 3]
    assert expected_alpha.min() < expected_alpha.max()
    assert np.array_equal(read_image(tmp_path / "out.png")[1], expected_alpha)


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [("a.dng", ("DNG", "dcraw_emu")), ("a.AVIF", ("AVIF", "avifdec")), ("a.heic", ("HEIF",))],
)
@pytest.mark.usefixtures("identity_pipeline")
def test_unsupported_format_is_named_with_conversion_command(didh, tmp_path, name, expected_texts):
    write_image(tmp_path / "in/b.png", IMAGE)
    (tmp_path / "in" / name).write_bytes(bytes(64))
    for arguments in ([f"in/{name}", "out.png"], ["in", "out"]):
        output = didh("dehaze", *arguments, status=1)
        assert all(text in output for text in expected_texts)
    assert (tmp_path / "out/b.png").exists()


@pytest.mark.usefixtures("identity_pipeline")
def test_animation_is_dehazed_up_to_the_pixel_limit(didh, tmp_path):
    first, *others = (Image.fromarray(np.roll(IMAGE, shift, 1)) for shift in range(3))
    first.resize((320, 180)).save(
        tmp_path / "in.png",
        save_all=True,
        append_images=[image.resize((320, 180)) for image in others],
        duration=50,
    )
    assert "dehazed 3 frames" in didh("dehaze", "in.png", "out.png")
    assert [page.duration_ms for page in read_image_file(tmp_path / "out.png").pages] == [50] * 3

    content = (tmp_path / "in.png").read_bytes()
    start = content.index(b"acTL")
    chunk = b"acTL" + struct.pack(">II", 1500, 0)
    chunk += struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "long.png").write_bytes(content[:start] + chunk + content[start + len(chunk) :])
    output = didh("dehaze", "long.png", "long_out.png", status=1)
    assert "1500 frames of 320x180, over the limit of 64 megapixels" in output


@pytest.mark.usefixtures("identity_pipeline")
def test_write_and_listing_failures_do_not_abort_batch(didh, tmp_path, monkeypatch):
    for name in ("a.png", "b.png", "c.png", "locked/d.png"):
        write_image(tmp_path / "in" / name, IMAGE)
    (tmp_path / "out/b.png").mkdir(parents=True)
    list_directory = Path.iterdir

    def list_unless_locked(path):
        if path.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return list_directory(path)

    monkeypatch.setattr(Path, "iterdir", list_unless_locked)
    output = didh("dehaze", "in", "out", "--overwrite", status=1)
    for expected_text in ("in/b.png: ", "cannot list in/locked", "dehazed 2 frames", "2 could not"):
        assert expected_text in output
