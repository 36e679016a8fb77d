"""What backends that plan share: keeping a plan for each set of input shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ..host.locks import Lock
from ..network import InputError, Node, Tensor, TensorInfo, Value
from ..network.layers.fused import plain_nodes
from ..network.limits import enforcing
from ..network.shapes import fits
from ..options import Options
from .backend import Call, Segment, Timing
from .reference import ReferenceBackend
from .sizing import ShapeResolver, given_inputs

Plan = TypeVar("Plan")
T = TypeVar("T")

_KEPT_PLANS, _KEPT_BYTES = 128, 16 * 2**20
# For each position along an axis that is resampled through a table.
BYTES_TO_MAKE_TAP = 64


class EmptyOperandError(Exception):
    """A layer makes something from an empty tensor. The kernels assume that none does."""


class BoundedCache(dict[Hashable, T]):
    """Drops its oldest items while there are too many, or too many bytes. The newest stays."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most, self._total, self._sizes = most, 0, dict[Hashable, int]()

    def add(self, key: Hashable, item: T, size: int) -> None:
        self[key], self._sizes[key] = item, size
        self._total += size
        while len(self) > 1 and (len(self) > self._most or self._total > _KEPT_BYTES):
            oldest = next(iter(self))
            self._total -= self._sizes.pop(oldest)
            del self[oldest]


class PlannedSegment(ABC, Generic[Plan]):
    def __init__(self, segment: Segment, options: Options) -> None:
        self._segment, self._options = segment, options
        self._plans: BoundedCache[Plan | None] = BoundedCache(_KEPT_PLANS)
        # Workloads may pack more weights as they plan, so one thread plans at a time.
        self._planning = Lock()
        self._run_unplanned: Callable[[Sequence[Value], Call], list[Value]] | None = None
        self._keyed = [tensor in segment.key_inputs for tensor in segment.inputs]
        self._sizer = ShapeResolver(segment, options)

    @abstractmethod
    def _make_plan(self, inputs: Sequence[Any]) -> tuple[Plan | None, int]:
        """With the bytes that it holds. There is none for inputs that must run unplanned."""

    def _unplanned(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        with self._planning.held, enforcing(self._options.limits):
            if self._run_unplanned is None:
                compile_interpreted = self._segment.compile_interpreted
                self._run_unplanned = (
                    compile_interpreted()
                    if compile_interpreted
                    else ReferenceBackend(self._options).compile(self._segment).run
                )
        return self._run_unplanned(inputs, call)

    def _plan_for(self, inputs: Sequence[Any]) -> Plan | None:
        key = tuple(map(_key, inputs, self._keyed))
        try:
            return self._plans[key]
        except KeyError:
            pass
        with self._planning.held:
            if key not in self._plans:
                # Each plan is held to the limits on its own.
                with enforcing(self._options.limits), np.errstate(all="ignore"):
                    self._plans.add(key, *self._make_plan(inputs))
            return self._plans[key]

    def _sized_inputs(self, inputs: Sequence[Any]) -> dict[Tensor, Tensor]:
        resolved: dict[Tensor, Tensor] = {}
        for tensor, value, keyed in zip(self._segment.inputs, inputs, self._keyed, strict=True):
            if isinstance(value, np.ndarray):
                _check_input(tensor, value)
                info = tensor.info._replace(shape=value.shape)
                resolved[tensor] = Tensor(info, tensor.name, value.copy() if keyed else None)
            elif any(tensor in node.inputs for node in self._segment.nodes):
                if (
                    self._segment.compile_interpreted
                ):  # it may be meant for a branch that is not taken
                    raise EmptyOperandError
                raise InputError(f"'{tensor.name}' must be a tensor, but it is empty or a sequence")
        return resolved


def _key(value: Value, keyed: bool) -> Hashable:
    if not isinstance(value, np.ndarray):
        return None
    return value.shape, value.dtype, keyed and value.tobytes()


def _check_input(tensor: Tensor, value: Any) -> None:
    """The last guard before a pointer reaches a kernel: workloads rely on what was declared."""
    if value.dtype != tensor.dtype or not fits(value.shape, tensor.info.shape):
        found = TensorInfo(value.dtype, value.shape)
        raise InputError(f"'{tensor.name}' should be {tensor.info}, but it is {found}")


def timing(
    row: Node, resolved: dict[Tensor, Tensor], backend: str, kernel: str, seconds: float
) -> Timing:
    """One row of a profile."""
    nodes = plain_nodes([row])

    def infos(tensors: Sequence[Tensor]) -> tuple[TensorInfo, ...]:
        return tuple(resolved.get(tensor, tensor).info for tensor in tensors)

    def macs(node: Node) -> int:
        shape = node.outputs and infos(node.outputs)[0].shape
        count = node.layer.macs(given_inputs(node, resolved), shape or ())
        return count if isinstance(count, int) else 0

    made = {tensor for node in nodes for tensor in node.outputs}
    inputs = infos([tensor for node in nodes for tensor in node.operands if tensor not in made])
    outputs, total = infos(row.outputs), sum(map(macs, nodes))
    return Timing(nodes[0], row.kind, row.sources, backend, kernel, inputs, outputs, total, seconds)
