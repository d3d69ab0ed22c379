"""Supplies `camera_info` for dehazed images without delaying them."""

from __future__ import annotations

import copy
from typing import Any

_LATCHED_AFTER_SECONDS = 1.0


class InfoRelay:
    """Repeats a latched `camera_info` with each image's stamp. Others are forwarded on arrival."""

    def __init__(self) -> None:
        self._latest: tuple[Any, float] | None = None

    def store_info(self, info: Any, now: float) -> None:
        """Store `info`, which arrived at `now` seconds."""
        self._latest = (info, now)

    def get_latched_info(self, header: Any, now: float) -> Any | None:
        """Return the stored info with `header`'s stamp if it is over 1 s old, else None."""
        if self._latest is None:
            return None
        info, arrival_time = self._latest
        if now - arrival_time < _LATCHED_AFTER_SECONDS or info.header.stamp == header.stamp:
            return None
        repeated = copy.copy(info)
        repeated.header = copy.copy(info.header)
        repeated.header.stamp = header.stamp
        return repeated
