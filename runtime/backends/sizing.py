"""Shape inference for a plan: resolves a segment's shapes for one set of inputs.

It calls the same shape rules as the builder did at load, but on known or traced sizes, and it
evaluates the folded nodes on the way. A node whose shapes were static at load is not visited.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..network import InputError, LayerError, Node, Symbol, Tensor, TensorInfo, is_static, layers
from ..network.layers.fused import plain_nodes
from ..network.limits import spend
from ..network.shapes import fits
from ..network.tape import identity
from ..options import Options
from .backend import Segment
from .shape_arithmetic import evaluated


class NoPlanError(Exception):
    """No plan can hold these shapes: they differ by branch or by iteration, or are too large."""


class ResolvedTensors(dict[Tensor, Tensor]):
    """This maps each tensor whose shape or value the graph leaves open to what it is in a plan."""

    def __init__(self, inputs: dict[Tensor, Tensor]) -> None:
        super().__init__(inputs)
        # Inlined control flow has these for each subgraph, or None for a branch that is not taken.
        self.bodies: dict[Node, list[ResolvedTensors | None]] = {}


class ShapeResolver:
    def __init__(self, segment: Segment, options: Options) -> None:
        self._segment, self._options = segment, options
        self._bodies = {
            node: [ShapeResolver(body, options) for body in bodies]
            for node, bodies in segment.bodies.items()
        }
        # Each plan visits these nodes. Those with the same number share a rule and constants.
        kinds: dict[Hashable, int] = {}
        self._unresolved: list[tuple[Node, int | None]] = []
        for node in plain_nodes(segment.nodes):
            if node not in segment.bodies and not _is_static(node):
                self._unresolved.append((node, kinds.setdefault(_rule_of(node), len(kinds))))
            elif node in segment.folded or node in segment.bodies:
                self._unresolved.append((node, None))

    def sized(self, inputs: dict[Tensor, Tensor]) -> ResolvedTensors:
        resolved, seen = ResolvedTensors(inputs), dict[Hashable, list[TensorInfo]]()
        for node, kind in self._unresolved:
            try:
                if kind is not None:
                    # A model's blocks repeat, and so do their shapes.
                    key = kind, *[_sizing_key(resolved.get(tensor)) for tensor in node.operands]
                    infos = seen.get(key) or seen.setdefault(key, _inferred_outputs(node, resolved))
                    for tensor, info in zip(node.outputs, infos, strict=True):
                        resolved[tensor] = Tensor(info, tensor.name)
                if node in self._segment.folded:
                    self._evaluate(node, resolved)
                elif node in self._bodies:
                    self._resolve_control(node, resolved)
            except LayerError as error:
                raise InputError(node.explain(error, given_inputs(node, resolved))) from None
        return resolved

    def _evaluate(self, node: Node, resolved: ResolvedTensors) -> None:
        values = evaluated(node, given_inputs(node, resolved), self._options)
        for tensor, value in zip(node.outputs, values, strict=True):
            size = value.size * tensor.dtype.itemsize
            spend("folded_bytes", size, f"computing constants, up to node '{node.name}',")
            resolved[tensor] = Tensor(tensor.info._replace(shape=value.shape), tensor.name, value)

    def _resolve_control(self, node: Node, resolved: ResolvedTensors) -> None:
        given, layer = given_inputs(node, resolved), node.layer
        for single in filter(None, given[: 1 if isinstance(layer, layers.If) else 2]):
            _expect(all(size == 1 for size in single.shape))
        resolve = self._resolve_branches if isinstance(layer, layers.If) else self._resolve_loop
        try:
            resolved.bodies[node], results = resolve(node, given)
        except InputError:  # It is a fault only in a run that gets there, which the engine tells.
            raise NoPlanError from None
        for tensor, result in zip(node.outputs, results, strict=True):
            _expect(result.dtype == tensor.dtype and fits(result.shape or (), tensor.info.shape))
            resolved[tensor] = Tensor(tensor.info._replace(shape=result.shape), tensor.name)

    def _resolve_branches(
        self, node: Node, given: list[Tensor | None]
    ) -> tuple[list[ResolvedTensors | None], list[TensorInfo]]:
        condition, *inputs = filter(None, given)
        taken = (0, 1) if condition.value is None else (0 if condition.array.item() else 1,)
        found = {at: self._bodies[node][at]._resolve_subgraph(inputs) for at in taken}
        (_, first), (_, last) = found[taken[0]], found[taken[-1]]
        _expect(all(map(_is_like, first, last)))
        return [found[at][0] if at in found else None for at in (0, 1)], first

    def _resolve_loop(
        self, node: Node, given: list[Tensor | None]
    ) -> tuple[list[ResolvedTensors | None], list[TensorInfo]]:
        layer, inputs = node.layer, list(filter(None, given[2:]))
        assert isinstance(layer, layers.Loop)
        counters = [
            Tensor(tensor.info._replace(shape=(1,) * len(tensor.info.shape or ())))
            for tensor in layer.body.inputs[:2]
        ]
        inner, (condition, *results) = self._bodies[node][0]._resolve_subgraph([*counters, *inputs])
        carried, stacked = results[: layer.carried], results[layer.carried :]
        _expect(all(map(_is_like, carried, (tensor.info for tensor in inputs))))
        _expect(given[1] is None or all(size == 1 for size in condition.shape or ()))
        if stacked:
            assert given[0]
            rows = max(given[0].integer, 0) if layer.is_counted(node.inputs) else Symbol()
            stacked = [info._replace(shape=(rows, *(info.shape or ()))) for info in stacked]
        return [inner], [*carried, *stacked]

    def _resolve_subgraph(
        self, given: Sequence[Tensor]
    ) -> tuple[ResolvedTensors, list[TensorInfo]]:
        """Resolve a subgraph for the given inputs, and also describe its outputs."""
        segment, inputs = self._segment, {}
        for tensor, outer in zip(segment.inputs, given, strict=True):
            _expect(tensor.dtype == outer.dtype and fits(outer.shape, tensor.info.shape))
            value = outer.value if tensor in segment.key_inputs else None
            inputs[tensor] = Tensor(tensor.info._replace(shape=outer.shape), tensor.name, value)
        resolved = self.sized(inputs)
        return resolved, [resolved.get(tensor, tensor).info for tensor in segment.outputs]


def _expect(can_plan: bool) -> None:
    if not can_plan:
        raise NoPlanError


def _is_like(a: TensorInfo, b: TensorInfo) -> bool:
    return a.dtype == b.dtype and fits(a.shape or (), b.shape)


def given_inputs(node: Node, resolved: dict[Tensor, Tensor]) -> list[Tensor | None]:
    return [resolved.get(tensor, tensor) if tensor else None for tensor in node.inputs]


def known_bytes(resolved: dict[Tensor, Tensor]) -> int:
    return sum(tensor.value.nbytes for tensor in resolved.values() if tensor.value is not None)


def _is_static(node: Node) -> bool:
    return all(is_static(tensor.info.shape) for tensor in (*node.operands, *node.outputs)) and all(
        tensor.value is not None for tensor in map(node.input, node.layer.sizing_inputs) if tensor
    )


def _rule_of(node: Node) -> Hashable:
    """Return a key for all that the node's output shapes depend on, besides what a plan finds."""

    def known(tensor: Tensor) -> Hashable:
        sizes = [size if isinstance(size, int) else None for size in tensor.info.shape or ()]
        # The store has made equal constants one array. No rule reads the values of weights.
        is_weights = tensor.real_dtype.kind == "f" and not node.layer.sizing_inputs
        value = None if is_weights else id(tensor.value)
        return tensor.dtype, tensor.quantization, tensor.info.shape is None, *sizes, value

    return node.layer, *(tensor and known(tensor) for tensor in (*node.inputs, *node.outputs))


def _sizing_key(tensor: Tensor | None) -> Hashable:
    if tensor is None or tensor.value is None:
        return tensor and (identity(tensor.shape),)
    value = tensor.array
    return value.shape, identity(value.flat) if value.dtype.hasobject else value.tobytes()


def _inferred_outputs(node: Node, resolved: dict[Tensor, Tensor]) -> list[TensorInfo]:
    infos = []
    found = node.layer.infer(*given_inputs(node, resolved))
    for tensor, info in zip(node.outputs, found, strict=True):
        if info.shape is not None and not fits(info.shape, tensor.info.shape):
            raise LayerError(f"its output would be {info}, where {tensor.info} was expected")
        shape = info.shape
        if shape and tensor.info.shape:  # A size that is static need not be traced.
            pairs = zip(shape, tensor.info.shape, strict=True)
            shape = tuple(size if isinstance(known, Symbol) else known for size, known in pairs)
        infos.append(TensorInfo(tensor.dtype, shape, tensor.quantization))
    return infos
