"""What a stateful model remembers between runs."""

from ..host.locks import Lock
from ..network import Value


class Stream:
    """One series of runs. Each holds the lock, and replaces the variables once it has succeeded."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.variables: dict[str, Value] = {}

    def reset(self) -> None:
        with self.lock.held:
            self.variables = {}
