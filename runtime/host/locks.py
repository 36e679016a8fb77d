"""These locks survive `fork`.

A child inherits a lock in the state that it had, but not the thread that would release it. So each
lock is replaced in the child.
"""

from threading import RLock
from weakref import WeakSet

from .system import after_fork


class Lock:
    """A lock is a reentrant mutex that is renewed after `fork`. Use it as `with lock.mutex`."""

    def __init__(self) -> None:
        self.mutex = RLock()
        _LOCKS.add(self)


_LOCKS: WeakSet[Lock] = WeakSet()


def _renew_all() -> None:
    for lock in _LOCKS:
        lock.mutex = RLock()


after_fork(_renew_all)
