"""`nncli exec --profile`: reports a program's calls of each model, and where their time goes.

Timing layers would slow the calls, so a sample of their inputs is run again when the program ends.
"""

import atexit
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from statistics import median
from typing import Any

from .._api import Network
from .._writing.terminal import note, plain, shortened
from ..runtime.host.locks import Lock
from ..runtime.network import Error
from ..runtime.profiling.profiler import measure

_MOST_SAMPLES, _LISTED_LAYERS, _NAME_LENGTH = 8, 5, 60
_profiles: list["ProgramProfile"] = []


class ProgramProfile:
    """A program profile counts and samples the calls of one network."""

    def __init__(self, network: Network) -> None:
        self._network, self._lock = network, Lock()
        self._calls, self._seconds, self._slowest = 0, 0.0, 0.0
        # These are the inputs of every call whose number divides by the stride.
        self._samples: list[Mapping[str, Any]] = []
        self._stride = 1
        _profiles.append(self)

    def see(self, feeds: Mapping[str, Any], seconds: float) -> None:
        with self._lock.mutex:
            self._calls, self._seconds = self._calls + 1, self._seconds + seconds
            if self._calls % self._stride == 0:
                self._samples.append(deepcopy(dict(feeds)))
            if len(self._samples) > _MOST_SAMPLES:
                self._samples, self._stride = self._samples[1::2], 2 * self._stride
            self._slowest = max(self._slowest, seconds)

    def show(self) -> None:
        request = self._network._request
        name = plain(request.path.name + (f" ({request.signature})" if request.signature else ""))
        if not self._calls:
            note(f"{name}: no calls")
            return
        total = self._seconds * 1e3
        heading = (
            f"{name}: {self._calls:,} call{'s' * (self._calls > 1)} in {total:,.2f} ms; "
            f"mean {total / self._calls:,.3f} ms, longest {self._slowest * 1e3:,.3f} ms"
        )
        try:
            note("\n".join([heading, *self._slowest_layers()]))
        except Error as error:  # The calls may have relied on a state.
            note(f"{heading}\nIts layers could not be timed: {error}")

    def _slowest_layers(self) -> list[str]:
        times: Counter[tuple[str, str]] = Counter()
        for feeds in self._samples:
            for layer in measure(self._network._loaded, feeds, warmup=1, runs=1).layers:
                timing = layer.calls[0]
                name = timing.sources[0].name if timing.sources else timing.type
                times[timing.type, name] += round(median(layer.seconds) * 1e9)
        return [
            f"{time / (times.total() or 1):6.1%} {time / len(self._samples) / 1e6:9.3f} ms  "
            f"{plain(kind):18} {shortened(plain(name), _NAME_LENGTH)}"
            for (kind, name), time in times.most_common(_LISTED_LAYERS)
        ]


@atexit.register
def _show_all() -> None:
    for profile in sorted(_profiles, key=lambda profile: -profile._seconds):
        profile.show()
