"""Lets `nncli exec` see the calls that a program makes through either interface.

A network that nobody observes is called directly, so it pays nothing for this.
"""

import os
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from .._api import Network

# `nncli exec` sets these, so they reach the program's own subprocesses too.
PROFILE, RECORD = "NNCLI_EXEC_PROFILE", "NNCLI_EXEC_RECORD"


def observed(network: Network) -> Callable[..., dict[str, Any]]:
    """Return what to call in place of `network.run`."""
    observers: list[Callable[[Mapping[str, Any], float], None]] = []
    if os.environ.get(PROFILE):
        from .profile import ProgramProfile

        observers.append(ProgramProfile(network).see)
    if folder := os.environ.get(RECORD):
        from .record import Record

        observers.append(Record(network, folder).see)

    def run(feeds: Mapping[str, Any], **keywords: Any) -> dict[str, Any]:
        start = perf_counter()
        outputs = network.run(feeds, **keywords)
        seconds = perf_counter() - start
        for see in observers:
            see(feeds, seconds)
        return outputs

    return run if observers else network.run
