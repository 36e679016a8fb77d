"""Build the document of a profile, which says where the time and the memory go.

A layer's MACs and bytes follow from its tensors' shapes, so that they hold on any engine. Its share
of the peak is relative to what this machine was measured to do.
"""

from math import prod

import numpy as np

from .._inputs.names import type_name
from .._writing.text import Document
from ..runtime.backends import Timing
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.network import TensorInfo, is_static, layers
from ..runtime.profiling.profiler import CallerTimes, LayerProfile, Peaks, Profile
from .findings import find

PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "p99": 99, "max": 100}
SORT_KEYS = {"time": "time_ms", "macs": "macs", "bytes": "bytes", "memory": "live_bytes"}


def describe(profile: Profile, network: LoadedNetwork, peaks: Peaks) -> Document:
    runs, threads = len(profile.seconds), network.options.threads
    by_type = {kind: threads * rate for kind, rate in peaks.macs.items()}
    rows = [_layer(index, layer, runs, by_type) for index, layer in enumerate(profile.layers)]
    nodes = [layer.calls[0].layer for layer in profile.layers]
    return {
        "runs": runs,
        "latency_ms": _spread(profile.seconds),
        "layers_ms": sum(row["time_ms"] for row in rows),
        "macs": sum(row["macs"] for row in rows),
        "bytes": sum(row["bytes"] for row in rows),
        "peak_macs_per_second": by_type,
        "copy_bytes_per_second": peaks.bytes,
        "arena_bytes": profile.arena_bytes,
        "weight_bytes": profile.weight_bytes,
        "memory_peak": _memory_peak(profile, rows),
        "findings": find(network, dict(zip(nodes, rows, strict=True))),
        "layers": rows,
        "types": _totals(rows),
    }


def describe_load(load: CallerTimes) -> Document:
    return {
        "callers": load.callers,
        "runs": len(load.seconds),
        "runs_per_second": len(load.seconds) / load.total_seconds,
        "latency_ms": _spread(load.seconds),
    }


def chosen(rows: list[Document], sort: str | None, top: int | None) -> list[Document]:
    """Sort the rows and keep the `top` ones, which are the slowest unless `sort` says otherwise."""
    if sort or top:
        rows = sorted(rows, key=lambda row: row[SORT_KEYS[sort or "time"]], reverse=True)
    return rows[:top]


def _spread(seconds: list[float]) -> dict[str, float]:
    times = np.percentile(seconds, list(PERCENTILES.values())) * 1e3
    return dict(zip(PERCENTILES, times.tolist(), strict=True))


def _layer(index: int, layer: LayerProfile, runs: int, peaks: dict[str, float]) -> Document:
    timing = layer.calls[0]
    # Some runs may not have taken the layer's branch.
    skipped = [0.0] * (runs - len(layer.seconds))
    spread = _spread(layer.seconds + skipped)
    macs, arithmetic = sum(call.macs for call in layer.calls), _arithmetic(timing)
    possible = spread["median"] / 1e3 * peaks[arithmetic]
    if timing.backend not in ("cpu", "reference"):  # The peaks are the processor's.
        possible = 0
    return {
        "index": index,
        "name": timing.sources[0].name if timing.sources else timing.type,
        "type": timing.type,
        "backend": timing.backend,
        "kernel": timing.kernel,
        "time_ms": spread["median"],
        "latency_ms": spread,
        "macs": macs,
        "bytes": sum(map(_bytes_moved, layer.calls)),
        "arithmetic": arithmetic if macs else None,
        "peak_share": macs / possible if macs and possible else None,
        "live_bytes": sum(layer.live_bytes.values()),
        "calls": len(layer.calls),
        "sources": [source._asdict() for source in timing.sources],
        "inputs": list(map(_tensor, timing.inputs)),
        "outputs": list(map(_tensor, timing.outputs)),
    }


def _arithmetic(timing: Timing) -> str:
    on_bytes = bool(timing.inputs) and timing.inputs[0].dtype.itemsize == 1
    on_floats = any(name in timing.kernel for name in ("float", "int16", "weight_only", "matmul"))
    is_dynamic = getattr(timing.layer.layer, "dynamic", None) and not on_floats
    return "int8" if on_bytes or is_dynamic else "float32"


def _bytes_moved(timing: Timing) -> int:
    """Return the least that a layer must read and write, weights included."""
    layer = timing.layer.layer
    if isinstance(layer, layers.Reshaping | layers.Reinterpret) or timing.kernel.startswith("view"):
        return 0
    written = sum(map(_size, timing.outputs))
    if isinstance(layer, layers.Gather | layers.Slice):
        return 2 * written
    return sum(map(_size, timing.inputs)) + written


def _size(info: TensorInfo) -> int:
    return prod(info.shape) * info.dtype.itemsize if is_static(info.shape) else 0


def _tensor(info: TensorInfo) -> Document:
    return {"dtype": type_name(info.dtype), "shape": info.shape if is_static(info.shape) else None}


def _memory_peak(profile: Profile, rows: list[Document]) -> Document | None:
    row = max(rows, key=lambda row: row["live_bytes"], default=None)
    if row is None or not row["live_bytes"]:
        return None
    alive = profile.layers[row["index"]].live_bytes
    names = sorted(alive, key=alive.__getitem__, reverse=True)
    tensors = [{"name": name, "bytes": alive[name]} for name in names]
    return {"layer": row["name"], "bytes": row["live_bytes"], "tensors": tensors}


def _totals(rows: list[Document]) -> list[Document]:
    groups: dict[tuple[str, str], list[Document]] = {}
    for row in rows:
        groups.setdefault((row["type"], row["backend"]), []).append(row)
    totals = [
        {"type": kind, "backend": backend, "layers": len(group)}
        | {key: sum(row[key] for row in group) for key in ("time_ms", "macs", "bytes")}
        for (kind, backend), group in groups.items()
    ]
    return chosen(totals, "time", None)
