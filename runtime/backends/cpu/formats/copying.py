"""Copies between NumPy arrays with the `copy` kernel, as a plan of one step.

Packing is mostly transposition, which NumPy does one element at a time and on one thread. The
kernel transposes blocks in registers, and the machine's threads share the work.
"""

import numpy as np

from ....memory.store import Blob, WeightStore
from ....network import Array, Node, layers
from ....network.tape import Tape
from ...backend import Segment
from ...sizing import ResolvedTensors
from ...views import Buffer, View
from ..executor import Machine, Plan, Runner
from ..planning.finishing import finish
from ..planning.planner import Planner

# NumPy copies fewer elements than this in the time that it takes to make a plan.
_FEWEST_PLANNED = 1 << 16


def copy_into(target: Array, source: Array, machine: Machine) -> None:
    """Copy to an array of the same shape and dtype. Each may have any strides."""
    if source.size < _FEWEST_PLANNED or not (_has_plain_strides(source) and target.flags.aligned):
        target[...] = source
        return
    planner, tape = Planner(machine, WeightStore(), [], ResolvedTensors({})), Tape()
    planner.node = Node(layers.Reshape(), [], [])
    planner.copy(_view_of(source), _view_of(target))
    Runner(machine).run(Plan(finish(planner, Segment(), tape, None), tape.values), [])


def _has_plain_strides(array: Array) -> bool:
    """Return whether the elements are aligned, and each lies whole elements after the first."""
    return array.flags.aligned and all(n >= 0 and n % array.itemsize == 0 for n in array.strides)


def _view_of(array: Array) -> View:
    """Return a view whose blob is the first element, which keeps the whole array alive."""
    buffer = Buffer(0, 0, True, Blob(array[(slice(1),) * array.ndim]))
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(buffer, 0, np.dtype(f"u{array.itemsize}"), array.shape, strides)
