"""The `didh` command."""

from __future__ import annotations

import argparse
import logging
import shlex
import signal
import sys
from collections.abc import Sequence

import cv2

from didh_ros.cli import bench, dehaze, demo, doctor, engines, soak
from didh_ros.errors import BackendError, ModelError
from didh_ros.system.memory import configure_allocator
from didh_ros.version import __version__

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `didh` with `arguments`, by default the process's own, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="didh", description="Dehazing for robots and vehicles.")
    parser.add_argument("--version", action="version", version=f"didh_ros {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (demo, dehaze, engines, bench, soak, doctor):
        module.add_commands(commands)
    options = parser.parse_args(arguments)
    options.command = shlex.join(["didh", *arguments])
    logging.basicConfig(format="didh: %(message)s")
    logging.getLogger("didh_ros").setLevel(logging.INFO)
    configure_allocator()
    # SIGTERM unwinds the stack like Ctrl-C, so that unfinished output is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return options.run(options)
    except KeyboardInterrupt:
        print("didh: interrupted; unfinished output was removed", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, OSError, ModelError, BackendError, ImportError, cv2.error) as error:
        print(f"didh: {error}", file=sys.stderr)
        return 1
