"""Times a loaded network, as a whole and layer by layer, and measures the machine's peaks.

Timing each layer slows a run, so the whole is timed in separate plain runs. The peaks of arithmetic
and bandwidth give the roofline that a layer's speed is judged against.
"""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Barrier, Event
from time import perf_counter
from timeit import repeat
from typing import Any, NamedTuple

import numpy as np

from .. import backends
from ..backends import Call, Timing
from ..execution.loaded_network import LoadedNetwork
from ..execution.state import Stream
from ..memory.ledger import Ledger
from ..network import Node
from ..options import Options

# Without a count, runs go on for this long, within these bounds.
_SECONDS = 1.0
_FEWEST_RUNS, _MOST_RUNS = 5, 1000
# Copies of these sizes measure bandwidth. One fits any L2 cache, and one exceeds most L3 caches.
_CACHED_BYTES, _UNCACHED_BYTES = 128 << 10, 64 << 20


@dataclass
class LayerProfile:
    """A layer profile holds one layer's figures. In a loop, they are sums over its calls."""

    # These are from the first run that reached the layer.
    calls: list[Timing]
    # This has the bytes of each tensor that is alive meanwhile, in an arena or not.
    live_bytes: dict[str, int]
    # There is one time for each run that reached the layer.
    seconds: list[float] = field(default_factory=list)


@dataclass
class Profile:
    # These are the times of whole runs in which no layer is timed.
    seconds: list[float]
    # They are in the order in which they first ran.
    layers: list[LayerProfile]
    # This counts each backend's arena, and the most that is alive outside them at once.
    arena_bytes: int
    weight_bytes: int


def measure(
    network: LoadedNetwork, feeds: Mapping[str, Any], warmup: int, runs: int | None = None
) -> Profile:
    """Profile a network, and leave its own state alone.

    Plain runs alternate with timed ones, so that both see the same machine.
    """
    stream = Stream()
    for _ in range(warmup):
        network.run(feeds, None, stream)
    seconds: list[float] = []
    layers: dict[Node, LayerProfile] = {}
    arena_bytes = 0
    deadline = perf_counter() + _SECONDS
    for _ in range(runs or _MOST_RUNS):
        start = perf_counter()
        if runs is None and start > deadline and len(seconds) >= _FEWEST_RUNS:
            break
        network.run(feeds, None, stream)
        seconds.append(perf_counter() - start)
        call = Call({}, [])
        call.ledger = ledger = Ledger(call.live_bytes)
        outputs = network.run(feeds, None, stream, call)
        outside = max((alive.total() for alive in ledger.by_row()), default=0)
        arena_bytes = max(arena_bytes, sum(call.arenas.values()) + outside)
        _add_run(layers, call, ledger)
        del outputs  # The ledger told them from other tensors by their being alive.
    return Profile(seconds, list(layers.values()), arena_bytes, network.program.weight_bytes)


def _add_run(layers: dict[Node, LayerProfile], call: Call, ledger: Ledger) -> None:
    calls: dict[Node, list[Timing]] = {}
    alive: dict[Node, Counter[str]] = {}
    rows = zip(call.timings or [], call.live_bytes, ledger.by_row(), strict=True)
    for timing, in_arena, outside in rows:
        node = timing.layer
        calls.setdefault(node, []).append(timing)
        if node not in layers:  # In a loop, the iteration that holds most stands for all.
            alive[node] = max(
                alive.get(node, Counter()), Counter(in_arena) + outside, key=Counter.total
            )
    for node, parts in calls.items():
        if node not in layers:
            layers[node] = LayerProfile(parts, alive[node])
        layers[node].seconds.append(sum(part.seconds for part in parts))


class CallerTimes(NamedTuple):
    """These are the times that several concurrent callers saw."""

    callers: int
    # There is one time for each call.
    seconds: list[float]
    # This runs from the first call's start to the last one's end.
    total_seconds: float


def measure_callers(
    network: LoadedNetwork,
    feeds: Mapping[str, Any],
    callers: int,
    warmup: int,
    runs: int | None = None,
) -> CallerTimes:
    """Time concurrent callers. Each is a thread with its own state, which calls in a loop."""
    started, abandoned = Barrier(callers), Event()

    def call_repeatedly() -> list[float]:
        """Return when each call began, and then when the last one ended."""
        stream = Stream()
        try:
            for _ in range(warmup):
                network.run(feeds, None, stream)
        finally:
            started.wait()
        marks = [perf_counter()]
        least, deadline = (runs, 0.0) if runs else (_FEWEST_RUNS, marks[0] + _SECONDS)
        while (len(marks) <= least or marks[-1] < deadline) and not abandoned.is_set():
            network.run(feeds, None, stream)
            marks.append(perf_counter())
        return marks

    with ThreadPoolExecutor(callers) as threads:
        try:
            futures = [threads.submit(call_repeatedly) for _ in range(callers)]
            series = [future.result() for future in futures]
        finally:  # An interrupt or an error stops the other callers too.
            abandoned.set()
            started.abort()
    total = max(marks[-1] for marks in series) - min(marks[0] for marks in series)
    return CallerTimes(
        callers, np.concatenate([np.diff(marks) for marks in series]).tolist(), total
    )


class Peaks(NamedTuple):
    """The peaks are what one core of this machine can do in a second."""

    macs: dict[str, float]  # The keys are "float32" and "int8".
    bytes: dict[str, float]  # Reads and writes both count. The keys are "cache" and "memory".


def measure_peaks() -> Peaks:
    cpu: Any = backends.create("cpu", Options())
    copies = {"cache": _copy_speed(_CACHED_BYTES, 50), "memory": _copy_speed(_UNCACHED_BYTES, 1)}
    return Peaks(cpu.peak_macs_per_second(), copies)


def _copy_speed(size: int, count: int) -> float:
    source, target = np.ones((2, size // 2), np.uint8)
    return size * count / min(repeat(lambda: np.copyto(target, source), number=count, repeat=3))


def measure_reading(threads: int) -> float:
    """Return the bytes that so many threads read from memory in a second."""
    parts = np.array_split(np.ones(4 * _UNCACHED_BYTES // 4, np.uint32), threads)
    with ThreadPoolExecutor(threads) as pool:
        seconds = min(repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=5))
    return 4 * _UNCACHED_BYTES / seconds
