"""The thread pool for asynchronous runs, which all networks share.

Runs that share a state must keep their order. They wait in a queue outside the pool, since waiting
on a lock inside it would take up a thread that another network could use.
"""

from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Lock
from typing import Any, TypeVar

from ..host.processors import usable_processors
from ..host.system import after_fork

T = TypeVar("T")


class _Workers:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(usable_processors(), "nncli")
        self._lock = Lock()
        # Only the first of a queue is with the executor, so no worker waits for another.
        self._queues: dict[Hashable, deque[tuple[Callable[[], Any], Future[Any]]]] = {}

    def enqueue(self, task: Callable[[], T], key: Hashable) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if key not in self._queues:
                self.executor.submit(self._serve, key)
                self._queues[key] = deque()
            self._queues[key].append((task, future))
        return future

    def _serve(self, key: Hashable) -> None:
        """Run one task, and then go to the back of the pool's queue, so that others are served."""
        while True:
            with self._lock:
                task, future = self._queues[key].popleft()
            _settle(future, task)
            with self._lock:
                if not self._queues[key]:
                    del self._queues[key]
                    return
            with suppress(RuntimeError):  # Python is exiting, so this thread does the rest.
                self.executor.submit(self._serve, key)
                return


def _settle(future: Future[T], task: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        result = task()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


_workers = _Workers()


def submit(task: Callable[[], T], queue: Hashable | None = None) -> Future[T]:
    """Run a task on the pool. The tasks of one `queue` run one at a time, in order."""
    return _workers.executor.submit(task) if queue is None else _workers.enqueue(task, queue)


def _start_afresh() -> None:
    """Make a new pool, since a forked child has none of its parent's threads."""
    global _workers
    _workers = _Workers()


after_fork(_start_afresh)
