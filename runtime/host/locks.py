"""Locks that a forked child can use."""

import os
from threading import RLock
from weakref import WeakSet


class Lock:
    """Use as `with lock.held`. A child gets a new one, since the thread that held it is gone."""

    def __init__(self) -> None:
        self.held = RLock()
        _LOCKS.add(self)


_LOCKS: WeakSet[Lock] = WeakSet()


def _renew_all() -> None:
    for lock in _LOCKS:
        lock.held = RLock()


os.register_at_fork(after_in_child=_renew_all)
