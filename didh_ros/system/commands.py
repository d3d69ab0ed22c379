"""Subcommand registration, for `didh` and the trainer."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

Options = argparse.Namespace


def add_command(commands: Any, name: str, run: Callable[[Options], int]) -> argparse.ArgumentParser:
    """Add the subcommand `name` to the subparsers `commands`, and return its parser.

    `run` is its handler, and the docstring of `run` is its help text.
    """
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser
