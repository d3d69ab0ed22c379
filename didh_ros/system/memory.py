"""Allocator settings for processes that handle large images."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure_allocator() -> None:
    """Make glibc retain freed memory instead of mapping and zeroing new pages for every frame."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    # Per-thread arenas use 64 MB heaps that are unmapped when empty, and two 4K frames fill one.
    libc.mallopt(_M_ARENA_MAX, 1)
