"""Paths of the data files that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# These directories are inside the package when installed, and next to it in a checkout.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data" / "engines").is_dir() else _PACKAGE.parent

ENGINES_DIRECTORY = _ROOT / "engines"
DDS_PROFILE = _ROOT / "launch" / "shared_memory.xml"
SAMPLE_IMAGE = _PACKAGE / "assets" / "sample.jpg"
