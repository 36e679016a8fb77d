"""What backends that plan share: sizing tensors, and keeping a plan for each set of shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ..host.locks import Lock
from ..network import InputError, LayerError, Node, Tensor, TensorInfo, Value, is_static, layers
from ..network.layers.fused import plain_nodes
from ..network.limits import enforcing, spend
from ..network.shapes import fits
from ..options import Options
from .backend import Executable, Segment, Timing
from .reference import ReferenceBackend, evaluate

Plan = TypeVar("Plan")

_KEPT_PLANS = 128
# For each position along an axis that is resampled through a table.
BYTES_TO_MAKE_TAP = 64


class EmptyOperandError(Exception):
    """A layer makes something from an empty tensor. The kernels assume that none does."""


class PlannedSegment(ABC, Generic[Plan]):
    def __init__(self, segment: Segment, options: Options) -> None:
        self._segment, self._options = segment, options
        self._plans: dict[Hashable, Plan | None] = {}
        # Workloads may pack more weights as they plan, so one thread plans at a time.
        self._planning = Lock()
        self._compiled_reference: Executable | None = None
        self._keyed = [tensor in segment.keyed for tensor in segment.inputs]
        # Each plan sizes or evaluates these. Those of one number share a rule and constants.
        kinds: dict[Hashable, int] = {}
        self._unsettled = [
            (node, None if _is_sized(node) else kinds.setdefault(_rule_of(node), len(kinds)))
            for node in plain_nodes(segment.nodes)
            if node in segment.planned or not _is_sized(node)
        ]

    @abstractmethod
    def _make_plan(self, actual: dict[Tensor, Tensor]) -> Plan:
        """`actual` has each tensor whose shape or value the network leaves open."""

    @property
    def _interpreter(self) -> Executable:
        with self._planning.held:
            if self._compiled_reference is None:
                self._compiled_reference = ReferenceBackend(self._options).compile(self._segment)
            return self._compiled_reference

    def _plan_for(self, inputs: Sequence[Any]) -> Plan | None:
        """None for inputs that only the reference backend takes."""
        key = tuple(map(_key, inputs, self._keyed))
        try:
            return self._plans[key]
        except KeyError:
            pass
        with self._planning.held:
            if key not in self._plans:
                self._add_plan(key, inputs)
            return self._plans[key]

    def _add_plan(self, key: Hashable, inputs: Sequence[Any]) -> None:
        try:
            # Each plan is held to the limits on its own.
            with enforcing(self._options.limits), np.errstate(all="ignore"):
                plan = self._make_plan(self._sized(inputs))
        except EmptyOperandError:
            plan = None
        if len(self._plans) >= _KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plans[key] = plan

    def _sized(self, inputs: Sequence[Any]) -> dict[Tensor, Tensor]:
        actual, met = self._sized_inputs(inputs), dict[Hashable, list[TensorInfo]]()
        for node, kind in self._unsettled:
            try:
                if kind is not None:
                    # A model's blocks repeat, and so do their shapes.
                    key = kind, *[_sizing_key(actual.get(tensor)) for tensor in node.operands]
                    infos = met.get(key) or met.setdefault(key, _sized_outputs(node, actual))
                    for tensor, info in zip(node.outputs, infos, strict=True):
                        actual[tensor] = Tensor(info, tensor.name)
                if node in self._segment.planned:
                    self._evaluate(node, actual)
            except LayerError as error:
                raise InputError(node.explain(error, given_inputs(node, actual))) from None
        return actual

    def _sized_inputs(self, inputs: Sequence[Any]) -> dict[Tensor, Tensor]:
        actual: dict[Tensor, Tensor] = {}
        for tensor, value, keyed in zip(self._segment.inputs, inputs, self._keyed, strict=True):
            if isinstance(value, np.ndarray):
                _check_input(tensor, value)
                info = tensor.info._replace(shape=value.shape)
                actual[tensor] = Tensor(info, tensor.name, value.copy() if keyed else None)
            elif any(tensor in node.inputs for node in self._segment.nodes):
                raise InputError(f"'{tensor.name}' must be a tensor, but it is empty or a sequence")
        return actual

    def _evaluate(self, node: Node, actual: dict[Tensor, Tensor]) -> None:
        given = given_inputs(node, actual)
        values: list[Value]
        if isinstance(node.layer, layers.ShapeOf) and given[0]:
            values = [np.array(given[0].shape, node.output.dtype)]
        else:
            values = evaluate(node, [t.value if t else None for t in given], self._options)
        for tensor, value in zip(node.outputs, map(np.asarray, values), strict=True):
            spend("folded_bytes", value.nbytes, f"computing constants, up to node '{node.name}',")
            actual[tensor] = Tensor(tensor.info._replace(shape=value.shape), tensor.name, value)


def _key(value: Value, keyed: bool) -> Hashable:
    if not isinstance(value, np.ndarray):
        return None
    return value.shape, value.dtype, keyed and value.tobytes()


def _check_input(tensor: Tensor, value: Any) -> None:
    """The last guard before a pointer reaches a kernel: workloads rely on what was declared."""
    if value.dtype != tensor.dtype or not fits(value.shape, tensor.info.shape):
        found = TensorInfo(value.dtype, value.shape)
        raise InputError(f"'{tensor.name}' should be {tensor.info}, but it is {found}")


def _is_sized(node: Node) -> bool:
    return all(is_static(tensor.info.shape) for tensor in (*node.operands, *node.outputs)) and all(
        tensor.value is not None for tensor in map(node.input, node.layer.sizing_inputs) if tensor
    )


def given_inputs(node: Node, actual: dict[Tensor, Tensor]) -> list[Tensor | None]:
    return [actual.get(tensor, tensor) if tensor else None for tensor in node.inputs]


def _rule_of(node: Node) -> Hashable:
    """All that its outputs' types depend on, but for what a plan finds."""

    def known(tensor: Tensor) -> Hashable:
        sizes = [size if isinstance(size, int) else None for size in tensor.info.shape or ()]
        # The store has made equal constants one array. No rule reads the values of weights.
        is_weights = tensor.real_dtype.kind == "f" and not node.layer.sizing_inputs
        value = None if is_weights else id(tensor.value)
        return tensor.dtype, tensor.quantization, tensor.info.shape is None, *sizes, value

    return node.layer, *(tensor and known(tensor) for tensor in (*node.inputs, *node.outputs))


def _sizing_key(tensor: Tensor | None) -> Hashable:
    return tensor and (tensor.info.shape, tensor.value is not None and tensor.value.tobytes())


def _sized_outputs(node: Node, actual: dict[Tensor, Tensor]) -> list[TensorInfo]:
    infos = []
    found = node.layer.infer(*given_inputs(node, actual))
    for tensor, info in zip(node.outputs, found, strict=True):
        if info.shape is not None and not fits(info.shape, tensor.info.shape):
            raise LayerError(f"its output would be {info}, where {tensor.info} was expected")
        infos.append(TensorInfo(tensor.dtype, info.shape, tensor.quantization))
    return infos


def timing(
    row: Node, actual: dict[Tensor, Tensor], backend: str, kernel: str, seconds: float
) -> Timing:
    """One row of a profile."""
    nodes = plain_nodes([row])

    def infos(tensors: Sequence[Tensor]) -> tuple[TensorInfo, ...]:
        return tuple(actual.get(tensor, tensor).info for tensor in tensors)

    def macs(node: Node) -> int:
        count = node.layer.macs(given_inputs(node, actual), infos(node.outputs)[0].shape or ())
        return count if isinstance(count, int) else 0

    made = {tensor for node in nodes for tensor in node.outputs}
    inputs = infos([tensor for node in nodes for tensor in node.operands if tensor not in made])
    outputs, total = infos(row.outputs), sum(map(macs, nodes))
    return Timing(nodes[0], row.kind, row.sources, backend, kernel, inputs, outputs, total, seconds)
