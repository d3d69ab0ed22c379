"""Selects a back end."""

from __future__ import annotations

import ctypes
import logging
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from didh_ros.backends.base import Backend
from didh_ros.errors import BackendError
from didh_ros.model.storage import Model

BACKEND_PRIORITY = ("tensorrt", "torch", "cpu")
# Without the pin on numpy, pip may replace the system's, which breaks cv_bridge.
_PIP = f"pip install --user numpy=={np.__version__}"
_INSTALL = {
    "tensorrt": (
        f"install TensorRT 10.3 or later, then {_PIP} 'cuda-bindings==13.*' (on JetPack 6, 12.*)"
    ),
    "torch": f"install a CUDA build of PyTorch, then {_PIP} safetensors",
    "cpu": f"{_PIP} 'openvino>=2026.4'",
}
_log = logging.getLogger("didh_ros")


def get_unavailable_reason(name: str) -> str:
    """Return why the back end `name` cannot run here, with the remedy, or an empty string."""
    if name == "cpu":
        return "" if find_spec("openvino") else f"OpenVINO is missing: {_INSTALL[name]}"
    # The GPU comes first: without one TensorRT can crash, and PyTorch takes seconds to say so.
    if reason := get_gpu_unavailable_reason():
        return reason
    try:
        return _import_backend(name).get_unavailable_reason()
    except (ImportError, OSError) as error:
        return f"{error}: {_INSTALL[name]}"


def get_gpu_unavailable_reason() -> str:
    """Return why CUDA finds no GPU, or an empty string."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "there is no NVIDIA driver (in a container, pass --gpus all or --runtime nvidia)"
    return f"CUDA finds no GPU (error {status}): check nvidia-smi" if status else ""


def open_backend(name: str, model: Model, preset: str, threads: int) -> Backend:
    """Return the back end `name`, or for `auto` the first in `BACKEND_PRIORITY` that can run.

    Raises:
        BackendError: None can run.
        ModelError: `model` lacks `preset`.
    """
    rejected: dict[str, list[str]] = {}
    for candidate in BACKEND_PRIORITY if name == "auto" else (name,):
        try:
            if reason := get_unavailable_reason(candidate):
                raise BackendError(reason)
            backend: Backend = _import_backend(candidate).create_backend(
                model, preset, threads, name == "auto"
            )
        except BackendError as error:
            rejected.setdefault(str(error), []).append(candidate)
            continue
        explanation = _describe_rejections(rejected) or (
            "the fastest available" if name == "auto" else "as requested"
        )
        _log.info("using the %s back end (%s)", candidate, explanation)
        return backend
    raise BackendError(_describe_rejections(rejected))


def _describe_rejections(rejected: dict[str, list[str]]) -> str:
    return "; ".join(
        f"{' and '.join(names)} cannot run: {explanation}"
        for explanation, names in rejected.items()
    )


def _import_backend(name: str) -> ModuleType:
    return import_module(f"didh_ros.backends.{name}.backend")
