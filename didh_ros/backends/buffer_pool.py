"""A pool of pinned output buffers, so that an image need not be copied out of one."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import numpy as np

from didh_ros.imaging.arrays import Array

# Pinned memory cannot be paged out, so a caller who keeps more images than this gets copies.
_MAX_OUTSTANDING = 3


class PinnedBufferPool:
    """A buffer is free again once its caller has dropped the array, and every view of it."""

    def __init__(self, allocate: Callable[[], Array]) -> None:
        self._allocate = allocate
        self._free: list[Array] = []
        self._count = 0

    def acquire_buffer(self) -> Array:
        """Return a free buffer, allocating one if there is none."""
        if not self._free:
            self._free.append(self._allocate())
            self._count += 1
        return self._free.pop()

    def release_to_caller(self, buffer: Array) -> Array:
        """Return a filled buffer from `acquire_buffer` as an array that the caller may keep."""
        if self._count > _MAX_OUTSTANDING and not self._free:
            self._free.append(buffer)
            return buffer.copy()
        # Views of an array keep it alive only if its own memory comes from something else.
        view = np.frombuffer(memoryview(buffer), buffer.dtype)
        weakref.finalize(view, self._free.append, buffer)
        return view.reshape(buffer.shape)
