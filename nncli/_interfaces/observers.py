"""Lets `nncli exec` see the calls that a program makes through either interface.

A network that nobody observes is called directly, so it pays nothing for this.
"""

import os
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, TypeAlias

from .._api import Network

Run: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]

# `nncli exec` sets these, so they reach the program's own subprocesses too.
PROFILE, RECORD = "NNCLI_EXEC_PROFILE", "NNCLI_EXEC_RECORD"


def observed(network: Network, runner: Run | None = None) -> Run:
    """Return what to call in place of `runner`, which is `network.run` by default."""
    plain_run = runner or network.run
    observers: list[Callable[[Mapping[str, Any], float], None]] = []
    if os.environ.get(PROFILE):
        from .profile import ProgramProfile

        observers.append(ProgramProfile(network).see)
    if folder := os.environ.get(RECORD):
        from .record import Record

        observers.append(Record(network, folder).see)

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        start = perf_counter()
        outputs = plain_run(feeds)
        seconds = perf_counter() - start
        for see in observers:
            see(feeds, seconds)
        return outputs

    return run if observers else plain_run
