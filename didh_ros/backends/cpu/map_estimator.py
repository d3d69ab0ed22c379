"""The frame graph's `ESTIMATE_PART`, from the downsampled frame in its own sample units."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from didh_ros.backends.base import HazeEstimate
from didh_ros.backends.cpu import rewrites
from didh_ros.backends.cpu.runtime import Request, core, ops, ov, replace_tensor
from didh_ros.imaging.arrays import Array
from didh_ros.model import contract
from didh_ros.model.contract import Controls, FrameFormat
from didh_ros.model.graph import NETWORK_PREFIX, build_frame_graph, compute_graph_digest
from didh_ros.model.heads import POLAR_FUSED, POLAR_SMALL
from didh_ros.model.storage import Model, compute_digest

_PHYSICS_WEIGHT = NETWORK_PREFIX + contract.PHYSICS_WEIGHT


class MapEstimator:
    """For a `fused` network, it skips a branch that has no weight."""

    def __init__(self, model: Model, threads: int, channels: int) -> None:
        """Compile `model` for frames of `channels`, or load it from the cache directory."""
        frame_format = FrameFormat(4 * POLAR_SMALL, 4 * POLAR_SMALL, channels)
        read_graph = cache(partial(_read_estimate_graph, model, frame_format))
        # The cached graph also depends on the code that edits it.
        code = Path(__file__).read_bytes() + Path(rewrites.__file__).read_bytes()
        key = (compute_graph_digest(model), compute_digest(code), channels)
        self._requests = {
            branch: Request(
                partial(_build_graph, read_graph, branch), threads, cache_key=(*key, branch)
            )
            for branch in (None, *contract.BRANCHES * (model.head == POLAR_FUSED))
        }
        self._branch: str | None = None

    def estimate_maps(self, small: Array, controls: Controls, state: Array) -> HazeEstimate:
        """Run on `small`, from `didh_ros.backends.cpu.downsampling`."""
        request = self._requests[predicted_branch := self._branch]
        request.run(small, controls, state)
        if len(self._requests) > 1:
            # The previous frame's branch predicts this one's. The result does not depend on it.
            self._branch = dict(enumerate(contract.BRANCHES)).get(request.outputs[-1].item())
            if predicted_branch not in (None, self._branch):
                request = self._requests[self._branch]
                request.run(small, controls, state)
        correction, haze, state, transmission = (output.copy() for output in request.outputs[:4])
        return HazeEstimate(correction, haze.item(), state, transmission)


def _read_estimate_graph(model: Model, frame_format: FrameFormat) -> ov.Model:
    return core.read_model(build_frame_graph(model, frame_format, contract.ESTIMATE_PART))


def _build_graph(read_graph: Any, branch: str | None) -> ov.Model:
    graph = read_graph().clone()
    outputs = (output for node in graph.get_ops() for output in node.outputs())
    tensors = {name: output for output in outputs for name in output.get_names()}
    samples = ops.parameter(tensors["small"].shape, np.float32)
    _, controls, state = graph.get_parameters()
    black, scale = (
        ops.gather(controls, Controls._fields.index(name), 0) for name in ("black", "scale")
    )
    replace_tensor(tensors["small"], ops.clamp((samples - black) * scale, 0.0, 1.0).output(0))
    for name in contract.BLENDED if branch else ():
        branch_tensor = tensors[f"{NETWORK_PREFIX}{branch}/{name}"]
        replace_tensor(tensors[NETWORK_PREFIX + name], branch_tensor)
    names = (*contract.ESTIMATE_PART.outputs, _PHYSICS_WEIGHT)
    result = ov.Model([tensors[n] for n in names if n in tensors], [samples, controls, state])
    result.validate_nodes_and_infer_types()
    rewrites.rewrite_graph(result)
    return result
