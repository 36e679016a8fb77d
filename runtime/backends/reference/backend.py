"""This is an interpreter: it runs a segment node by node, on ordinary arrays.

It has no plan and no arena. Shape inference checks a node's inputs before its workload runs, unless
it has accepted those shapes already, and each tensor is dropped after its last reader.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from time import perf_counter

import numpy as np

from ...network import InputError, LayerError, Node, Shape, Tensor, Value, is_static, layers
from ...network.graph import with_value
from ...network.layers.algebra import Determinant, Einsum
from ...network.layers.deferred import Deferred
from ...network.layers.fused import Fused
from ...network.limits import check_limit, limit
from ...options import Options
from ..backend import NOT_IMPLEMENTED, Backend, Call, Executable, Segment, Timing
from .blas import at_most
from .registry import Workload, create_workload, has_workload

# The workloads of these layers may call BLAS, which has threads of its own.
_CALLING_BLAS = (layers.Product, layers.Recurrent, Einsum, Determinant, Deferred, Fused)


class ReferenceBackend(Backend):
    name, weight_layout = "reference", "as stored"

    def refusal(self, node: Node) -> str | None:
        if isinstance(node.layer, layers.Unsupported):
            return node.layer.reason
        return None if has_workload(type(node.layer)) else NOT_IMPLEMENTED

    def compile(self, segment: Segment) -> Executable:
        return _Interpreter(segment, self.options)


def evaluate(node: Node, inputs: Sequence[Value], options: Options | None = None) -> list[Value]:
    """Compute one node's outputs. Raise LayerError for inputs that it cannot take."""
    return _apply(node, create_workload(node, options or Options()), inputs)


def _apply(node: Node, workload: Workload, inputs: Sequence[Value]) -> list[Value]:
    for tensor, value in zip(node.inputs, inputs, strict=False):
        if tensor and not (isinstance(value, np.ndarray) or node.layer.takes_containers):
            raise LayerError("it needs tensors, but an input is empty or a sequence")
    with np.errstate(all="ignore"):
        return workload(inputs)


def _workload(node: Node, options: Options) -> Workload:
    try:
        with np.errstate(all="ignore"):
            return create_workload(node, options)
    except LayerError as error:
        raise node.error(error) from error


class _Interpreter:
    def __init__(self, segment: Segment, options: Options) -> None:
        self._segment = segment
        last_reader = {tensor: node for node in segment.nodes for tensor in node.operands}
        for tensor in segment.outputs:
            last_reader.pop(tensor, None)
        self._constants: dict[Tensor | None, Value] = {None: None}
        self._steps: list[tuple[Node, Workload, set[Tensor]]] = []
        # These are the input shapes that each node's rule accepted, on loading or in the last run.
        self._accepted: dict[Node, list[Shape | None]] = {}
        self._shaped_by_shapes = set(filter(_is_shaped_by_shapes, segment.nodes))
        for node in segment.nodes:
            self._constants.update((t, t.array) for t in node.operands if t.value is not None)
            if all(is_static(t.info.shape) for t in (*node.operands, *node.outputs)):
                self._accepted[node] = [t.info.shape if t else None for t in node.inputs]
            dead = {tensor for tensor in node.operands if last_reader.get(tensor) is node}
            self._steps.append((node, _workload(node, options), dead))
        arrays = [value for value in self._constants.values() if isinstance(value, np.ndarray)]
        self.weight_bytes = sum(array.nbytes for array in arrays)
        calls_blas = any(isinstance(node.layer, _CALLING_BLAS) for node in segment.nodes)
        self._threads = options.threads if calls_blas else None

    def run(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        with at_most(self._threads) if self._threads else nullcontext():
            return self._run(inputs, call)

    def _run(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        values = self._constants | dict(zip(self._segment.inputs, inputs, strict=True))
        live_bytes, most_bytes = 0, limit("arena_bytes")
        for node, workload, dead in self._steps:
            start = perf_counter()
            arguments = [values[tensor] for tensor in node.inputs]
            try:
                shapes = [getattr(value, "shape", None) for value in arguments]
                if self._accepted.get(node) != shapes:
                    node.layer.infer(*map(with_value, node.inputs, arguments))
                    if node in self._shaped_by_shapes:
                        self._accepted[node] = shapes
                results = _apply(node, workload, arguments)
            except LayerError as error:
                given = list(map(with_value, node.inputs, arguments))
                raise InputError(node.explain(error, given)) from error
            values.update(zip(node.outputs, results, strict=True))
            for tensor in dead:
                del values[tensor]
            live_bytes += sum(getattr(result, "nbytes", 0) for result in results)
            # The running total ignores what was freed, so measure what is really left.
            if live_bytes > most_bytes:
                live_bytes = _bytes_alive(values.values(), [*self._constants.values(), *inputs])
                check_limit("arena_bytes", live_bytes, f"holding the tensors at node '{node.name}'")
            if call.timings is not None:
                call.live_bytes.append({})
                call.timings.append(_timing(node, arguments, results, perf_counter() - start))
            if call.ledger:
                call.ledger.note(len(call.live_bytes) - 1, node.outputs, results, arguments)
        return [values[tensor] for tensor in self._segment.outputs]


def _is_shaped_by_shapes(node: Node) -> bool:
    """Return whether the inputs' shapes fix those of the outputs, whatever the inputs' values."""
    tensors = (*node.operands, *node.outputs)
    if any(t.info.shape is None or t.info.sequence or t.sizes is not None for t in tensors):
        return False
    given = {size for t in node.operands for size in t.shape}
    return all(isinstance(size, int) or size in given for t in node.outputs for size in t.shape)


def _bytes_alive(values: Iterable[Value], borrowed: Iterable[Value]) -> int:
    """Count the bytes that the values keep alive, apart from those of `borrowed`.

    A view keeps the whole of its base array alive.
    """

    def owners(given: Iterable[Value]) -> dict[int, int]:
        arrays = (a for value in given for a in (value if isinstance(value, list) else [value]))
        bases = (a.base if isinstance(a.base, np.ndarray) else a for a in arrays if a is not None)
        return {id(base): base.nbytes for base in bases}

    others = owners(borrowed)
    return sum(size for owner, size in owners(values).items() if owner not in others)


def _timing(node: Node, arguments: list[Value], results: list[Value], seconds: float) -> Timing:
    given = list(map(with_value, node.inputs, arguments))
    inputs = tuple(tensor.info for tensor in given if tensor)
    outputs = tuple(tensor.info for tensor in map(with_value, node.outputs, results) if tensor)
    shape = outputs[0].shape if outputs else None
    macs = node.layer.macs(given, shape) if shape else 0
    count = macs if isinstance(macs, int) else 0
    return Timing(
        node, node.kind, node.sources, "reference", "numpy", inputs, outputs, count, seconds
    )
