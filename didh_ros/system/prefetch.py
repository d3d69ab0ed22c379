"""Background prefetching, which runs the stages of a stream concurrently."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
_END: Any = object()


def prefetch_items(items: Iterable[Item], depth: int = 2) -> Generator[Item, None, None]:
    """Yield `items` while a worker thread computes up to `depth` of them in advance.

    An exception from `items` is re-raised here, at its position in the sequence.
    """
    source = iter(items)
    pool = ThreadPoolExecutor(1, "didh-prefetch")
    try:
        pending = deque(pool.submit(next, source, _END) for _ in range(depth))
        while (item := pending.popleft().result()) is not _END:
            pending.append(pool.submit(next, source, _END))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
