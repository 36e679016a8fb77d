"""This module limits NumPy's BLAS to a loaded network's number of threads.

BLAS has one setting for the whole process. So the lowest request wins among runs that overlap, and
the original setting is restored when the last of them ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ...host.locks import Lock

_LOCK = Lock()
# These are the thread counts of the runs under way, and the limiters that restore the setting.
_running: list[int] = []
_limiters: list[Any] = []


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # It is slow, and most networks do without.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    with _LOCK.mutex:
        if not _running or threads < min(_running):
            _limiters.append(_libraries().limit(limits=threads))
        _running.append(threads)
    try:
        yield
    finally:
        with _LOCK.mutex:
            _running.remove(threads)
            while _limiters and not _running:
                _limiters.pop().restore_original_limits()
