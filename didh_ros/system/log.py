"""Logging helpers."""

import logging
from functools import cache


@cache
def warn_once(text: str) -> None:
    """Log `text` as a warning, at most once per process."""
    logging.getLogger("didh_ros").warning(text)
