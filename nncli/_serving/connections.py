"""Close the connections that have no request, so that they cannot use up the file descriptors.

uvicorn times a connection only from an answer to the next byte. It would keep for ever one that
never sends a request, or stops within its headers. Its own limit on connections refuses new
requests and keeps the idle ones.
"""

from collections.abc import Collection
from typing import Any

# Clients reuse a connection for up to 5 s or a minute, and fail if it is closed just then.
IDLE_SECONDS = 75
# A process may usually open 1,024 files.
_MOST_IDLE = 512
# In a burst, a connection this young may have a request that is still to be read.
_GRACE_SECONDS = 2


class IdleConnections:
    def __init__(self) -> None:
        # Each key is a connection with its last request, so that another one restarts the time.
        self._idle_since: dict[tuple[Any, Any], float] = {}

    def sweep(self, connections: Collection[Any], now: float) -> None:
        """Close those of uvicorn's connections that are idle for too long, or are too many."""
        idle = [(x, x.cycle) for x in connections if not x.cycle or x.cycle.response_complete]
        self._idle_since = since = {key: self._idle_since.get(key, now) for key in idle}
        for rank, key in enumerate(sorted(idle, key=since.__getitem__, reverse=True)):
            if now - since[key] >= (IDLE_SECONDS if rank < _MOST_IDLE else _GRACE_SECONDS):
                key[0].transport.close()
