"""Rewrites that leave a Loop with carried values of a constant shape, so that a plan can hold it.

Exporters carry everything that a loop touches: weights that never change, and results that grow
by a Concat or in a sequence. The first become captured inputs, which can be packed, and the second
become scan outputs, whose rows are written in place.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from ..network import Builder, Node, Tensor, is_static, layers
from ..network.layers.sequence import JoinSequence, MakeSequence, SequenceInsert, SplitToSequence
from ..network.shapes import axis_of
from ..network.subgraphs import add_loop, copy_node
from .editor import GraphEditor, Replacement, checking, rule

# This copies one node of a body, as `copy_node` does.
CopyNode: TypeAlias = Callable[[Builder, Node, dict[Tensor, Tensor]], None]


def add_changed_loop(
    net: Builder,
    layer: layers.Loop,
    inputs: Sequence[Tensor | None],
    *,
    no_longer_carried: Collection[int] = (),
    new_scan_outputs: Sequence[Tensor] = (),
    without: Node | None = None,
    copy: CopyNode = copy_node,
) -> list[Tensor]:
    """Add a copy of a Loop, in which some carried values keep their first value throughout.

    The body's nodes are copied by `copy`, but for the one that it does `without`.
    The outputs are the other carried values, the old scan outputs, and then the new ones.
    """
    body, (trip_count, condition, *values) = layer.body, inputs
    given = dict(zip(body.inputs[2:], filter(None, values), strict=True))
    kept = [index for index in range(layer.carried) if index not in no_longer_carried]
    carried = [body.inputs[2 + index] for index in kept]
    results = [body.outputs[0], *(body.outputs[1 + index] for index in kept)]
    results += [*body.outputs[1 + layer.carried :], *new_scan_outputs]
    nodes = [node for node in body.nodes if node is not without]
    read = {*results, *(tensor for node in nodes for tensor in node.operands)}.difference(carried)
    invariant = {inner: outer for inner, outer in given.items() if inner in read}

    def build(inner: Builder, own: list[Tensor], captured: Mapping[Tensor, Tensor]) -> list[Tensor]:
        copies = dict(zip([*body.inputs[:2], *carried], own, strict=True))
        copies |= {old: captured.get(outer, outer) for old, outer in invariant.items()}
        for node in nodes:
            copy(inner, node, copies)
        return [copies.get(tensor, tensor) for tensor in results]

    captures = [tensor for tensor in invariant.values() if tensor.value is None]
    counters = [tensor.info for tensor in body.inputs[:2]]
    first_values = [given[tensor] for tensor in carried]
    return add_loop(net, build, trip_count, condition, first_values, captures, counters)


def can_change(node: Node, layer: layers.Loop) -> bool:
    """Return False for a fallback, which stays as the file has it, or if a value is omitted."""
    return not layer.is_fallback and None not in node.inputs[2:]


def is_empty_sequence(tensor: Tensor | None) -> bool:
    producer = tensor.producer if tensor else None
    return producer is not None and isinstance(producer.layer, MakeSequence) and not producer.inputs


def only_join(editor: GraphEditor, sequence: Tensor) -> Node | None:
    """Return the node that joins the sequence into a tensor, if nothing else reads it."""
    reader = editor.only_reader(sequence)
    return reader if reader and isinstance(reader.layer, JoinSequence) else None


@rule(layers.Loop)
@checking
def capture_invariants(editor: GraphEditor, node: Node, layer: layers.Loop) -> Replacement:
    """Stop carrying the values that the body hands on unchanged."""
    body = layer.body
    unchanged = [i for i in range(layer.carried) if body.outputs[1 + i] is body.inputs[2 + i]]
    if not unchanged or not can_change(node, layer):
        return None
    results = iter(add_changed_loop(editor, layer, node.inputs, no_longer_carried=unchanged))
    first_values = list(filter(None, node.inputs[2:]))
    return [first_values[i] if i in unchanged else next(results) for i in range(len(node.outputs))]


@rule(layers.Loop)
@checking
def scan_accumulator(editor: GraphEditor, node: Node, layer: layers.Loop) -> Replacement:
    """Replace a carried value that only collects a row in each iteration with a scan output."""
    if not can_change(node, layer):
        return None
    body = layer.body
    uses = Counter([*(tensor for one in body.nodes for tensor in one.operands), *body.outputs])
    for index in range(layer.carried):
        before, after = body.inputs[2 + index], body.outputs[1 + index]
        append = after.producer
        if not append or len(append.operands) != 2 or before not in append.operands:
            continue
        if uses[before] == uses[after] == 1:
            found = _Accumulator(editor, node, layer, index, append).replacement()
            if found is not None:
                return found
    return None


class _Accumulator:
    """The carried value at `index` is read only by `append`, which gives its next value."""

    def __init__(
        self, editor: GraphEditor, node: Node, layer: layers.Loop, index: int, append: Node
    ) -> None:
        self._editor, self._node, self._layer = editor, node, layer
        self._index, self._append = index, append
        self._first, self._last = list(filter(None, node.inputs[2:]))[index], node.outputs[index]
        self._is_prepended = append.operands[1] is layer.body.inputs[2 + index]
        self._row = append.operands[0 if self._is_prepended else 1]

    def replacement(self) -> dict[Tensor, Tensor] | None:
        if self._row.info.shape is None or self._row.quantization or self._first.quantization:
            return None
        if isinstance(layer := self._append.layer, layers.Concat):
            return self._for_concat(axis_of(layer.axis, self._row.rank))
        if isinstance(layer, SequenceInsert) and is_empty_sequence(self._first):
            return self._for_sequence()
        return None

    def _for_concat(self, axis: int) -> dict[Tensor, Tensor] | None:
        # Concat itself holds the rows' other sizes to those of the first value.
        if not self._has_invariant_size(axis):
            return None
        editor, (replaced, stack) = self._editor, self._add_loop()
        stack = editor.flip(stack, 0) if self._is_prepended else stack
        parts = [self._first, self._merged(stack, axis, editor.shape_of(self._first))]
        joined = editor.concat(parts[::-1] if self._is_prepended else parts, axis)
        return replaced | {self._last: joined}

    def _for_sequence(self) -> dict[Tensor, Tensor] | None:
        editor, rank = self._editor, self._row.rank
        if join := only_join(editor, self._last):
            # The join holds the rows to one shape, but for the axis along which it concatenates.
            assert isinstance(join.layer, JoinSequence)
            stacks = join.layer.new_axis
            axis = axis_of(join.layer.axis, rank + stacks)
            if not (stacks or self._has_invariant_size(axis)):
                return None
            replaced, stack = self._add_loop()
            if stacks:
                return replaced | {join.output: editor.move_axis(stack, 0, axis)}
            row_shape = editor.cut(editor.shape_of(stack), 0, 1)
            return replaced | {join.output: self._merged(stack, axis, row_shape)}
        if not is_static(self._row.shape):
            return None
        replaced, stack = self._add_loop()
        return replaced | {self._last: editor.add(SplitToSequence(0, keep_dims=False), stack)}

    def _has_invariant_size(self, axis: int) -> bool:
        size, layer = self._row.shape[axis], self._layer
        captured = layer.body.inputs[layer.first_captured :]
        return isinstance(size, int) or any(size in (t.info.shape or ()) for t in captured)

    def _add_loop(self) -> tuple[dict[Tensor, Tensor], Tensor]:
        """Return the replacements for the Loop's other outputs, and the stack of the rows."""
        *results, stack = add_changed_loop(
            self._editor,
            self._layer,
            self._node.inputs,
            no_longer_carried=[self._index],
            new_scan_outputs=[self._row],
            without=self._append,
        )
        others = [tensor for tensor in self._node.outputs if tensor is not self._last]
        return dict(zip(others, results, strict=True)), stack

    def _merged(self, stack: Tensor, axis: int, shape: Tensor) -> Tensor:
        """Concatenate the stacked rows along an axis. The result's other sizes are in `shape`."""
        editor = self._editor
        length = editor.times(editor.size_of(stack, 0), editor.size_of(stack, 1 + axis))
        sizes = [length if at == axis else editor.take(shape, at) for at in range(self._row.rank)]
        moved = editor.move_axis(stack, 0, axis)
        return editor.add(layers.Reshape(), moved, editor.sizes(*sizes))


RULES = (capture_invariants, scan_accumulator)
