"""Kernel choice as data: a table of candidates, of which the cheapest that applies runs.

`applies` is about correctness, and `cost` about speed. They are apart so that a test or a benchmark
can force a candidate onto every node that it can compute, whatever it costs there. That is done by
the environment variable NNCLI_FORCE, which holds names of candidates between commas. It is no part
of the public interface.

A candidate names its class and does not import it, so a model loads only the modules that it uses.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache
from math import inf
from typing import Any, NamedTuple

from ....host.registration import import_until
from ..executor import Machine
from ..planning.planner import Planner

# This is the cost of a candidate where it was measured not to pay. It then runs only if forced.
NEVER = inf


class Candidate(NamedTuple):
    """A candidate is one way to compute a node. Both of its functions take the table's subject."""

    name: str  # for NNCLI_FORCE, and in `nncli profile`
    applies: Callable[[Any], object]
    # Only costs in one table compare. A function is called even where the candidate does not apply.
    cost: float | Callable[[Any], float]
    # This is "module.Class", in this folder. The class gives the steps, their tiles and scratch.
    implementation: str | type[Any] | None = None

    def load(self) -> type[Any]:
        found = self.implementation
        assert found
        return _imported(found) if isinstance(found, str) else found


class ForcingMachine(Machine):
    """On this machine the named candidates run wherever they apply."""

    forced: frozenset[str]


def forced_names(machine: Machine) -> Collection[str]:
    return machine.forced if isinstance(machine, ForcingMachine) else ()


def cheapest(
    candidates: Sequence[Candidate], subject: object, machine: Machine, without: str = ""
) -> Candidate:
    """Return the cheapest candidate that applies, or the first of equals.

    They are asked in order of cost, since some must read all of the weights to answer.
    """
    forced = forced_names(machine)
    costs = [
        -inf if name in forced else cost(subject) if callable(cost) else cost
        for name, _, cost, _ in candidates
    ]
    for index in sorted(range(len(costs)), key=costs.__getitem__):
        candidate = candidates[index]
        if candidate.name != without and candidate.applies(subject):
            return candidate
    raise AssertionError("every table has a candidate for whatever the others leave")


def always(subject: object) -> bool:
    return True


def name_steps(plan: Planner, start: int, name: str) -> None:
    """Have `nncli profile` show the steps from `start` on as "name:kernel+kernel".

    That is for a candidate that is composed of other layers' kernels, and has none of its own.
    """
    labels = plan.steps.labels
    if start < len(labels):
        labels[start] = labels[start]._replace(kernel=f"{name}:{labels[start].kernel}")


@cache
def _imported(path: str) -> type[Any]:
    module, name = path.split(".")
    qualified = f"{__package__}.{module}"
    import_until(__package__, [module], lambda: qualified in sys.modules)
    found: type[Any] = getattr(sys.modules[qualified], name)
    return found
