"""Chooses a mode for each layer, by estimates first and then by a few measurements.

A weighted sum of loss, time and bytes is minimized for many weights at once. Neighbouring layers
affect each other, since each change between floats and integers costs a conversion, so that takes
dynamic programming: Viterbi's algorithm, over the layers in running order. Only a few of the
resulting choices are then built and run.
"""

from collections.abc import Callable, Sequence
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from .estimates import MODES, Estimates
from .graph import Mode

# Time has the weight 1. It and bytes count as shares of their least possible totals.
_LOSS_WEIGHTS = np.concatenate([[0], np.logspace(-2, 9, 89)])
_SIZE_WEIGHTS = np.array([0.1, 1, 4, 15, 60, 1000])
# The weights may take this many times the bytes that they would at the bits asked for.
_SIZE_ALLOWANCE = 1.1
# A choice must save a tenth of the weights' bytes to count as quantized.
_LARGEST_SHARE = 0.9
# Without a bound, a choice may be 1% slower for each 1% less error. Below the floor, less error
# counts for ever less.
_TIME_EXPONENT, _ERROR_FLOOR = 1.3, 0.015
_MOST_CHECKS = 4


class Choice(NamedTuple):
    """A choice has a mode for each layer, with its estimated totals."""

    modes: tuple[Mode, ...]
    loss: float
    size: float
    time: float


def candidates(estimates: Estimates) -> list[Choice]:
    """Return the choices that are best for some weighing, in the order of their losses."""
    loss, size, time, entry_loss, conversion_time, is_linked = estimates
    is_missing, bits = np.isinf(loss), np.array([mode.activation_bits for mode in MODES])
    least_size, least_time = (np.where(is_missing, np.inf, x).min(1).sum() for x in (size, time))
    grids = np.meshgrid(_LOSS_WEIGHTS, _SIZE_WEIGHTS / least_size, [1 / least_time])
    weights = np.stack(grids, -1).reshape(-1, 3)
    # These are the best paths so far, by weighing and by their last mode. They start in floats.
    costs = np.where(bits == 0, 0, np.inf) * np.ones((len(weights), 1))
    steps, previous = [], []
    for row in range(len(loss)):
        converts = (bits[:, None] != bits) | ((bits > 0) & ~is_linked[row])
        step = np.broadcast_arrays(
            np.where(is_missing[row], 0, loss[row]) + converts * entry_loss[row],
            size[row],
            time[row] + converts * conversion_time[row],
        )
        steps.append(np.stack(step, -1))
        totals = costs[:, :, None] + np.einsum("wc,abc->wab", weights, steps[-1])
        previous.append(totals.argmin(1))
        costs = np.where(is_missing[row], np.inf, totals.min(1))
    paths, sums = [costs.argmin(1)], np.zeros(weights.shape)
    for step_costs, earlier in zip(steps[::-1], previous[::-1], strict=True):
        paths.append(earlier[np.arange(len(weights)), paths[-1]])
        sums += step_costs[paths[-1], paths[-2]]
    found = {
        tuple(MODES[index] for index in path): totals
        for path, totals in zip(np.transpose(paths[-2::-1]), sums.tolist(), strict=True)
    }
    return sorted((Choice(modes, *totals) for modes, totals in found.items()), key=lambda x: x.loss)


def smallest(choices: Sequence[Choice]) -> list[Choice]:
    """Return the choices that are not much larger than the smallest."""
    limit = _SIZE_ALLOWANCE * min(choice.size for choice in choices)
    return [choice for choice in choices if choice.size <= limit]


def worthwhile(choices: Sequence[Choice], float_size: float) -> list[Choice]:
    return [x for x in choices if x.size <= _LARGEST_SHARE * float_size] or smallest(choices)


def best_balance(choices: Sequence[Choice], measure: Callable[[Choice], float] | None) -> Choice:
    """Return the choice with the best balance of error and time. `measure` gives its true loss.

    Each measurement corrects the estimates of the choices that are near it in loss. The search ends
    when the best one is among those measured.
    """
    measured: dict[Choice, float] = {}

    def score(choice: Choice) -> float:
        loss = choice.loss
        if choice in measured:
            loss = measured[choice]
        elif known := [one for one in measured if one.loss and choice.loss]:
            nearest = min(known, key=lambda one: abs(log(one.loss / choice.loss)))
            loss *= measured[nearest] / nearest.loss
        return float((sqrt(loss) + _ERROR_FLOOR) * choice.time**_TIME_EXPONENT * choice.size)

    while measure and (best := min(choices, key=score)) not in measured:
        if len(measured) == _MOST_CHECKS:
            return min(measured, key=score)
        measured[best] = measure(best)
    return min(choices, key=score)


def cheapest_passing(choices: Sequence[Choice], passes: Callable[[Choice], bool]) -> Choice:
    """Return the smallest and fastest choice that passes, or else the most accurate one.

    It is found by bisection, among the choices that are cheaper than all more accurate ones.
    """
    front: list[Choice] = []
    for choice in choices:
        if not front or choice.time * choice.size < front[-1].time * front[-1].size:
            front.append(choice)
    passing, failing = -1, len(front)
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (middle, failing) if passes(front[middle]) else (passing, middle)
    return front[max(passing, 0)]
