"""Holds NumPy's matrix products to a network's number of threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ...host.locks import Lock

_LOCK = Lock()
# The setting is the whole process's. These are the threads of each run that is under way, and what
# restores it once none is.
_running: list[int] = []
_limiters: list[Any] = []


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # slow, and most networks do without

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    with _LOCK.held:
        if not _running or threads < min(_running):
            _limiters.append(_libraries().limit(limits=threads))
        _running.append(threads)
    try:
        yield
    finally:
        with _LOCK.held:
            _running.remove(threads)
            while _limiters and not _running:
                _limiters.pop().restore_original_limits()
