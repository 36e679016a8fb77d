"""Resource limits bound the memory and time that a model may ask of the machine.

A small file can describe a huge tensor or an endless loop, so sizes and counts are checked before
they are used. Parsers, passes and workloads all check, so the limits in force live in a context
variable and are not passed down through each of them.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields
from numbers import Integral

from .errors import InputError, LimitError, out_of_memory

_MIB, _GIB = 2**20, 2**30
# No limit goes higher, so sums of checked sizes fit the kernels' 64 bits. NumPy has 64 axes.
_HIGHEST, _HIGHEST_RANK = 2**48, 64


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = 4 * _GIB
    arena_bytes: int = 6 * _GIB
    rank: int = 16
    nesting: int = 32
    layers: int = 250_000
    folded_bytes: int = 4 * _GIB
    unpacked_bytes: int = 2 * _GIB
    label_bytes: int = 16 * _MIB
    loop_turns: int = 200_000
    cache_bytes: int = 8 * _GIB


NAMES = tuple(field.name for field in fields(Limits))


def limits_from(given: Mapping[str, int]) -> Limits:
    """Validate a user's changes, and return the default limits with those applied."""
    if not isinstance(given, Mapping):
        raise InputError("limits must be a dict from a limit's name to a number")
    for name, value in given.items():
        if name not in NAMES:
            raise InputError(f"there is no limit '{name}'; choose from {', '.join(NAMES)}")
        highest = _HIGHEST_RANK if name == "rank" else _HIGHEST
        if not isinstance(value, Integral) or not 0 <= value <= highest:
            raise InputError(
                f"the limit {name} must be an integer from 0 to {highest:,}, not {value!r}"
            )
    return Limits(**{name: int(value) for name, value in given.items()})


class enforcing:  # noqa: N801 - It is used like a function, and is quicker than a generator.
    """This context holds its thread to the limits, and converts a MemoryError to an `Error`."""

    __slots__ = ("_token", "limits", "spent")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.spent: dict[str, int] = {}

    def __enter__(self) -> None:
        self._token = _IN_FORCE.set(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _IN_FORCE.reset(self._token)
        if isinstance(error, MemoryError):
            raise out_of_memory(error) from None


_OUTSIDE = enforcing(Limits())
_IN_FORCE = ContextVar("limits", default=_OUTSIDE)


def limits_in_force() -> Limits:
    return _IN_FORCE.get().limits


def limit(name: str) -> int:
    """Return the value of a limit that is in force."""
    value: int = getattr(_IN_FORCE.get().limits, name)
    return value


def check_limit(name: str, needed: int, what: str) -> None:
    """Raise LimitError if `needed` exceeds a limit. `what` is a phrase such as "the tensor 'x'"."""
    if needed > limit(name):
        raise LimitError(
            f"{what} needs {needed:,}, and the limit {name} is {limit(name):,}. "
            f"Raise it with --limit {name}=N, or with limits= in nncli.load"
        )


def spend(name: str, amount: int, what: str) -> None:
    """Add to the running total of the innermost `enforcing`, and check that against a limit.

    A negative amount is a refund.
    """
    scope = _IN_FORCE.get()
    if scope is not _OUTSIDE:
        amount = scope.spent[name] = scope.spent.get(name, 0) + amount
    check_limit(name, amount, what)
