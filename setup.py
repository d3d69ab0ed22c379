"""All the metadata is here: colcon cannot read a [project] table in pyproject.toml."""

from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

NAME = "didh_ros"
# colcon --symlink-install runs a link to this file, from a folder of its own.
ROOT = Path(__file__).resolve().parent
# The models and DDS profiles go inside the package, where every kind of install finds them.
DATA_PACKAGES = {f"{NAME}.data.engines": "engines", f"{NAME}.data.launch": "launch"}
if Path.cwd() != ROOT:
    DATA_PACKAGES = {}  # a linked install reads them from the checkout

ROS = ["ros-rclpy[fastrtps]>=7.1.6", "ros-sensor-msgs", "ros-diagnostic-msgs", "ros-std-srvs"]
DETECTOR = ["torch>=2.6", "torchvision", "timm", "transformers>=5", "pycocotools"]
TRAIN = ["torch>=2.6", "safetensors", "pydantic>=2", "tensorboard", "huggingface_hub"]
TEST = ["pytest>=8", "pytest-cov>=7", "pycocotools", "cuda-bindings"]
LINT = ["ruff", "mypy", "import-linter>=2.15", "types-PyYAML", "types-tabulate", "types-tqdm"]


def list_files(directory: str) -> list[str]:
    return sorted(
        f"{directory}/{path.name}" for path in (ROOT / directory).iterdir() if path.is_file()
    )


setup(
    name=NAME,
    version=run_path(str(ROOT / NAME / "version.py"))["__version__"],
    description="Real-time dehazing for ROS 2, for RGB and polarization cameras",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), *DATA_PACKAGES],
    package_dir=DATA_PACKAGES,
    package_data={
        NAME: ["py.typed", "assets/*", "bench/*.html", "model/stages/*.onnx"],
        f"{NAME}.data.engines": ["*/*"],
        f"{NAME}.data.launch": ["*.xml"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", list_files("launch")),
        (f"lib/{NAME}", list_files("bin")),
    ],
    install_requires=[
        "numpy>=1.21",
        "opencv-python-headless>=4.5",
        "jinja2",
        "pillow",
        "pyyaml",
        "tabulate",
        "tqdm",
        *(ROOT / "requirements.txt").read_text().splitlines(),
    ],
    extras_require={
        "ros": ROS,
        "gpu": ["cuda-bindings"],
        "detector": DETECTOR,
        "train": TRAIN,
        "test": [*TRAIN, *TEST, *LINT],
    },
    entry_points={"console_scripts": [f"didh = {NAME}.cli:main"]},
    zip_safe=False,
)
