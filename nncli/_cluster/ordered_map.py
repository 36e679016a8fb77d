"""Map a function over a stream on a cluster, in order, with a bounded number of items in flight.

Items go in batches, whose size follows the measured time so that Dask's cost for a task stays
small. The scheduler keeps each batch until its result is here, and reruns it if its worker dies.
The function is made by a worker plugin, which the scheduler also gives to workers that join later.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import count, islice
from threading import Lock
from time import monotonic, sleep
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast
from uuid import uuid4

from distributed import (
    Client,
    Future,
    KilledWorker,
    Scheduler,
    SchedulerPlugin,
    WorkerPlugin,
    get_worker,
)

from .._writing.terminal import note
from ..runtime.network import InputError

T = TypeVar("T")
R = TypeVar("R")
# It takes a batch of items, and returns a result for each.
BatchFunction: TypeAlias = Callable[[list[T]], list[R]]

_BATCH_SECONDS = 0.4
_BATCH_BYTES = 2**24
_BATCHES_A_THREAD = 4
_RECOUNT_SECONDS = 1.0


class _Plugin(WorkerPlugin):
    """This plugin makes its function once on each worker, in the first task that needs it."""

    def __init__(self, make: Callable[[], BatchFunction[Any, Any]]) -> None:
        self._make = make
        self._function: BatchFunction[Any, Any] | None = None

    def setup(self, worker: object) -> None:
        self._lock = Lock()

    def function(self) -> BatchFunction[Any, Any]:
        with self._lock:
            self._function = self._function or self._make()
            return self._function


class _Janitor(SchedulerPlugin):
    """This plugin removes the worker plugin of its name when a client goes, or is killed."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


def _run_batch(plugin: str, items: list[bytes]) -> tuple[bytes, float]:
    """Return the pickled results, and the seconds that they took."""
    function = cast(_Plugin, get_worker().plugins[plugin]).function()
    start = monotonic()
    return pickle.dumps(function(list(map(pickle.loads, items)))), monotonic() - start


class _Batch(NamedTuple):
    items: list[bytes]
    future: "Future[tuple[bytes, float]]"


class OrderedMap(Generic[T, R]):
    """An ordered map applies the function that `make` returns on each worker.

    `give_up` makes the result of an item on which one worker after another has died, even when
    nothing else was running.
    """

    def __init__(
        self, client: Client, make: Callable[[], BatchFunction[T, R]], give_up: Callable[[T], R]
    ) -> None:
        self._client, self._give_up = client, give_up
        self._name, self._numbers, self._batch_size = f"nncli-{uuid4().hex}", count(), 1
        self._threads, self._recount_at = 0, 0.0
        try:
            client.register_plugin(_Janitor(self._name, client.id))
            client.register_plugin(_Plugin(make), name=self._name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"the cluster cannot load nncli ({error}); install this version of it on the "
                "scheduler and on each worker"
            ) from None

    def close(self) -> None:
        """Free the workers' memory, if the scheduler can still be reached."""
        with suppress(OSError, CancelledError):
            if self._client.status == "running":
                self._client.unregister_worker_plugin(self._name)

    def __call__(self, items: Iterable[T]) -> Iterator[R]:
        batches, pending = self._batches(items), deque[_Batch]()
        try:
            while True:
                room = _BATCHES_A_THREAD * self._worker_threads() - len(pending)
                pending += map(self._submit, islice(batches, max(room, 0)))
                if not pending:
                    return
                yield from self._results_of_first(pending)
        except (OSError, CancelledError):
            raise InputError("the connection to the cluster's scheduler is lost") from None

    def _worker_threads(self) -> int:
        """Return how many tasks the cluster can run at once, and wait while that is none."""
        if monotonic() > self._recount_at:
            for attempt in count():
                if threads := sum(self._client.nthreads().values()):
                    break
                if attempt == 1:
                    note("The cluster has no workers; waiting for one.")
                sleep(_RECOUNT_SECONDS)
            self._threads, self._recount_at = threads, monotonic() + _RECOUNT_SECONDS
        return self._threads

    def _batches(self, items: Iterable[T]) -> Iterator[list[bytes]]:
        batch: list[bytes] = []
        size = 0
        for item in items:
            batch.append(pickle.dumps(item))
            size += len(batch[-1])
            if len(batch) >= self._batch_size or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _submit(self, items: list[bytes]) -> _Batch:
        number = next(self._numbers)
        key = self._name, number
        future = self._client.submit(_run_batch, self._name, items, key=key, priority=-number)
        return _Batch(items, future)

    def _results_of_first(self, pending: deque[_Batch]) -> Iterable[R]:
        batch = pending.popleft()
        with suppress(KilledWorker):
            return self._results(batch)
        # Dask blames a death on all the tasks that the worker had, even those that only waited.
        for other in pending:
            other.future.exception()
        return map(self._result_alone, batch.items)

    def _result_alone(self, item: bytes) -> R:
        try:
            return self._results(self._submit([item]))[0]
        except KilledWorker:
            return self._give_up(pickle.loads(item))

    def _results(self, batch: _Batch) -> list[R]:
        pickled, seconds = batch.future.result()
        growth = min(4, _BATCH_SECONDS / max(seconds, 1e-6), _BATCH_BYTES / len(pickled))
        self._batch_size = max(1, int(len(batch.items) * growth))
        results: list[R] = pickle.loads(pickled)
        return results
