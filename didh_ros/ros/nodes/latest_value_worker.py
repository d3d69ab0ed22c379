"""A worker thread with a single pending item, so that latency cannot accumulate."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LatestValueWorker(Generic[Item]):
    """Calls `callback` with the latest item, in a thread of its own.

    `merge(pending, newer)` replaces an item that is still pending. The default returns `newer`.
    """

    def __init__(
        self,
        callback: Callable[[Item], None],
        merge: Callable[[Item, Item], Item] = lambda _, newer: newer,
    ) -> None:
        self._callback, self._merge = callback, merge
        self._condition = threading.Condition()
        self._pending: Item | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run_loop, name="didh-frames", daemon=True)
        self._thread.start()

    def submit_item(self, item: Item) -> None:
        """Make `item` pending, without waiting for the callback."""
        with self._condition:
            self._pending = item if self._pending is None else self._merge(self._pending, item)
            self._condition.notify()

    def stop(self) -> None:
        """Wait for the running callback, and discard the pending item."""
        with self._condition:
            self._stopping = True
            self._condition.notify()
        self._thread.join()

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._stopping or self._pending is not None)
                item, self._pending = self._pending, None
            if self._stopping or item is None:
                return
            self._callback(item)
