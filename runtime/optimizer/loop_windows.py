"""Loop versioning, for a body that reads a window such as `x[i : i + 1]` at its iteration counter.

A Slice is cut short at the end of an axis, so its shape depends on the counter, and no plan can
hold the loop. A Gather of the same elements has one shape. The two agree if every window lies
within the axis, and since a window moves by a constant step, it is enough to test the first and the
last. Where that test is not decided at load, an If chooses between the new loop and the file's.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ..network import INT64, UNBOUNDED, Builder, Graph, Node, Tensor, ints, layers
from ..network.layers import Op, Reduction
from ..network.shapes import axis_of
from ..network.subgraphs import build_subgraph, copy_node
from .editor import GraphEditor, Replacement, checking, rule
from .loops import add_changed_loop, can_change, is_empty_sequence, only_join

# An affine expression has a coefficient for each input of the body, and its constant under None.
_Affine: TypeAlias = Counter[Tensor | None]
_AddLoop: TypeAlias = Callable[[Builder, Sequence[Tensor | None]], list[Tensor]]

# The Gather has an index for each position, so a wider window is better left as a view.
_MAX_WIDTH = 2**16


class _Window(NamedTuple):
    axis: int
    start: _Affine
    width: int


@rule(layers.Loop)
@checking
def gather_windows(editor: GraphEditor, node: Node, layer: layers.Loop) -> Replacement:
    trip_count = node.inputs[0]
    if not (trip_count and _is_one_integer(trip_count) and can_change(node, layer)):
        return None
    windows = _find_windows(layer)
    if not windows:
        return None

    def copy_as_gather(net: Builder, inner: Node, copies: dict[Tensor, Tensor]) -> None:
        if window := windows.get(inner):
            x, start = (copies.get(tensor, tensor) for tensor in inner.operands[:2])
            net.sources = inner.sources
            indices = net.plus(net.cast(start, INT64), ints(range(window.width)))
            inner = replace(inner, layer=layers.Gather(window.axis), inputs=[x, indices])
        copy_node(net, inner, copies)

    def add_gathering(net: Builder, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        return add_changed_loop(net, layer, inputs, copy=copy_as_gather)

    def add_fallback(net: Builder, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        return net.add_many(replace(layer, is_fallback=True), *inputs)

    all_fit = _add_test(editor, node, layer, windows)
    if all_fit.value is not None:
        return add_gathering(editor, node.inputs) if all_fit.value else None
    return _add_versions(editor, node, all_fit, add_gathering, add_fallback)


def _is_one_integer(tensor: Tensor) -> bool:
    is_wide = tensor.dtype.kind == "i" and tensor.dtype.itemsize >= 4
    return is_wide and not tensor.quantization and tensor.info.shape in ((), (1,))


def _find_windows(layer: layers.Loop) -> dict[Node, _Window]:
    """Return the body's slices of one axis that move with the counter at a constant width."""
    body, windows = layer.body, {}
    counter, captured = body.inputs[0], body.inputs[layer.first_captured :]
    expressions = _AffineExpressions(body, [counter, *captured])
    for node in body.nodes:
        if not isinstance(node.layer, layers.Slice):
            continue
        x, axes, steps = node.operands[0], node.input(3), node.input(4)
        start, end = map(expressions.of, node.operands[1:3])
        is_known = x.info.shape and all(t.value is not None for t in (axes, steps) if t)
        if not (start and end and is_known and start[counter]) or (steps and steps.ints != (1,)):
            continue
        axis, difference = axis_of(axes.integer if axes else 0, x.rank), _sum(end, start, -1)
        is_constant = difference.keys() == {None} and 0 < difference[None] <= _MAX_WIDTH
        # The test before the loop needs the length of the axis.
        if is_constant and (isinstance(x.shape[axis], int) or x in captured):
            windows[node] = _Window(axis, start, difference[None])
    return windows


class _AffineExpressions:
    """This expresses a body's single integers in terms of some of its inputs, where it can."""

    def __init__(self, body: Graph, variables: Sequence[Tensor]) -> None:
        integers = filter(_is_one_integer, variables)
        self._found: dict[Tensor, _Affine] = {t: Counter({t: 1}) for t in integers}
        for node in body.nodes:
            is_candidate = len(node.outputs) == 1 and _is_one_integer(node.output)
            if is_candidate and (expression := self._of_node(node)) is not None:
                self._found[node.output] = expression

    def of(self, tensor: Tensor) -> _Affine | None:
        if tensor.value is not None and _is_one_integer(tensor):
            return Counter({None: tensor.integer})
        return self._found.get(tensor)

    def _of_node(self, node: Node) -> _Affine | None:
        layer = node.layer
        if isinstance(layer, layers.Reshaping | layers.Cast):
            return self.of(node.operands[0])
        if not isinstance(layer, layers.Binary) or layer.clamp != UNBOUNDED:
            return None
        a, b = map(self.of, node.operands)
        if a is None or b is None:
            return None
        if layer.op in (Op.ADD, Op.SUB):
            return _sum(a, b, 1 if layer.op is Op.ADD else -1)
        factor, other = (a, b) if a.keys() <= {None} else (b, a)
        is_scaled = layer.op is Op.MUL and factor.keys() <= {None}
        return _sum(Counter(), other, factor[None]) if is_scaled else None


def _sum(a: _Affine, b: _Affine, factor: int) -> _Affine:
    """Return a + factor * b, without the terms that cancel."""
    terms = ((term, a[term] + factor * b[term]) for term in dict.fromkeys([*a, *b]))
    return Counter({term: coefficient for term, coefficient in terms if coefficient})


def _add_test(
    net: Builder, node: Node, layer: layers.Loop, windows: Mapping[Node, _Window]
) -> Tensor:
    """Add the nodes that tell whether every window lies within its axis in every iteration."""
    counter = layer.body.inputs[0]
    outer = dict(zip(layer.body.inputs[2:], filter(None, node.inputs[2:]), strict=True))
    trip_count, margins = net.sizes(node.operands[0]), []
    for inner, (axis, start, width) in windows.items():
        x = inner.operands[0]
        size = x.shape[axis]
        length = net.sizes(size if isinstance(size, int) else net.size_of(outer[x], axis))
        first = ints([start[None]])
        for term, coefficient in start.items():
            if term is not None and term is not counter:
                first = net.plus(first, net.times(net.sizes(outer[term]), coefficient))
        last = net.plus(first, net.times(net.minus(trip_count, 1), start[counter]))
        latest = net.minus(length, width)
        margins += [first, last, net.minus(latest, first), net.minus(latest, last)]
        # A trip count that stands for "no limit" could make `last` wrap around.
        margins.append(net.minus(length, trip_count))
    smallest = net.reduce(Reduction.MIN, net.concat(margins), [0], keep=False)
    return net.binary(Op.GREATER_EQUAL, smallest, 0)


def _add_versions(
    editor: GraphEditor, node: Node, condition: Tensor, *versions: _AddLoop
) -> dict[Tensor, Tensor]:
    """Add an If with a version of the Loop in each branch, and return what its outputs replace.

    A sequence that the loop fills is made and joined inside the branches, where `scan_accumulator`
    can see both ends.
    """
    joins = [only_join(editor, tensor) for tensor in node.outputs]
    passed = (t for t in node.operands if t.value is None and not is_empty_sequence(t))
    captures = list(dict.fromkeys(passed))

    def branch(add_version: _AddLoop) -> Graph:
        def build(net: Builder, _: list[Tensor], captured: Mapping[Tensor, Tensor]) -> list[Tensor]:
            copies = dict(captured)
            for tensor in filter(is_empty_sequence, node.operands):
                assert tensor.producer
                copy_node(net, tensor.producer, copies)
            net.sources = node.sources
            results = add_version(net, [t and copies.get(t, t) for t in node.inputs])
            copies |= zip(node.outputs, results, strict=True)
            for join in filter(None, joins):
                copy_node(net, join, copies)
            return [copies[tensor] for tensor in replaced]

        return build_subgraph(editor, build, [], captures)

    replaced = [join.output if join else y for y, join in zip(node.outputs, joins, strict=True)]
    results = editor.add_many(layers.If(*map(branch, versions)), condition, *captures)
    return dict(zip(replaced, results, strict=True))
