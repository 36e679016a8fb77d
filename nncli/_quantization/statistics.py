"""Gathers what the quantizer needs to know of the calibration data, in one streaming pass.

That is each tensor's extremes by channel, and each layer's Hessian: the second moments of the rows
that its weights multiply. Their size follows the model, and never the amount of data.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

from .._writing.progress import with_progress
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
from ..runtime.network import Array
from ..runtime.profiling.tracing import Tracer
from .data import Feeds, StoredRuns
from .graph import EditableGraph, WeightedLayer

Visit: TypeAlias = Callable[[str, Array], Array | None]

# A longer K is cut into parts with a Hessian each, which bounds the memory and the time.
_LONGEST_PART = 1536
# Rows wait until there are this many, since a GEMM on a few would only move the Hessian in memory.
_ROWS_AT_ONCE = 512
# A Hessian is made from a sample of this many rows for each of its columns, or from this many
# values in each run if that is more.
_ROWS_A_COLUMN, _VALUES_A_RUN = 10, 2**15
# Dynamic quantization is judged on the extremes of this many runs, or on about this many rows.
_KEPT_RUNS, _KEPT_ROWS = 32, 256


class Watcher:
    """A watcher runs the float model, and lets a visitor see or replace some of its tensors."""

    def __init__(self, graph: EditableGraph, network: LoadedNetwork, names: Collection[str]):
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._names[graph.tensors[name].name].append(name)
        inner = [name for name in self._names if name not in network.model.input_names]
        self._tracer = Tracer(
            network.parse, network.options, inner, replacing=True, store=network.store
        )

    def run(self, feeds: Feeds, visit: Visit, stream: Stream | None = None) -> dict[str, Any]:
        def show(traced: str, value: Any) -> Any:
            for name in self._names.get(traced, ()):
                if value.size and (new := visit(name, np.asarray(value, np.float32))) is not None:
                    value = new.astype(value.dtype)
            return value

        feeds = {name: show(name, value) for name, value in feeds.items()}
        return self._tracer.run(feeds, lambda tensor, value: show(tensor.name, value), stream)

    def run_all(self, runs: StoredRuns, visit: Visit, description: str) -> None:
        """Make the runs as one stream, so that a model's state takes its usual values."""
        stream = Stream()
        for feeds in with_progress(runs, len(runs), description):
            self.run(feeds, visit, stream)


def _extremes(x: Array, axis: int | None) -> Array:
    """Return the least and the greatest value of each channel, with zero among the values."""
    others = None if axis is None else tuple(at for at in range(x.ndim) if at != axis % x.ndim)
    return np.stack([x.min(others, initial=0), x.max(others, initial=0)]).reshape(2, -1)


class TensorStatistics:
    """These have one entry for each index along `axis`, or one in all if that is None."""

    def __init__(self, axis: int | None) -> None:
        self._axis, self._squares, self._count, self._runs = axis, 0.0, 0, 0
        self.low = self.high = np.zeros(1, np.float32)

    def add(self, x: Array) -> None:
        low, high = _extremes(x, self._axis)
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._squares += float(np.vdot(x, x))
        self._count, self._runs = self._count + x.size, self._runs + 1

    @property
    def is_usable(self) -> bool:
        """Return whether the tensor was seen, and only with finite values."""
        return bool(self._count and np.isfinite(self._squares))

    @property
    def power(self) -> float:
        """Return the mean of the squares."""
        return self._squares / max(self._count, 1)

    @property
    def size(self) -> float:
        """Return the mean number of elements."""
        return self._count / max(self._runs, 1)


class InputMoments:
    """These are the moments of a layer's rows, which for a convolution are its im2col patches.

    K is padded with zeros to `parts` parts of equal length, and the Hessian is block diagonal.
    """

    def __init__(self, layer: WeightedLayer, run_count: int) -> None:
        self._layer, self._random = layer, np.random.default_rng(0)
        self._waiting: list[Array] = []
        k = layer.shape[1]
        self.parts = -(-k // _LONGEST_PART)
        self.length = -(-k // (2 * self.parts)) * 2  # It is even, to keep pairs together.
        self._sums = np.zeros((layer.groups * self.parts, self.length))
        self._nonzeros = np.zeros(self._sums.shape)
        self._products = np.zeros((*self._sums.shape, self.length), np.float32)
        enough = -(-_ROWS_A_COLUMN * self.length // run_count)
        self._rows_a_run = max(enough, _VALUES_A_RUN // (k * layer.groups))
        self._kept_rows_a_run, self.count = -(-_KEPT_ROWS // run_count), 0
        self.extremes: list[Array] = []
        self.some_rows: list[Array] = []

    def add(self, x: Array) -> None:
        layer = self._layer
        x = np.moveaxis(x, layer.channel_axis, -1)
        if layer.window:
            rows = self._patches(x)
        else:
            x = x.reshape(-1, layer.input_channels)
            rows = x[None, self._some(len(x), self._rows_a_run)]
            if sum(map(len, self.some_rows)) < _KEPT_ROWS:
                self.some_rows.append(rows[0, : self._kept_rows_a_run].copy())
        if len(self.extremes) < _KEPT_RUNS:
            self.extremes.append(_extremes(x, -1))
        self._waiting.append(rows)
        if sum(rows.shape[1] for rows in self._waiting) >= _ROWS_AT_ONCE:
            self.flush()

    def _some(self, count: int, most: int) -> Array:
        return self._random.choice(count, min(count, most), replace=False)

    def _patches(self, x: Array) -> Array:
        """Return the windows at some random positions, as [groups, positions, K]."""
        layer, window = self._layer, self._layer.window
        assert window
        sizes, kernel = x.shape[1:-1], layer.filters.shape[1:-1]
        grid = len(x), *map(int, window.output_sizes(sizes, kernel))  # type: ignore[arg-type]
        batch, *positions = np.unravel_index(self._some(prod(grid), self._rows_a_run), grid)
        taps = np.indices(kernel).reshape(len(kernel), -1)
        indices, is_inside = [], np.ones((len(batch), taps.shape[1]), bool)
        for axis, (before, _) in enumerate(window.pads(sizes, kernel)):
            starts = positions[axis][:, None] * window.strides[axis] - before
            along = starts + taps[axis] * window.dilations[axis]
            indices.append(along.clip(0, sizes[axis] - 1))
            is_inside &= along == indices[-1]
        patches = x[batch[:, None], *indices] * is_inside[..., None]
        by_group = patches.reshape(*is_inside.shape, layer.groups, -1).transpose(2, 0, 1, 3)
        return np.asarray(by_group.reshape(layer.groups, len(batch), -1))

    def flush(self) -> None:
        if self._waiting:
            rows = self.in_parts(np.concatenate(self._waiting, 1))
            self._products += rows.mT @ rows
            self._sums += rows.sum(1)
            self._nonzeros += np.count_nonzero(rows, 1)
            self.count += rows.shape[1]
            self._waiting = []

    def in_parts(self, values: Array) -> Array:
        """Rearrange [groups, rows, K] as [groups * parts, rows, length]."""
        if missing := self.parts * self.length - values.shape[-1]:
            values = np.pad(values, ((0, 0), (0, 0), (0, missing)))
        parts = values.reshape(*values.shape[:2], self.parts, -1).transpose(0, 2, 1, 3)
        return np.ascontiguousarray(parts).reshape(-1, values.shape[1], self.length)

    def whole(self, parts: Array) -> Array:
        """Undo `in_parts`."""
        values = parts.reshape(-1, self.parts, *parts.shape[1:]).transpose(0, 2, 1, 3)
        return values.reshape(*values.shape[:2], -1)[..., : self._layer.shape[1]]

    @property
    def is_usable(self) -> bool:
        return bool(self.count and np.isfinite(self.powers).all())

    @property
    def means(self) -> Array:
        """Return the mean of each column, as [groups, K]."""
        return self.whole(self._sums[:, None] / self.count)[:, 0].astype(np.float32)

    @property
    def densities(self) -> Array:
        """Return the share of each column that is not zero, as [groups, K]."""
        return self.whole(self._nonzeros[:, None] / self.count)[:, 0]

    @property
    def powers(self) -> Array:
        """Return the mean square of each column, as [groups, K]."""
        return self.whole(self._products.diagonal(0, 1, 2)[:, None] / self.count)[:, 0]

    @property
    def channel_powers(self) -> Array:
        layer = self._layer
        return np.asarray(
            self.powers.reshape(layer.groups, -1, layer.filters.shape[-1]).mean(1).ravel()
        )

    def hessian(self, is_centred: bool) -> Array:
        """Return the second moments, or the covariance if a bias will make up for the mean."""
        hessian: Array = self._products / np.float32(self.count)
        if is_centred:
            means = (self._sums / self.count).astype(np.float32)
            hessian -= means[:, :, None] * means[:, None]
        return hessian


@dataclass
class Statistics:
    """Statistics leave out whatever the data did not reach, or filled with infinities."""

    tensors: dict[str, TensorStatistics]
    moments: dict[WeightedLayer, InputMoments]


@np.errstate(all="ignore")
def gather_statistics(
    watcher: Watcher,
    runs: StoredRuns,
    layers: Iterable[WeightedLayer],
    axes: Mapping[str, int | None],
) -> Statistics:
    """Watch the tensors that `axes` names, each by channel if it has an axis there."""
    tensors = {name: TensorStatistics(axis) for name, axis in axes.items()}
    # Layers that read one tensor alike, as those of queries, keys and values do, share a Hessian.
    readers: dict[str, dict[object, InputMoments]] = defaultdict(dict)
    moments = {}
    for layer in (layer for layer in layers if layer.is_product):
        known = readers[str(layer.input)]
        key = layer.filters.shape[1:], layer.groups, layer.window, layer.channel_axis
        moments[layer] = known.get(key) or known.setdefault(key, InputMoments(layer, len(runs)))

    def visit(name: str, x: Array) -> None:
        tensors[name].add(x)
        for one in readers[name].values():
            one.add(x)

    watcher.run_all(runs, visit, "Calibrating")
    for one in moments.values():
        one.flush()
    return Statistics(
        {name: one for name, one in tensors.items() if one.is_usable},
        {layer: one for layer, one in moments.items() if one.is_usable},
    )
