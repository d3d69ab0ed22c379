"""A model on disk: its network in ONNX, its weights, and a manifest that guards both."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from didh_ros.errors import ModelError
from didh_ros.imaging.sensors import SENSORS, Sensor
from didh_ros.model.heads import Head, get_heads
from didh_ros.model.provenance import Provenance
from didh_ros.system.resources import ENGINES_DIRECTORY

FORMAT = 3
MANIFEST = "model.json"
GRAPH = "model.onnx"
REFINER_GRAPH = "refiner.onnx"
WEIGHTS = "weights.safetensors"
FILE_NAMES = (MANIFEST, GRAPH, REFINER_GRAPH, WEIGHTS)
SHIPPED_MODELS = tuple(sorted(path.parent.name for path in ENGINES_DIRECTORY.glob(f"*/{MANIFEST}")))


def compute_digest(content: bytes) -> str:
    """Return the SHA-256 of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Model:
    """An opened model. Its files are read on demand, and checked against `digests`."""

    directory: Path
    format: int
    sensor: Sensor
    head: Head
    network: dict[str, Any]
    """The fields of the `NetworkConfig` that builds it in PyTorch."""
    digests: dict[str, str]
    provenance: Provenance

    @property
    def has_refiner(self) -> bool:
        """Whether it has the `accurate` preset's refinement network."""
        return REFINER_GRAPH in self.digests

    @property
    def highlight_slope(self) -> float:
        """The highlight limit that it was trained with: see `NetworkConfig`."""
        return self.network.get("highlight_slope", 0.0)

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise ModelError if it is missing or damaged."""
        path = self.directory / name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        if compute_digest(content) != self.digests[name]:
            raise ModelError(
                f"{path} is damaged: its checksum differs from the one in {MANIFEST}. "
                "Copy or install the model again"
            )
        return content


def open_model(model: str | Path | None, *sensors: Sensor) -> Model:
    """Open a model, and verify its files.

    Args:
        model: A model's directory or a file in it, or a shipped model's name. None or an empty
            string selects the shipped model for the first of `sensors`.
        sensors: The sensors that the model may be for.

    Raises:
        ModelError: The model is missing, damaged, too new, or for another sensor.
    """
    directory = Path(model or sensors[0].name).expanduser()
    if not model or model in SHIPPED_MODELS:
        directory = ENGINES_DIRECTORY / directory
    elif directory.is_file() and directory.name in FILE_NAMES:
        directory = directory.parent
    manifest_path = directory / MANIFEST
    if not manifest_path.is_file():
        raise ModelError(
            f"there is no model in {directory}: give one of {', '.join(SHIPPED_MODELS)}, or a "
            f"directory that holds {MANIFEST}, as `python -m training export` writes"
        )
    try:
        manifest = json.loads(manifest_path.read_bytes())
        if (version := manifest["format"]) > FORMAT:
            raise ModelError(f"{directory} is in model format {version}: upgrade didh_ros")
        network = manifest["network"]
        file_names = [GRAPH, WEIGHTS, *[REFINER_GRAPH] * bool(network.get("refiner_widths"))]
        digests = {name: manifest["sha256"][name] for name in file_names}
        if (camera := network["camera"]) not in (names := [sensor.name for sensor in sensors]):
            raise ModelError(
                f"{directory} is a model for the {camera} camera, not {' or '.join(names)}"
            )
        sensor, provenance = SENSORS[camera], Provenance(**manifest.get("provenance", {}))
        head = get_heads(sensor)[network["head"]]
        opened = Model(directory, version, sensor, head, network, digests, provenance)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{manifest_path} is damaged: {error!r}") from error
    for name in digests:
        opened.read_file(name)
    return opened
