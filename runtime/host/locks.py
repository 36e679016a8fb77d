"""Locks that a forked child can use."""

from threading import RLock
from weakref import WeakSet

from .system import after_fork


class Lock:
    """Use as `with lock.held`. A child gets a new one, since the thread that held it is gone."""

    def __init__(self) -> None:
        self.held = RLock()
        _LOCKS.add(self)


_LOCKS: WeakSet[Lock] = WeakSet()


def _renew_all() -> None:
    for lock in _LOCKS:
        lock.held = RLock()


after_fork(_renew_all)
