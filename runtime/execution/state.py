"""Holds what a stateful model remembers between runs.

The variables are kept apart from the loaded network, so that many streams can share its weights.
"""

from ..host.locks import Lock
from ..network import Value


class Stream:
    """A stream is one series of runs, with its variables.

    Each run holds the lock, and replaces the variables only once it has succeeded.
    """

    def __init__(self) -> None:
        self.lock = Lock()
        self.variables: dict[str, Value] = {}

    def reset(self) -> None:
        with self.lock.mutex:
            self.variables = {}
