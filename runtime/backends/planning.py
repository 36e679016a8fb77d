"""What the backends that plan have in common: a cache of plans, and the base of their planners.

A plan is a segment's steps for one set of input shapes. It is made by the first run that has those
shapes, so that later ones neither infer a shape nor choose a kernel. A segment's nodes run on
its own backend for every shape: inputs that no plan can take are an error.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np

from ..host.locks import Lock
from ..network import InputError, LayerError, Node, Tensor, TensorInfo, Value
from ..network.layers.fused import plain_nodes
from ..network.limits import check_limit, enforcing
from ..network.shapes import fits
from ..options import Options
from .backend import Segment, Timing
from .sizing import NoPlanError, ShapeResolver, given_inputs
from .views import Sizes

P = TypeVar("P")
T = TypeVar("T")

_KEPT_PLANS, _KEPT_BYTES = 128, 16 * 2**20
# Making a resampling table takes this much memory for each position along the axis.
BYTES_TO_MAKE_TAP = 64


class BoundedCache(dict[Hashable, T]):
    """This dict drops its oldest items while it has too many, or too many bytes.

    The newest item always stays.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity, self._total, self._sizes = capacity, 0, dict[Hashable, int]()

    def add(self, key: Hashable, item: T, size: int) -> None:
        self[key], self._sizes[key] = item, size
        self._total += size
        while len(self) > 1 and (len(self) > self._capacity or self._total > _KEPT_BYTES):
            oldest = next(iter(self))
            self._total -= self._sizes.pop(oldest)
            del self[oldest]


class PlannedSegment(ABC, Generic[P]):
    """A planned segment keeps a plan for each set of input shapes and key inputs' values."""

    def __init__(self, segment: Segment, options: Options) -> None:
        self._segment, self._options = segment, options
        self._plans: BoundedCache[P] = BoundedCache(_KEPT_PLANS)
        # Workloads may pack more weights as they plan, so one thread plans at a time.
        self._planning = Lock()
        self._is_key_input = [tensor in segment.key_inputs for tensor in segment.inputs]
        self._resolver = ShapeResolver(segment, options)

    @abstractmethod
    def _make_plan(self, inputs: Sequence[Any]) -> tuple[P, int]:
        """Return the plan for these inputs, and the bytes that it holds."""

    def _plan_for(self, inputs: Sequence[Any]) -> P:
        key = tuple(map(_key, inputs, self._is_key_input))
        try:
            return self._plans[key]
        except KeyError:
            pass
        with self._planning.mutex:
            if key not in self._plans:
                # Each plan is held to the limits on its own.
                with enforcing(self._options.limits), np.errstate(all="ignore"):
                    self._plans.add(key, *self._make_plan(inputs))
            return self._plans[key]

    def _resolved_inputs(self, inputs: Sequence[Any]) -> dict[Tensor, Tensor]:
        """Return each input with its shape, and a key input with its value too."""
        segment, resolved = self._segment, {}
        for tensor, value, is_key in zip(segment.inputs, inputs, self._is_key_input, strict=True):
            if isinstance(value, np.ndarray):
                _check_input(tensor, value)
                info = tensor.info._replace(shape=value.shape)
                resolved[tensor] = Tensor(info, tensor.name, value.copy() if is_key else None)
            elif any(tensor in node.inputs for node in segment.nodes):
                if segment.compile_interpreted:  # It may be meant for a branch that is not taken.
                    raise NoPlanError
                raise InputError(f"'{tensor.name}' must be a tensor, but it is empty or a sequence")
        return resolved


def _key(value: Value, is_key_input: bool) -> Hashable:
    if not isinstance(value, np.ndarray):
        return None
    return value.shape, value.dtype, is_key_input and value.tobytes()


def _check_input(tensor: Tensor, value: Any) -> None:
    """Refuse an array unlike its declaration. No later check stands between it and a kernel."""
    if value.dtype != tensor.dtype or not fits(value.shape, tensor.info.shape):
        found = TensorInfo(value.dtype, value.shape)
        raise InputError(f"'{tensor.name}' should be {tensor.info}, but it is {found}")


class BasePlanner(ABC):
    """A planner knows each tensor's shape in one plan, and collects the steps of each node."""

    node: Node  # Errors and profiles attribute the next steps to this node.

    def __init__(self, resolved: dict[Tensor, Tensor]) -> None:
        self.resolved = resolved
        self.reserved = 0

    @abstractmethod
    def output(self, tensor: Tensor) -> object:
        """Give the tensor new, dense memory, and return that."""

    def sized(self, tensor: Tensor) -> Tensor:
        """Return the tensor with its shape in this plan, and its value if the plan knows that."""
        return self.resolved.get(tensor, tensor)

    def shape(self, tensor: Tensor) -> Sizes:
        return self.resolved.get(tensor, tensor).info.shape  # type: ignore[return-value]

    def reserve(self, size: int) -> None:
        """Count the bytes of a table that the plan will keep, before it is made."""
        self.reserved += size
        check_limit("arena_bytes", self.reserved, f"the plan, up to node '{self.node.name}',")

    def touches_empty(self, node: Node) -> bool:
        """Return whether a node, or one in its fused body, reads or writes an empty tensor.

        An input that only gives sizes, such as an empty list of axes, does not count.
        """
        for inner in plain_nodes([node]):
            sizing = inner.layer.sizing_inputs
            data = (t for index, t in enumerate(inner.inputs) if t and index not in sizing)
            if any(0 in self.shape(tensor) for tensor in (*data, *inner.outputs)):
                return True
        return False

    def lower_empty(self, node: Node) -> list[Node]:
        """Return the nodes to plan in place of one that touches an empty tensor.

        The empty outputs that those nodes do not write are allocated here.
        """
        from .empty_tensors import lower_empty  # It imports layers that few models have.

        nodes = lower_empty(node, self.resolved)
        for tensor in node.outputs:
            if not any(tensor in lowered.outputs for lowered in nodes):
                self.output(tensor)
        return nodes

    @contextmanager
    def explaining_errors(self, resolved: dict[Tensor, Tensor]) -> Iterator[None]:
        """Report a LayerError as a fault of the inputs, with the node and its inputs' shapes."""
        try:
            yield
        except LayerError as error:
            raise InputError(self.node.explain(error, given_inputs(self.node, resolved))) from None


def kernel_names(names: Iterable[str]) -> str:
    """Return how a profile names the kernels of one node. A node without steps made a view."""
    return "+".join(dict.fromkeys(names)) or "view"


def peak_live_bytes(
    steps: Iterable[int], buffers: Sequence[tuple[str, int, int, int]]
) -> dict[str, int]:
    """Return the bytes alive, by name, at whichever of these steps has the most.

    Each buffer is given as its name, its size, and its first and last step.
    """

    def alive(step: int) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for name, size, first, last in buffers:
            if first <= step <= last:
                sizes[name] = sizes.get(name, 0) + size
        return sizes

    return max(map(alive, steps), key=lambda sizes: sum(sizes.values()), default={})


def timing(
    row: Node, resolved: dict[Tensor, Tensor], backend: str, kernel: str, seconds: float
) -> Timing:
    """Return the row of a profile for a node, which may be fused."""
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
