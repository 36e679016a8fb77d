"""Records a session's runs for `enable_profiling`, as the Chrome trace that ONNX Runtime writes.

The trace has an event for each of nncli's layers, under the name of the first operator that it
stands for. A layer's duration is measured, and it is drawn to begin when the one before it ends.
"""

import json
import os
import threading
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from time import perf_counter_ns, time_ns
from typing import Any

from .._api import Network
from .._interfaces.internals import run_timed
from .._writing.files import write_text
from ..runtime.backends import Timing
from ..runtime.network import TensorInfo
from ._declarations import element_code, element_name
from ._environment import PROVIDER

# ONNX Runtime stops at this many too, so a server's memory does not grow for ever.
_MOST_EVENTS = 1_000_000


class SessionTrace:
    """A session trace collects events from the start of loading until it is ended."""

    def __init__(self, prefix: str) -> None:
        self.start_time_ns, self._start = time_ns(), perf_counter_ns()
        now = datetime.now()
        self._path = f"{prefix}_{now:%Y-%m-%d_%H-%M-%S}_{now.microsecond // 1000:03}.json"
        self._target = Path(self._path).absolute()  # The program may change its folder.
        self._events: list[str] | None = []

    def add_session_event(self, name: str, start: int = 0) -> None:
        """Record something that began at `start` microseconds, and has just ended."""
        self._add("Session", name, start, self._now() - start, {})

    def run(self, network: Network, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if self._events is None or len(self._events) >= _MOST_EVENTS:
            return network.run(feeds)
        start = at = self._now()
        outputs, timings = run_timed(network, feeds)
        for timing in timings:
            name = timing.sources[0].name if timing.sources else timing.type
            duration = round(timing.seconds * 1e6)
            self._add("Node", f"{name}_kernel_time", at, duration, _described(timing))
            at += duration
        self.add_session_event("model_run", start)
        return outputs

    def end(self) -> str:
        """Write the trace and return its path, or return "" if that has been done."""
        events, self._events = self._events, None
        if events is None:
            return ""
        write_text(self._target, "[\n" + ",\n".join(events) + "\n]\n")
        return self._path

    def _now(self) -> int:
        return (perf_counter_ns() - self._start) // 1000

    def _add(self, category: str, name: str, start: int, duration: int, args: object) -> None:
        event = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
        event |= {"dur": duration, "ts": start, "ph": "X", "name": name, "args": args}
        if (events := self._events) is not None:
            events.append(json.dumps(event))


def _described(timing: Timing) -> dict[str, Any]:
    def typed(infos: tuple[TensorInfo, ...]) -> list[dict[str, Any]]:
        return [
            {element_name(element_code(x.dtype)): [n for n in x.shape or () if isinstance(n, int)]}
            for x in infos
        ]

    return {
        "op_name": timing.sources[0].operator if timing.sources else timing.type,
        "provider": PROVIDER,
        "input_type_shape": typed(timing.inputs),
        "output_type_shape": typed(timing.outputs),
    }
