"""Define the options with which `run` and `evaluate` spread a long job, or go on with one."""

from functools import wraps
from typing import Any

import click

from .options import Command, Loader

resume_option = click.option(
    "--resume", is_flag=True, help="Go on from the rows that an interrupted run saved for --output."
)


def cluster_options(command: Command) -> Command:
    """Hand a command its `cluster`, or None. This must come below the loader's options."""

    @click.option(
        "--workers",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Spread the samples over so many processes on this machine, which share its threads.",
    )
    @click.option(
        "--scheduler", metavar="ADDRESS", help="Spread the samples over this Dask cluster."
    )
    @wraps(command)
    def bundled(workers: int | None, scheduler: str | None, loader: Loader, **others: Any) -> None:
        if workers is None and scheduler is None:
            return command(cluster=None, loader=loader, **others)
        if bool(workers) == bool(scheduler):
            raise click.UsageError("give either --workers N, or --scheduler with an address")
        from .._cluster import Cluster

        # Dask gives a remote worker as many runs at once as it has threads.
        threads = loader.threads or (max(1, loader.options.threads // workers) if workers else 1)
        with Cluster(scheduler, workers, threads) as cluster:
            return command(cluster=cluster, loader=loader, **others)

    return bundled
