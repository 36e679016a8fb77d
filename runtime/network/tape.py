"""Traces the arithmetic on sizes that makes a plan, so that it can be replayed for other sizes.

Code that is given `Traced` numbers runs as it does on plain ones. Each operation goes on the tape,
and each comparison becomes a guard that it comes out the same. Whatever needs a real number, such
as `range`, `hash` or NumPy, pins it: that is a guard that it keeps its value. So a replay is never
wrong. At worst it is rejected. This is the method of a tracing JIT, applied to shapes alone.
shapes.py says why a size is a `Symbol` at load, and a `Traced` number here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A polynomial has a coefficient for each product of slots.
_Terms: TypeAlias = dict[tuple[int, ...], int]

GUARD = -1
_MOST_TERMS = 8
_OPPOSITES = {operator.eq: operator.ne, operator.lt: operator.ge, operator.gt: operator.le}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class Tape:
    def __init__(self) -> None:
        # These are each slot's value when it was recorded, and the slots that a replay is given.
        self.values: list[Any] = []
        self.inputs: list[int] = []
        # An entry has a function, its arguments' slots, and its result's slot. That is GUARD if the
        # result must be true.
        self.entries: list[tuple[Callable[..., Any], tuple[int, ...], int]] = []
        self._constants: dict[Hashable, int] = {}
        self._results: dict[Hashable, Any] = {}

    def input(self, value: T) -> T:
        self.inputs.append(len(self.values))
        return self._new(value)  # type: ignore[no-any-return]

    def size(self, value: int) -> int:
        """Add a size as an input. One that is 0 or 1 is pinned, since so much depends on that."""
        traced = self.input(value)
        return traced if traced > 1 else int(traced)

    def slot(self, value: Any) -> int:
        """Return where a replay has the value, which may be a constant or a tuple of anything."""
        if type(value) is Traced:
            assert value.tape is self
            return value.slot
        if type(value) is tuple and _tape_in(value):
            slot: int = self._record(_pack, tuple(map(self.slot, value))).slot
            return slot
        key = (type(value), value) if isinstance(value, Hashable) and value else id(value)
        if key not in self._constants:
            self._constants[key] = len(self.values)
            self.values.append(value)
        return self._constants[key]

    def call(self, function: Callable[..., Any], arguments: Iterable[Any]) -> Any:
        """Record a call. A tuple comes back as traced items, so its length must never change."""
        result = self._record(function, tuple(map(self.slot, arguments)))
        if type(result.value) is not tuple:
            return result
        return tuple(self.call(operator.getitem, (result, i)) for i in range(len(result.value)))

    def compute(self, function: Callable[..., Any], a: Any, b: Any) -> Any:
        """Record an operation. Equal polynomials, such as (n * 12) * 32 and n * 384, are merged."""
        slots = self.slot(a), self.slot(b)
        if (found := self._results.get((function, slots))) is not None:
            return found
        value = function(self.values[slots[0]], self.values[slots[1]])
        terms = _combined(function, a, b) if type(value) is int else None
        if terms is None:
            return self._record(function, slots)
        key = frozenset(terms.items())
        found = self._results.get(key) if any(terms) else value
        if found is None:
            found = self._new(value, terms)
            self.entries.append((function, slots, found.slot))
        self._results[function, slots] = found
        return found

    def guard(self, comparison: Callable[..., Any], a: Any, b: Any) -> bool:
        slots = self.slot(a), self.slot(b)
        outcome: bool | None = self._results.get((comparison, slots))
        if outcome is None:
            outcome = bool(comparison(self.values[slots[0]], self.values[slots[1]]))
            self._results[comparison, slots] = outcome
            holds = comparison if outcome else _OPPOSITES[comparison]
            if a is not b or a.terms is None:
                self.entries.append((holds, slots, GUARD))
        return outcome

    def pin(self, traced: Traced) -> None:
        if not self.guard(operator.eq, traced, traced.value):  # A NaN rejects every replay.
            self.entries.append((bool, (self.slot(False),), GUARD))

    def close(self) -> None:
        """Free what only recording needs."""
        del self._constants, self._results

    def _record(self, function: Callable[..., Any], slots: tuple[int, ...]) -> Any:
        if (function, slots) not in self._results:
            result = self._new(function(*[self.values[slot] for slot in slots]))
            self._results[function, slots] = result
            self.entries.append((function, slots, result.slot))
        return self._results[function, slots]

    def _new(self, value: Any, terms: _Terms | None = None) -> Any:
        slot = len(self.values)
        self.values.append(value)
        traced = Traced(self, slot, value, terms or ({(slot,): 1} if type(value) is int else None))
        if traced.terms:
            self._results[frozenset(traced.terms.items())] = traced
        return traced


def _arithmetic(function: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return self.tape.compute(function, *((other, self) if swapped else (self, other)))

    return method


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        is_number = hasattr(other, "__float__")
        return self.tape.guard(function, self, other) if is_number else NotImplemented

    return method


def _pinning(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def method(self: Traced) -> Any:
        return convert(pinned(self))

    return method


class Traced:
    """This stands for a number, or an object made from numbers. It passes for its value's type."""

    __slots__ = ("slot", "tape", "terms", "value")

    def __init__(self, tape: Tape, slot: int, value: Any, terms: _Terms | None) -> None:
        self.tape, self.slot, self.value, self.terms = tape, slot, value, terms

    # It is not a subclass of int, whose value compiled code would read without a guard.
    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __bool__(self) -> bool:
        return self.tape.guard(operator.ne, self, 0)

    def __neg__(self) -> Any:
        return self.tape.compute(operator.mul, self, -1)

    def __abs__(self) -> Any:
        return self.tape.call(abs, (self,))

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __and__ = _arithmetic(operator.and_)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __index__, __int__ = _pinning(operator.index), _pinning(int)
    __float__, __hash__ = _pinning(float), _pinning(hash)


def _pack(*items: Any) -> tuple[Any, ...]:
    return items


def _tape_in(values: Iterable[Any]) -> Tape | None:
    for value in values:
        if type(value) is Traced:
            return value.tape
        if type(value) is tuple and (tape := _tape_in(value)):
            return tape
    return None


def _terms_of(number: Any) -> _Terms | None:
    return number.terms if type(number) is Traced else {(): int(number)}


def _combined(function: Callable[..., Any], a: Any, b: Any) -> _Terms | None:
    """Return the result's polynomial, if it has a short one."""
    left, right = map(_terms_of, (a, b))
    if left is None or right is None:
        return None
    if function in (operator.floordiv, operator.mod):
        quotient = _quotient(left, right)
        return {} if quotient is not None and function is operator.mod else quotient
    if function is operator.mul:
        pairs = [(tuple(sorted(x + y)), m * n) for x, m in left.items() for y, n in right.items()]
    elif function in (operator.add, operator.sub):
        pairs = [*left.items(), *((y, function(0, n)) for y, n in right.items())]
    else:
        return None
    terms: _Terms = {}
    for slots, coefficient in pairs:
        terms[slots] = terms.get(slots, 0) + coefficient
    return {x: n for x, n in terms.items() if n} if len(terms) <= _MOST_TERMS else None


def _quotient(whole: _Terms, divisor: _Terms) -> _Terms | None:
    """Divide polynomials, if the divisor is one term that goes into each term of the whole."""
    if len(divisor) != 1:
        return {(): 1} if whole == divisor else None
    ((factors, unit),), terms = divisor.items(), {}
    for slots, coefficient in whole.items():
        rest = list(slots)
        for factor in factors:
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % unit:
            return None
        terms[tuple(rest)] = coefficient // unit
    return {x: n for x, n in terms.items() if n}


def recorded(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a pure function of numbers and tuples. A replay calls it again, so it adds no guards."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        tape = _tape_in(arguments)
        return tape.call(function, arguments) if tape else function(*arguments)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


minimum: Callable[..., Any] = recorded(min)
maximum: Callable[..., Any] = recorded(max)


def same(a: Any, b: Any) -> bool:
    """Test equality for an optional shortcut. Sizes that are equal by chance count as unequal."""
    if type(a) is not Traced or type(b) is not Traced:
        return type(a) is not Traced and type(b) is not Traced and bool(a == b)
    if a is b or a.value != b.value:
        return a is b
    first, second = ({slot for term in n.terms or () for slot in term} for n in (a, b))
    return not (first <= second or second <= first) and a == b


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def exceeds(a: float, b: float, slack: int = 8) -> bool:
    """Return a > b, for a choice that only bears on speed. Its guard allows a factor of `slack`."""
    if untraced(a) > untraced(b):
        return a * slack > b
    return a > b * slack


def pinned(value: Any) -> Any:
    """Return the present value, and guard that every replay has the same."""
    if type(value) is Traced:
        value.tape.pin(value)
    return untraced(value)


def untraced(value: Any) -> Any:
    """Return the present value, without a guard."""
    return value.value if type(value) is Traced else value


def identity(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """Return a key for the values that pins none of them."""
    return tuple([(n.slot,) if type(n) is Traced else n for n in values])
