"""Layout propagation cancels Transposes by changing the layout of the layers between them.

Spatial layers are channels-last, so an ONNX CNN starts with a pair of Transposes around each. A
region is a connected set of layers that can work in any layout. It changes layout as a whole, if
that leaves fewer Transposes on its border. Besides, a Transpose sinks below its only reader.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..network import Layer, Node, Shape, Tensor, layers
from ..network.layers.traits import Permutation
from .editor import GraphEditor, Replacement, rule
from .relayout import is_movable, output_permutation, relayout, working_rank
from .reshapes import merge_transposes, shape_before_transpose
from .views import inverse, keeps_order, permutation_of, source_of

# Taking a softmax or norm off the last axis counts as the pair of Transposes that would undo it.
_OUTER_AXIS_COST = 2


def _axis_cost(node: Node, permutation: Permutation) -> int:
    if not (isinstance(node.layer, layers.Transposable) and node.layer.prefers_last_axis):
        return 0
    last = len(permutation) - 1
    return _OUTER_AXIS_COST * (node.mixed_axes == (last,) and permutation[last] != last)


def _full_shape(tensor: Tensor, rank: int) -> Shape:
    return (1,) * (rank - tensor.rank) + tensor.shape


@rule(layers.Transposable)
def sink_transpose(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Move a Transpose below its only reader, if the other inputs can follow at no cost."""
    x = next((tensor for tensor in node.data if permutation_of(tensor)), None)
    if x is None or len(node.outputs) > 1 or not editor.only_reader(x) or not is_movable(node):
        return None
    permutation, rank = permutation_of(x), working_rank(node)
    if permutation is None or len(permutation) != rank:
        return None
    for other in node.data:
        free = other.value is not None or permutation_of(other) == permutation
        if not free and not keeps_order(_full_shape(other, rank), inverse(permutation)):
            return None
        if not free and keeps_order(source_of(x).shape, permutation):
            return None
    return None if _axis_cost(node, permutation) else relayout(editor, node, permutation)


@dataclass
class _Region:
    """A region is a connected set of nodes of one rank that change layout together."""

    editor: GraphEditor
    rank: int
    nodes: dict[Node, None] = field(default_factory=dict)

    def grow(self, start: Node) -> None:
        pending, seen = [start], set()
        while pending:
            node = pending.pop()
            if node in self.nodes or not is_movable(node) or working_rank(node) != self.rank:
                continue
            self.nodes[node] = None
            for tensor in (*node.data, *node.outputs):
                if tensor.value is None and tensor.rank == self.rank and tensor not in seen:
                    seen.add(tensor)
                    pending.extend(r for r in self.editor.readers(tensor) if tensor in r.data)
                    pending.extend(filter(None, [tensor.producer]))

    def inputs(self) -> list[Tensor]:
        read = dict.fromkeys(tensor for node in self.nodes for tensor in node.data)
        return [t for t in read if t.value is None and t.producer not in self.nodes]

    def demands(self, tensor: Tensor) -> Iterator[Permutation]:
        """Yield the layouts in which the tensor is wanted outside the region."""
        same = tuple(range(tensor.rank))
        if self.editor.is_output(tensor):
            yield same
        for reader in self.editor.readers(tensor):
            if isinstance(reader.layer, layers.Transpose):
                yield reader.layer.permutation
            elif reader not in self.nodes and not isinstance(reader.layer, layers.ShapeOf):
                yield same

    def cost(self, permutation: Permutation) -> tuple[int, int]:
        """Count the Transposes on the border in this layout, and those of them on the way in."""
        undo, entering, others = inverse(permutation), 0, 0
        for tensor in self.inputs():
            earlier = permutation_of(tensor) if tensor.rank == self.rank else None
            shape = _full_shape(tensor, self.rank)
            shape = tuple(shape[axis] for axis in inverse(earlier)) if earlier else shape
            needed = tuple(earlier[axis] for axis in undo) if earlier else undo
            # A layout that is made for other readers anyway costs nothing more.
            shared = undo in self.demands(tensor)
            entering += not shared and not keeps_order(shape, needed)
        for node in self.nodes:
            others += _axis_cost(node, permutation)
            after = output_permutation(node, permutation)
            for output in node.outputs:
                shape = tuple(output.shape[axis] for axis in inverse(after))
                for wanted in set(self.demands(output)):
                    others += not keeps_order(shape, tuple(after[axis] for axis in wanted))
        return entering + others, entering

    def best_layout(self) -> Permutation | None:
        """Return the cheapest layout, or None if the present one is as good as any."""
        same = tuple(range(self.rank))
        offered = [p for p in map(permutation_of, self.inputs()) if p]
        wanted = [inverse(p) for n in self.nodes for t in n.outputs for p in self.demands(t)]
        choices = [p for p in dict.fromkeys([*offered, *wanted]) if len(p) == self.rank]
        if not set(choices) - {same}:
            return None
        best = min([same, *choices], key=self.cost)
        return None if best == same else best


def move_regions(editor: GraphEditor) -> None:
    """Give each region beside a Transpose its best layout."""
    layouts: dict[Node, Permutation] = {}
    seen: set[Node] = set()
    for node in editor.graph.nodes:
        if not isinstance(node.layer, layers.Transpose):
            continue
        for neighbour in (*editor.readers(node.output), node.operands[0].producer):
            if neighbour and neighbour not in seen and is_movable(neighbour):
                region = _Region(editor, working_rank(neighbour))
                region.grow(neighbour)
                seen.update(region.nodes)
                if best := region.best_layout():
                    layouts.update(dict.fromkeys(region.nodes, best))

    @rule(layers.Transposable)
    def move(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
        return relayout(editor, node, layouts[node]) if node in layouts else None

    if layouts:
        editor.sweep(move, merge_transposes, shape_before_transpose)
