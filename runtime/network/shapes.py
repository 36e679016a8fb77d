"""Shapes whose sizes may be unknown until the inputs arrive.

A free size has two forms, because two stages ask different questions about it. At load it is a
`Symbol`, which has no value: the optimizer's rewrites must hold for every input, so two symbols are
equal only if they are provably so, and an order between them cannot be asked for. In a plan it is a
`Traced` number (see tape.py), which has this input's value: a workload must choose its tiles, so
every comparison has an answer, and leaves a guard. One shape rule serves both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import TypeAlias, TypeGuard

from .errors import LayerError
from .tape import same_sizes

_TYPICAL_SIZE = 256.0
_MOST_FACTORS = 16


class Symbol:
    """A symbol is a size that is not known yet. Sizes that share one are equal in every run.

    Arithmetic gives derived symbols, and the same sum gives the same one, so a shape rule is
    written once for known and unknown sizes.
    """

    __slots__ = ("_derived", "_factors", "_number", "label", "typical")

    def __init__(self, label: str = "?", typical: float = _TYPICAL_SIZE) -> None:
        self.label = label
        self.typical = typical  # This guess serves choices that only bear on speed.
        self._derived: dict[Hashable, Symbol] = {}
        # A product of sizes remembers its constant and its symbolic factors.
        self._number, self._factors = 1, tuple[Symbol, ...]()

    def __repr__(self) -> str:
        return self.label

    def derive(self, operation: Hashable, typical: float) -> Symbol:
        return self._derived.setdefault(operation, Symbol(typical=typical))

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else self.derive(("+", other), self.typical + typical(other))

    def __sub__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self + -other
        return self.derive(("-", other), self.typical - other.typical)

    def __rsub__(self, other: int) -> Dim:
        return self.derive(("from", other), other - self.typical)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _product_of(*factored((self, other)))

    def __floordiv__(self, other: Dim) -> Dim:
        if isinstance(other, int) and other > 0 and self._number % other == 0:
            number, factors = factored([self])
            return _product_of(number // other, factors)
        return self.derive(("//", other), self.typical / (typical(other) or 1))

    def __rfloordiv__(self, other: int) -> Dim:
        return self.derive(("into", other), other / (self.typical or 1))

    __radd__ = __add__
    __rmul__ = __mul__


Dim: TypeAlias = int | Symbol
Shape: TypeAlias = tuple[Dim, ...]


class Unknown(Exception):  # noqa: N818 - it is not a fault
    """A shape rule asked for a rank or a value that only a run can tell."""


def is_static(shape: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and Symbol not in map(type, shape)


def unknown_sizes(rank: int) -> Shape:
    return tuple(Symbol() for _ in range(rank))


def typical(size: Dim) -> float:
    return size.typical if isinstance(size, Symbol) else size


def factored(sizes: Iterable[Dim]) -> tuple[int, list[Symbol]]:
    """Return their product, as a number and the Symbols that are not products themselves."""
    number, factors = 1, list[Symbol]()
    for size in sizes:
        if isinstance(size, Symbol):
            number *= size._number
            factors += size._factors or [size]
        else:
            number *= size
    return number, factors


def _product_of(number: int, factors: list[Symbol]) -> Symbol:
    """Return the same Symbol, in whatever order the factors were multiplied."""
    if number == 1 and len(factors) == 1:
        return factors[0]
    # A graph that squares a size again and again would make these grow without bound.
    if len(factors) > _MOST_FACTORS or abs(number) >= 2**63:
        return Symbol()
    operation = "*", number, frozenset(Counter(factors).items())
    result = factors[0].derive(operation, number * prod(map(typical, factors)))
    for factor in factors:
        factor._derived[operation] = result
    result._number, result._factors = number, tuple(factors)
    return result


Relation: TypeAlias = tuple[Symbol, dict[Hashable, Symbol], int, tuple[Symbol, ...]]


def relations(symbols: Iterable[Symbol]) -> list[Relation]:
    """Return what the symbols, and all that are derived from them, know of one another."""
    found, waiting = dict[Symbol, Relation](), list(symbols)
    while waiting:
        if (one := waiting.pop()) not in found:
            found[one] = one, one._derived, one._number, one._factors
            waiting += [*one._derived.values(), *one._factors]
    return list(found.values())


def restore_relations(saved: Iterable[Relation]) -> None:
    for one, derived, number, factors in saved:
        one._derived, one._number, one._factors = derived, number, factors


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def differ(a: Dim, b: Dim) -> bool:
    """Return whether two sizes are certain to be unequal."""
    return a != b and isinstance(a, int) and isinstance(b, int)


def fits(shape: Shape, declared: Shape | None) -> bool:
    """Return whether nothing that is known of two shapes tells them apart."""
    return declared is None or (
        len(shape) == len(declared) and not any(map(differ, shape, declared))
    )


def show(shape: Sequence[Dim] | None) -> str:
    return "[...]" if shape is None else str(list(shape))


def axis_of(axis: int, rank: int) -> int:
    """Return the axis as it is counted from the front."""
    if not -rank <= axis < rank:
        raise LayerError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(axis_of(axis, rank) for axis in axes)


def broadcast(a: Shape, b: Shape) -> Shape:
    if same_sizes(a, b):
        return a
    result: list[Dim] = []
    for x, y in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True):
        if y in (x, 1):
            result.append(x)
        elif x == 1:
            result.append(y)
        elif isinstance(x, Symbol):
            result.append(y if isinstance(y, int) else x.derive(("broadcast", y), x.typical))
        elif isinstance(y, Symbol):
            result.append(x)
        else:
            raise LayerError(f"the shapes {show(a)} and {show(b)} do not broadcast")
    return tuple(result)
