"""Finds which tensor of the baseline stands for each tensor of the model under test.

Converters rename, fuse and transpose, so there are three passes: by name, by the nearest values,
and by position in the graph. The last one pairs a layer so damaged that its values match nothing.
Every search is bounded, so that the time does not grow with the square of the model.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from ..runtime.network import Array
from .layouts import AxisLayout, layouts
from .neighbors import neighbors
from .points import LONGEST_WALK, Point

Values: TypeAlias = Mapping[Point, Array]

_SAMPLES = 1024
# With a larger relative error than this, values say nothing about which tensors belong together.
_UNRELATED = 0.5
# Of the layers that read the same tensors, so many are tried for one counterpart.
_MOST_SIBLINGS = 16
# It stands for the parents of a point that has none, such as an input that the other side lacks.
_NOTHING: Sequence[Point | None] = [None]


class Pair(NamedTuple):
    baseline: Point
    layout: AxisLayout
    # It was paired by "name", "values" or "place".
    by: str


class Pairing:
    """A pairing has `pairs`, keyed by the points under test. A point is in at most one pair."""

    def __init__(self, baseline: Values, tested: Values) -> None:
        self._baseline, self._tested = baseline, tested
        self.pairs: dict[Point, Pair] = {}
        self._taken: set[Point] = set()

    def by_name(self, close: float, *, keep_layout: bool) -> None:
        """Pair equal names, unless the values object: a converter may reuse a numbered name."""
        named = {name: point for point in self._baseline for name in point.names}
        for point, value in self._tested.items():
            for other in (named[name] for name in point.names if name in named):
                same_layout = keep_layout and self._baseline[other].shape == value.shape
                found = self._best_layout(other, point, same_layout)
                limit = _UNRELATED if other.ends and point.ends else close
                if found and (found[0] <= limit or other.operator == point.operator):
                    self._add(point, Pair(other, found[1], "name"))

    def by_values(self, close: float, alike: float) -> None:
        """Pair tensors whose error is within `close`, or within `alike` for like layers."""
        self.closest_first(min(close, _UNRELATED), min(alike, _UNRELATED))

    def closest_first(self, close: float, alike: float) -> None:
        """Pair as `by_values` does, but within any error that is asked for."""
        depths = {
            p: i / len(side) for side in (self._baseline, self._tested) for i, p in enumerate(side)
        }
        offers = []
        for error, point, pair in self._errors(max(close, alike), depths):
            other = pair.baseline
            is_alike = point.ends is not None and point.ends == other.ends
            if error <= (alike if is_alike else close):
                # Tensors that are reshaped copies of each other tie.
                doubt = (point.kind != other.kind) + abs(depths[point] - depths[other])
                offers.append((error + doubt * (0.02 * error + 1e-5), point, pair))
        for _, point, pair in sorted(offers, key=lambda offer: offer[0]):
            self._add(point, pair)

    def by_place(self, inputs: Mapping[Point, Point]) -> None:
        """Pair layers of one kind or name that read the same tensors, whatever they compute."""
        counterparts = {**inputs, **{point: pair.baseline for point, pair in self.pairs.items()}}
        unpaired = _Unpaired(self._baseline, counterparts.values())
        for point in self._tested:
            if point in self.pairs or not point.ends:
                continue
            trail = point.since(counterparts)
            reads = {counterparts[parent] for parent in trail.borders}
            if trail.is_whole and (pair := self._nearest_reader(point, reads, unpaired)):
                self._add(point, pair)
                counterparts[point] = pair.baseline
                unpaired.remove(pair.baseline)

    def _nearest_reader(self, point: Point, reads: set[Point], unpaired: _Unpaired) -> Pair | None:
        """Return the nearest like layer that reads the same points. The values break ties."""

        def is_like(other: Point) -> bool:
            if not other.ends or (other.ends != point.ends and other.name != point.name):
                return False
            return other in self._baseline and self._baseline[other].size == size

        size, tries = self._tested[point].size, _MOST_SIBLINGS
        for level in unpaired.after(reads):
            others = list(islice(filter(is_like, level), tries))
            offers = [
                (found, other)
                for other in others
                if unpaired.reads(other) == reads and (found := self._best_layout(other, point))
            ]
            if offers:
                (_, layout), other = min(offers, key=lambda offer: offer[0][0])
                return Pair(other, layout, "place")
            if not (tries := tries - len(others)):
                break
        return None

    def _add(self, point: Point, pair: Pair) -> None:
        if point not in self.pairs and pair.baseline not in self._taken:
            self.pairs[point] = pair
            self._taken.add(pair.baseline)

    def _best_layout(
        self, other: Point, point: Point, first_only: bool = False
    ) -> tuple[float, AxisLayout] | None:
        return best_layout(self._baseline[other], self._tested[point], first_only)

    def _errors(
        self, largest: float, depths: Mapping[Point, float]
    ) -> Iterator[tuple[float, Point, Pair]]:
        """Yield the error, estimated from samples, of each unpaired couple that may be near."""
        by_shape: defaultdict[tuple[int, ...], list[Point]] = defaultdict(list)
        for point, value in self._tested.items():
            if point not in self.pairs:
                by_shape[value.shape].append(point)
        by_size: defaultdict[int, list[Point]] = defaultdict(list)
        for other, value in self._baseline.items():
            if other not in self._taken:
                by_size[value.size].append(other)
        for shape, points in by_shape.items():
            pairs = [
                Pair(other, layout, "values")
                for other in by_size[prod(shape)]
                for layout in layouts(self._baseline[other].shape, shape)
            ]
            if not pairs:
                continue
            expected = _sampled(self._baseline[p.baseline].transpose(p.layout.order) for p in pairs)
            found = _sampled(map(self._tested.__getitem__, points))
            where = np.array([depths[p] for p in (*(pair.baseline for pair in pairs), *points)])
            nearby = neighbors(expected, found, where)
            for point, row, near in zip(points, found, nearby, strict=True):
                errors = _relative_errors(expected[near], row)
                for index in np.flatnonzero(errors <= largest):
                    yield float(errors[index]), point, pairs[near[index]]


class _Unpaired:
    """This is the baseline's graph, less the points that have a counterpart."""

    def __init__(self, points: Collection[Point], paired: Iterable[Point]) -> None:
        self._paired, self._order = set(paired), {point: at for at, point in enumerate(points)}
        self._readers: defaultdict[Point | None, OrderedDict[Point, None]]
        self._readers = defaultdict(OrderedDict)
        pending = [point for point in points if point not in self._paired]
        seen = {*pending, *self._paired}
        for point in pending:
            for parent in point.parents or _NOTHING:
                self._readers[parent][point] = None
            pending += [parent for parent in point.parents if parent not in seen]
            seen.update(point.parents)

    def remove(self, point: Point) -> None:
        self._paired.add(point)
        for parent in point.parents or _NOTHING:
            del self._readers[parent][point]

    def reads(self, point: Point) -> set[Point] | None:
        """Return the nearest paired points before it, or None if they are too far."""
        trail = point.since(self._paired)
        return trail.borders if trail.is_whole else None

    def after(self, reads: set[Point]) -> Iterator[list[Point]]:
        """Yield the readers of the last of these, then their readers, and so on for a while."""
        last = max(reads, key=lambda point: (self._order.get(point, -1), point.name), default=None)
        sources, seen, steps = [last], set[Point](), LONGEST_WALK
        while sources:
            readers = list(islice((r for one in sources for r in self._readers[one]), steps))
            level = [reader for reader in dict.fromkeys(readers) if reader not in seen]
            yield level
            seen.update(level)
            sources, steps = [*level], steps - len(readers)


def pair_outputs(baseline: Values, tested: Values) -> dict[Point, tuple[Point, str]]:
    """Pair outputs by name, then by size and values, then in order, as converters shuffle them."""
    pairs: dict[Point, tuple[Point, str]] = {}

    def single() -> tuple[dict[Point, Array], dict[Point, Array]]:
        taken = {other for other, _ in pairs.values()}
        others = {other: value for other, value in baseline.items() if other not in taken}
        return others, {point: value for point, value in tested.items() if point not in pairs}

    def in_order(key: Callable[[Point, Array], Hashable], by: str) -> None:
        (others, points), waiting = single(), defaultdict[Hashable, deque[Point]](deque)
        for other, value in others.items():
            waiting[key(other, value)].append(other)
        for point, value in points.items():
            if queue := waiting[key(point, value)]:
                pairs[point] = queue.popleft(), by

    in_order(lambda point, _: point.name, "name")
    pairing = Pairing(*({p: x for p, x in side.items() if are_numbers(x)} for side in single()))
    # A search among many may miss a counterpart, which the next one finds among those left.
    for largest in (_UNRELATED, _UNRELATED, sys.float_info.max):
        pairing.closest_first(largest, largest)
    pairs |= {point: (pair.baseline, pair.by) for point, pair in pairing.pairs.items()}
    in_order(lambda _, value: value.size, "values")
    if len(baseline) == len(tested):
        in_order(lambda *_: None, "values")
    return {point: pairs[point] for point in tested if point in pairs}


def are_numbers(*arrays: Array) -> bool:
    return all(array.dtype.kind not in "OUS" for array in arrays)


def best_layout(
    baseline: Array, tested: Array, first_only: bool = False
) -> tuple[float, AxisLayout] | None:
    """Return the least error between the two arrays, and the baseline's layout that gives it."""
    options = list(layouts(baseline.shape, tested.shape))[: 1 if first_only else None]
    if not options:
        return None
    expected = _sampled(baseline.transpose(layout.order) for layout in options)
    errors = _relative_errors(expected, _sampled([tested])[0])
    # Where no layout fits, the least bad one is chance.
    best = int(errors.argmin()) if errors.min() < 0.9 * errors[0] else 0
    return float(errors[best]), options[best]


def _sampled(arrays: Iterable[Array]) -> Array:
    """Return a row for each of some arrays of one size, sampled at the same indices."""
    rows = []
    indices: Array | slice | None = None
    for array in arrays:
        if indices is None:
            is_large = array.size > _SAMPLES
            indices = (
                np.random.default_rng(0).integers(array.size, size=_SAMPLES)
                if is_large
                else slice(None)
            )
        rows.append(array.flat[indices])
    return np.nan_to_num(np.array(rows, np.float64), posinf=0, neginf=0)


def _relative_errors(expected: Array, found: Array) -> Array:
    """Return each row's error, which is infinite for zeros, since they are like too much else."""
    with np.errstate(all="ignore"):
        errors = np.linalg.norm(expected - found, axis=1) / np.linalg.norm(expected, axis=1)
    return np.where(np.isnan(errors), np.inf, errors)
