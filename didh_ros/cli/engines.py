"""`didh export` and `didh build`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from didh_ros import settings
from didh_ros.backends.tensorrt import engine_cache
from didh_ros.cli import options as cli_options
from didh_ros.dehazer import Dehazer
from didh_ros.detection import parse_labels
from didh_ros.imaging.sensors import SENSORS
from didh_ros.model.contract import FrameFormat
from didh_ros.model.presets import resolve_preset
from didh_ros.model.storage import Model, open_model
from didh_ros.system.commands import Options, add_command
from didh_ros.system.files import check_overwrite, write_atomically

# The options that apply to only one kind of export, with their defaults.
_FRAME_GRAPH_OPTIONS = {
    "camera": settings.CAMERA.default,
    "output_width": 0,
    "grey": False,
    "bits": 8,
}
_FUSED_OPTIONS = {
    "labels": "",
    "strength": settings.STRENGTH.default,
    "max_gain": settings.MAX_GAIN.default,
}


def add_commands(commands: Any) -> None:
    """Add `export` and `build` to the subparsers `commands`."""
    export_parser = add_command(commands, "export", run_export)
    export_parser.add_argument("destination", metavar="OUT.onnx", type=Path)
    export_parser.add_argument(
        "--overwrite", action="store_true", help="Replace a file that exists."
    )
    export_parser.add_argument(
        "--detector",
        type=Path,
        metavar="FILE.onnx",
        help="Write this detector with the dehazer in front, for the camera's --size.",
    )
    cli_options.add_labels(export_parser)
    cli_options.add_settings(export_parser, (settings.STRENGTH, settings.MAX_GAIN))
    build_parser = add_command(commands, "build", run_build)
    cli_options.add_settings(build_parser, (settings.OFFSET_X, settings.OFFSET_Y))
    for parser in (export_parser, build_parser):
        _add_format(parser)


def run_export(options: Options) -> int:
    """Write the dehazer as an ONNX graph for one frame size, alone or fused with a detector."""
    for name, default in (_FRAME_GRAPH_OPTIONS if options.detector else _FUSED_OPTIONS).items():
        if getattr(options, name) != default:
            relation = "cannot be combined with" if options.detector else "needs"
            raise ValueError(f"--{name.replace('_', '-')} {relation} --detector")
    check_overwrite(options.detector, options.destination, options.overwrite)
    model = open_model(options.model, SENSORS[options.camera])
    if options.destination.resolve().parent == model.directory.resolve():
        raise ValueError(f"{model.directory} is the model's own directory: write elsewhere")
    graph, summary = _export_fused(options) if options.detector else _export_frame(options, model)
    with write_atomically(options.destination) as temporary_path:
        temporary_path.write_bytes(graph)
    print(f"wrote {options.destination}{summary}")
    return 0


def run_build(options: Options) -> int:
    """Compile and cache a TensorRT engine, so that a node starts on the GPU at once."""
    layout, offset = _get_frame_layout(options), (options.offset_x, options.offset_y)
    with Dehazer(
        options.camera,
        options.model,
        "tensorrt",
        preset=options.preset,
        offset=offset,
        output_width=options.output_width,
    ) as dehazer:
        dehazer.prepare(*layout)
    frame_format = _get_frame_format(options, dehazer.model, offset)
    print(f"the engine for {frame_format} is in {engine_cache.get_cache_directory()}")
    return 0


def _export_frame(options: Options, model: Model) -> tuple[bytes, str]:
    from didh_ros.model.graph import build_frame_graph

    frame_format = _get_frame_format(options, model)
    return build_frame_graph(
        model, frame_format
    ), f", for {options.camera} frames of {frame_format}"


def _export_fused(options: Options) -> tuple[bytes, str]:
    from didh_ros.detection.fusion import fuse_detector
    from didh_ros.detection.onnx_detector import OnnxDetector
    from didh_ros.detection.onnx_file import read_detector_file, write_class_names

    if options.size is None:
        raise ValueError(
            "--detector needs --size WxH, the camera's size, which fixes the letterbox"
        )
    labels = parse_labels(options.labels)
    file = read_detector_file(options.detector, labels)
    OnnxDetector(file)  # Rejects a YOLOX that expects ImageNet normalization.
    fused = fuse_detector(file, options.size, cli_options.build_config(options), is_gpu=True)
    if labels:
        write_class_names(fused, labels)
    return fused.SerializeToString(), f": {fused.doc_string}"


def _get_frame_format(
    options: Options, model: Model, offset: tuple[int, int] = (0, 0)
) -> FrameFormat:
    preset = resolve_preset(options.preset, model, is_gpu=True)
    return FrameFormat.from_camera(
        model.sensor, _get_frame_layout(options), options.output_width, offset, preset=preset
    )


def _add_format(parser: argparse.ArgumentParser) -> None:
    cli_options.add_settings(
        parser, (settings.CAMERA, settings.MODEL, settings.PRESET, settings.OUTPUT_WIDTH)
    )
    parser.add_argument(
        "--size",
        type=cli_options.parse_size,
        metavar="WxH",
        help="The camera's frame size. Default: 1920x1080, or a polarization sensor's full size.",
    )
    parser.add_argument("--grey", action="store_true", help="For a mono camera.")
    parser.add_argument(
        "--bits", type=int, choices=(8, 12, 16), default=8, help="The camera's bit depth."
    )


def _get_frame_layout(options: Options) -> tuple[int, int, int, int]:
    sensor = SENSORS[options.camera]
    width, height = options.size or sensor.default_size
    channels = 1 if sensor.is_mosaic or options.grey else 3
    return width, height, channels, 1 if options.bits == 8 else 2
