"""The manual and the metadata say what the code does."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import didh_ros
from didh_ros import settings
from didh_ros.io.image_writer import write_image
from didh_ros.io.images import read_image
from didh_ros.ros.launching.plan import ARGUMENTS
from didh_ros.system.resources import ENGINES_DIRECTORY
from tests.synthetic_images import compute_psnr, make_hazy_mosaic

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_parameter_is_documented_with_its_default():
    page = (ROOT / "docs" / "nodes.md").read_text()
    defaults = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", page, re.MULTILINE))
    assert {setting.name for setting in ARGUMENTS} <= defaults.keys()
    for setting in (*settings.CAMERA_SETTINGS, settings.SYNC_TOLERANCE, *settings.ARENA_NODE):
        assert defaults[setting.name].strip() == str(setting.default).lower()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_ros_package_has_the_same_version():
    assert f"<version>{didh_ros.__version__}</version>" in (ROOT / "package.xml").read_text()


def test_every_import_is_declared():
    declared = (ROOT / "setup.py").read_text() + (ROOT / "requirements.txt").read_text()
    declared = (declared + (ROOT / "package.xml").read_text()).lower()
    packages = {"cv2": "opencv", "PIL": "pillow", "google": "protobuf", "cuda": "cuda-bindings"}
    # Their makers ship these, or a benchmark uses them if they happen to be there.
    optional_imports = {"tensorrt", "arena_api", "polanalyser", "tensorrt_rtx"}
    imported = {
        name
        for directory in ("didh_ros", "training")
        for path in (ROOT / directory).rglob("*.py")
        for name in re.findall(
            r"^ *(?:import (?=\S+(?: as .*)?$)|from (?=\S+ import ))(\w+)",
            path.read_text(),
            re.MULTILINE,
        )
    }
    outside = imported - sys.stdlib_module_names - {"didh_ros", "training"} - optional_imports
    assert {"numpy", "rclpy", "torch"} < outside
    assert [name for name in outside if packages.get(name, name) not in declared] == []


def test_new_sensor_needs_only_table_entry_and_model(python, tmp_path):
    package = shutil.copytree(ROOT / "didh_ros", tmp_path / "didh_ros")
    table = package / "imaging" / "sensors.py"
    entry = 'Sensor("imx264mzr", (2448, 2048), PERIOD, is_linear=True),'
    table.write_text(table.read_text().replace("        RGB,\n", f"        RGB, {entry}\n"))
    manifest = (
        shutil.copytree(ENGINES_DIRECTORY / "imx250mzr", tmp_path / "engines" / "imx264mzr")
        / "model.json"
    )
    manifest.write_text(manifest.read_text().replace("imx250mzr", "imx264mzr"))
    mosaic, _ = make_hazy_mosaic()
    write_image(tmp_path / "raw.png", mosaic)
    python("-m", "didh_ros", "dehaze", "raw.png", "out.png", "--camera", "imx264mzr")
    expected = didh_ros.Dehazer("imx250mzr", backend="cpu")(mosaic).image
    assert compute_psnr(read_image(tmp_path / "out.png")[0], expected) > 70
