"""Deinterlacing, with FFmpeg's bwdif filter."""

from __future__ import annotations

from collections import deque
from fractions import Fraction
from typing import Any


class Deinterlacer:
    """Returns one progressive frame per input frame. It is inactive until one is interlaced."""

    def __init__(self) -> None:
        self.interlaced_count = 0
        self._graph: Any = None
        self._format: tuple[int, int, str] | None = None
        self._pending_timing: deque[tuple[int | None, int]] = deque()

    def filter_frame(self, frame: Any) -> list[Any]:
        """Add an `av.VideoFrame`, and return the completed frames. The filter's delay is one."""
        frame_format = (frame.width, frame.height, frame.format.name)
        completed = self.flush_frames() if frame_format != self._format else []
        self._format = frame_format
        self.interlaced_count += frame.interlaced_frame
        if self._graph is None and not frame.interlaced_frame:
            return [*completed, frame]
        self._graph = self._graph or _create_graph(frame)
        self._pending_timing.append((frame.pts, frame.duration))
        self._graph.push(frame)
        return completed + self._pull_frames()

    def flush_frames(self) -> list[Any]:
        """Return the delayed frames, and reset the filter."""
        if self._graph is None:
            return []
        self._graph.push(None)
        frames, self._graph = self._pull_frames(), None
        return frames

    def _pull_frames(self) -> list[Any]:
        frames: list[Any] = []
        while True:
            try:
                frame = self._graph.pull()
            except (BlockingIOError, EOFError):
                return frames
            frame.pts, frame.duration = self._pending_timing.popleft()  # bwdif rescales them.
            frames.append(frame)


def _create_graph(frame: Any) -> Any:
    import av

    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(frame, time_base=Fraction(1, 90_000)),
        graph.add("bwdif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    return graph
