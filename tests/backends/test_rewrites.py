"""The rewritten operations give the same results as the exported graph."""

import numpy as np
import pytest

from didh_ros.backends.cpu import map_estimator
from didh_ros.backends.cpu.downsampling import downsample_image, downsample_mosaic
from didh_ros.backends.cpu.rewrites import rewrite_graph
from didh_ros.backends.cpu.runtime import Request, ops, ov
from didh_ros.imaging.sensors import SENSORS
from didh_ros.model.contract import STATE_SHAPE, Controls, FrameFormat
from didh_ros.model.storage import open_model
from tests.backends.frames import make_frames


def get_operator_names(graph):
    return {node.get_type_name() for node in graph.get_ops()}


def test_logarithms_hold_over_eight_decades():
    values = np.geomspace(1e-4, 1e4, 2000, dtype=np.float32)
    parameter = ops.parameter(values.shape, np.float32)
    rewrite_graph(graph := ov.Model([ops.log(parameter)], [parameter]))
    assert "Log" not in get_operator_names(graph)
    (request := Request(graph, threads=1)).run(values)
    np.testing.assert_allclose(request.outputs[0], np.log(values), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (9, 1), (1, 9)])
@pytest.mark.parametrize("size", [(4, 6), (16, 48)])
def test_a_box_filter_averages_only_the_pixels_inside_the_image(kernel, size):
    planes = np.random.default_rng(0).random((1, 3, *size), np.float32)
    parameter, padding = ops.parameter(planes.shape, np.float32), [side // 2 for side in kernel]
    pool = ops.avg_pool(parameter, [1, 1], padding, padding, kernel, exclude_pad=True)
    rewrite_graph(graph := ov.Model([pool], [parameter]))
    assert "AvgPool" not in get_operator_names(graph)
    (request := Request(graph, threads=1)).run(planes)
    padded = np.pad(planes, [(side, side) for side in (0, 0, *padding)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, (2, 3))
    np.testing.assert_allclose(request.outputs[0], np.nanmean(windows, (4, 5)), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("camera", ["rgb", "imx250myr"])
def test_rewritten_graph_gives_the_same_estimate(camera, monkeypatch):
    sensor, frame = SENSORS[camera], make_frames(camera)[0]
    graph = map_estimator._read_estimate_graph(
        open_model(None, sensor), FrameFormat.from_frame(frame)
    )
    small = (downsample_mosaic if sensor.is_mosaic else downsample_image)(frame)
    rewritten = map_estimator._build_graph(lambda: graph, branch=None)
    monkeypatch.setattr(map_estimator.rewrites, "rewrite_graph", lambda graph: None)
    exported = map_estimator._build_graph(lambda: graph, branch=None)
    assert "Log" in get_operator_names(exported) - get_operator_names(rewritten)
    requests = [Request(model, threads=1) for model in (rewritten, exported)]
    for request in requests:
        request.run(small, Controls(), np.zeros(STATE_SHAPE))
    for actual, expected in zip(*(request.outputs for request in requests), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_cells_hold_their_own_mean_darkest_and_brightest(channels, dtype):
    frame = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (256, 256, channels), dtype)
    blocks = frame.reshape(64, 4, 64, 4, channels)
    expected = [summary(blocks, (1, 3)) for summary in (np.mean, np.min, np.max)]
    np.testing.assert_array_equal(downsample_image(frame), np.transpose(expected, (0, 3, 1, 2)))
