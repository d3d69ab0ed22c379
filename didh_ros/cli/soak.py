"""`didh soak`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from didh_ros.cli import options as cli_options
from didh_ros.imaging.sensors import SENSORS
from didh_ros.system.commands import Options, add_command
from didh_ros.system.resources import SAMPLE_IMAGE


def add_commands(commands: Any) -> None:
    """Register `soak` with the subparsers `commands`."""
    parser = add_command(commands, "soak", run_soak)
    parser.add_argument("--frames", type=cli_options.parse_count, default=100_000)
    parser.add_argument("--size", type=cli_options.parse_size, default=(320, 240), metavar="WxH")
    parser.add_argument(
        "--fault-every", type=cli_options.parse_count, default=500, metavar="FRAMES"
    )
    parser.add_argument("--synchronized", action="store_true", help="A stereo pair, in rig_node.")
    cli_options.add_settings(parser, cli_options.PROCESSING_SETTINGS)


def run_soak(options: Options) -> int:
    """Run a node for many frames with injected faults, and report its health."""
    if not find_spec("rclpy"):
        raise ImportError("a soak runs the real node, so it needs ROS: see `didh doctor`")
    from didh_ros.bench import soak
    from didh_ros.evaluation import sources, tables

    [clip] = sources.open_clips(SAMPLE_IMAGE, sources.SourceOptions(SENSORS[options.camera]))
    frame = sources.resize_frame(next(clip.items()).frame, options.size)
    result = soak.run_soak(
        frame,
        cli_options.build_config(options),
        options.frames,
        options.fault_every,
        options.synchronized,
    )
    for title, rows in (("Over time", result.pop("timeline")), ("Soak", [result])):
        print(tables.format_text(tables.build_table(title, rows)), end="\n\n")
    return 0 if result["passed"] else 1
