"""Connect to a Dask scheduler, or start a cluster on this machine.

A scheduler runs any code that it is sent, and the loopback address is open to all of a machine's
users. So a local cluster also speaks TLS, with a key that only its own processes have.
"""

import logging
import signal
from contextlib import ExitStack
from functools import cached_property
from importlib.util import find_spec

import dask
from distributed import Client, LocalCluster

from ..runtime.network import InputError

_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS = {
    # Dask starts its web servers even without a dashboard, so they are left with no pages.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Nothing shows these measurements, which would take processor time from the workers.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    # Dask's threshold would make the allocator give back and fault in each picture's memory.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


class Cluster(ExitStack):
    """A cluster is a scheduler's workers, or a number of local ones. It starts when first used.

    `threads` is the number that each of a worker's runs computes on.
    """

    def __init__(self, address: str | None, workers: int | None, threads: int) -> None:
        super().__init__()
        self._address, self._workers, self.threads = address, workers, threads
        self.is_local = address is None

    @cached_property
    def client(self) -> Client:
        # Tasks carry their files on purpose.
        self.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62})
        )
        # What Dask would log, it either mends or raises.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            self.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        scheduler = self._address or self._local_cluster()
        try:
            client = Client(scheduler, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"cannot reach the scheduler '{self._address}': {error}") from None
        self.callback(client.close)
        return client

    def _local_cluster(self) -> LocalCluster:
        if not find_spec("cryptography"):
            raise InputError("--workers needs cryptography for its key: pip install 'nncli[dask]'")
        self.enter_context(dask.config.set(_LOCAL_SETTINGS))
        cluster = LocalCluster(
            n_workers=self._workers,
            threads_per_worker=1,  # Decoding holds a lock, so processes do more than threads.
            host=_LOOPBACK,
            security=True,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # Dask could only pause or kill a worker whose model is large.
            preload=[__name__],
            silence_logs=logging.CRITICAL,
        )
        self.callback(cluster.close)
        return cluster


def dask_setup(worker: object) -> None:
    """Leave Ctrl-C to the command, which stops its workers. Dask calls this in each local one."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
