"""Finds the points inside a model at which it can be compared, and what its graph says of each.

The points form a coarser graph than the parsed one, in which quantizing and dequantizing are not
steps. So a float model and its quantized form have the same shape, whatever their formats.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._card.ports import holds_reals
from ..runtime.network import Encoding, Graph, Model, Node, Source, Tensor, TensorInfo, layers
from ..runtime.network.file_tensors import file_tensors, varying_tensors
from ..runtime.network.layers.random import Random
from ..runtime.optimizer.sources import importance

_DEQUANTIZING = (layers.Reinterpret, layers.Dequantize)
_CONVERTING = (*_DEQUANTIZING, layers.Quantize)
# A walk through the graph from one point takes at most so many steps, so all of them together
# take time in proportion to the model.
LONGEST_WALK = 256


class Meaning(NamedTuple):
    """A meaning says how a tensor's values are to be read."""

    channel_axis: int = -1
    # Probabilities have a scale of their own: a large relative error in a tiny one is harmless.
    is_probability: bool = False
    # For a concatenation, these are the sizes of its parts along the channel axis.
    parts: tuple[int, ...] = ()


class Trail(NamedTuple):
    """A trail has the nearest known points before a point, and the nodes since, latest first."""

    borders: set[Point]
    work: dict[Source, int]
    # If this is false, the way back was too long, and its beginning is left out.
    is_whole: bool


@dataclass(eq=False)
class Point:
    """A point is a real-valued tensor. One that is quantized and dequantized is a single point."""

    # The first is the name of the tensor that is watched.
    names: list[str]
    encoding: Encoding | None = None
    meaning: Meaning = Meaning()  # noqa: RUF009
    # These are the nearest points before it, and the operators since, with their importance.
    parents: list[Point] = field(default_factory=list)
    work: dict[Source, int] = field(default_factory=dict)
    has_all_work: bool = True
    # These are the main operator, and the kind of layer that it is in either format.
    operator: str = ""
    kind: str = ""
    # This kind of optimized layer ends here. It is None inside a fused layer.
    ends: str | None = None
    # This is set if it depends on random numbers.
    is_random: bool = False

    @property
    def name(self) -> str:
        return self.names[0]

    def since(self, known: Collection[Point]) -> Trail:
        borders: set[Point] = set()
        work: dict[Source, int] = {}
        pending, seen, steps = [self], {self}, 0
        for point in pending:
            steps += 0 if point is self else len(point.parents)
            if steps > LONGEST_WALK:
                return Trail(borders, work, is_whole=False)
            work |= dict(reversed(point.work.items()))
            borders.update(parent for parent in point.parents if parent in known)
            unknown = [p for p in point.parents if p not in known and p not in seen]
            seen.update(unknown)
            pending += unknown
        return Trail(borders, work, all(point.has_all_work for point in pending))


@dataclass
class Survey:
    inputs: list[Point]
    inner: list[Point]
    # These have the work of the operator that makes them, and no parents.
    outputs: list[Point]
    # Real values are stored in these dtypes, which are narrower than float32.
    narrow_weights: set[str]
    narrow_tensors: set[str]
    # These operators draw random numbers.
    random: set[Source]


def survey(model: Model, optimized: Graph, *, whole_layers: bool) -> Survey:
    """Find a parsed model's points. With `whole_layers`, skip those inside fused layers."""
    graph = model.graph
    named = file_tensors(model)
    data = varying_tensors(graph, through_shapes=False)
    links = _Links(graph, optimized)
    meanings, random = _meanings(model), _random_tensors(graph)
    kinds = {s: node.kind for node in sorted(graph.walk(), key=importance) for s in node.sources}
    inputs = [
        Point([name], tensor.info.encoding)
        for name, tensor in zip(model.input_names, graph.inputs, strict=True)
    ]
    points = dict(zip(graph.inputs, inputs, strict=True))
    inner = []
    # For any other tensor, this has what a point there would have had.
    trails: dict[Tensor, Point] = {}
    for node in _through_branches(graph, points, trails):
        for tensor in filter(data.__contains__, node.outputs):
            names = [named[tensor].name] if tensor in named else []
            if isinstance(node.layer, _DEQUANTIZING) and _dequantizes(node, points):
                points[tensor] = points[node.operands[0]]
                points[tensor].names += names
                continue
            point = _follow(node, names, points, trails)
            point.meaning, point.ends = meanings[tensor], links.kind_ending_at(tensor)
            point.is_random = tensor in random
            is_shown = names and (point.ends or not whole_layers)
            if is_shown and _is_real(named[tensor].info) and not links.is_provisional(tensor):
                point.encoding, points[tensor] = named[tensor].info.encoding, point
                if point.work:
                    main = max(reversed(point.work), key=point.work.__getitem__)
                    point.operator, point.kind = main.operator, kinds[main]
                inner.append(point)
            else:
                trails[tensor] = point
    outputs = []
    for name, tensor in zip(model.output_names, graph.outputs, strict=True):
        made = points.get(tensor) or trails.get(tensor) or Point([])
        encoding = (named[tensor].info if tensor in named else tensor.info).encoding
        outputs.append(Point([name], encoding, meanings[tensor], work=made.work))
        outputs[-1].is_random = tensor in random
    drawing = {source for node in graph.walk() if _draws(node) for source in node.sources}
    return Survey(inputs, inner, outputs, *_narrow_dtypes(graph), drawing)


def _draws(node: Node) -> bool:
    """Return whether the node draws random numbers. A loop counts as one layer."""
    inner = [] if isinstance(node.layer, layers.If) else node.subgraphs
    return isinstance(node.layer, Random) or any(_draws(x) for one in inner for x in one.walk())


def _random_tensors(graph: Graph) -> set[Tensor]:
    """Return the tensors that depend on random numbers."""
    found: set[Tensor] = set()

    def follow(nodes: list[Node]) -> None:
        for node in nodes:
            reads_random = not found.isdisjoint(node.operands)
            for inner in node.subgraphs:
                found.update(inner.inputs if reads_random else ())
                follow(inner.nodes)
            results = (tensor for inner in node.subgraphs for tensor in inner.outputs)
            if reads_random or _draws(node) or not found.isdisjoint(results):
                found.update(node.outputs)

    follow(graph.nodes)
    return found


def _through_branches(graph: Graph, *known: dict[Tensor, Point]) -> Iterator[Node]:
    """Yield the nodes that run at most once, and note a branch's inputs as what is passed in."""
    for node in graph.nodes:
        for branch in node.subgraphs if isinstance(node.layer, layers.If) else ():
            passed = list(zip(node.inputs[1:], branch.inputs, strict=True))
            for points in known:
                points.update({inner: points[outer] for outer, inner in passed if outer in points})
            yield from _through_branches(branch, *known)
        yield node


def _dequantizes(node: Node, points: dict[Tensor, Point]) -> bool:
    """Return whether the node gives the same real values as the point that it reads."""
    point = points.get(node.operands[0])
    if point is None or point.encoding is None:
        return False
    return node.output.info.encoding in (None, point.encoding)


def _follow(
    node: Node, names: list[str], points: dict[Tensor, Point], trails: dict[Tensor, Point]
) -> Point:
    parents: dict[Point, None] = {}
    work: dict[Source, int] = {}
    has_all_work = True
    for operand in node.operands:
        if operand in points:
            parents[points[operand]] = None
        elif trail := trails.get(operand):
            parents |= dict.fromkeys(trail.parents)
            work |= trail.work
            has_all_work &= trail.has_all_work
            if isinstance(node.layer, _CONVERTING):
                names = names + trail.names
    for source in node.sources[:1]:
        rank = -1 if isinstance(node.layer, _CONVERTING) else importance(node)
        work[source] = max(work.get(source, rank), rank)
    if len(work) > LONGEST_WALK:  # The main ones stay, and of those the latest.
        kept = set(sorted(work, key=work.__getitem__)[-LONGEST_WALK:])
        work, has_all_work = {source: n for source, n in work.items() if source in kept}, False
    return Point(names, parents=list(parents), work=work, has_all_work=has_all_work)


def _is_real(info: TensorInfo) -> bool:
    return not info.sequence and holds_reals(info)


def _narrow_dtypes(graph: Graph) -> tuple[set[str], set[str]]:
    """Return the dtypes narrower than float32 of the weights, and of the computed tensors."""
    varying = varying_tensors(graph)
    weights: set[str] = set()
    computed: set[str] = set()
    for node in graph.walk():
        for tensor in (*node.operands, *node.outputs):
            if tensor.dtype.itemsize < 4 and _is_real(tensor.info):
                (computed if tensor in varying else weights).add(tensor.dtype.name)
        if isinstance(node.layer, layers.DynamicQuantize):
            computed.add("uint8")
    return weights, computed


class _Links:
    """Links tell who reads each tensor, and which optimized layers each operator went into."""

    def __init__(self, graph: Graph, optimized: Graph) -> None:
        self._outputs = set(graph.outputs)
        self._readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in graph.walk():
            self._outputs.update(t for inner in node.subgraphs for t in inner.outputs)
            for tensor in node.operands:
                self._readers[tensor].append(node)
        self._heirs: defaultdict[Source, list[Node]] = defaultdict(list)
        for node in sorted(optimized.walk(), key=importance, reverse=True):
            for source in node.sources:
                self._heirs[source].append(node)

    def _heir(self, node: Node | None) -> Node | None:
        return next(iter(self._heirs[node.sources[0]]), None) if node and node.sources else None

    def kind_ending_at(self, tensor: Tensor) -> str | None:
        heir = self._heir(tensor.producer)
        readers = self._real_readers(tensor)
        if heir and tensor not in self._outputs and all(self._heir(r) is heir for r in readers):
            return None
        return heir.layer.kind if heir else "removed"

    def is_provisional(self, tensor: Tensor) -> bool:
        """Return whether the tensor is only a step to a quantized value.

        Quantizers fold a ReLU into the quantized range, so before that a tensor does not hold what
        its name does in the float model.
        """
        readers = self._real_readers(tensor)
        if tensor in self._outputs or not readers:
            return False
        if tensor.producer and isinstance(tensor.producer.layer, layers.Reinterpret):
            functions = {getattr(reader.layer, "function", None) for reader in readers}
            return functions == {layers.Function.CLAMP}
        quantized_next = all(isinstance(reader.layer, layers.Quantize) for reader in readers)
        return quantized_next and not tensor.quantization

    def _real_readers(self, tensor: Tensor) -> list[Node]:
        readers = []
        for node in self._readers[tensor]:
            passes_on = isinstance(node.layer, _DEQUANTIZING) and node.output not in self._outputs
            readers += self._real_readers(node.output) if passes_on else [node]
        return readers


def _meanings(model: Model) -> defaultdict[Tensor, Meaning]:
    meanings: defaultdict[Tensor, Meaning] = defaultdict(Meaning)
    for node in model.graph.walk():
        for tensor in node.outputs:
            rank = len(tensor.info.shape or ())
            usual = Meaning(1 if model.format == "onnx" and rank >= 4 else -1)
            meanings[tensor] = _meaning(node, rank, meanings, usual) if rank else usual
    return meanings


def _meaning(node: Node, rank: int, meanings: dict[Tensor, Meaning], usual: Meaning) -> Meaning:
    layer = node.layer
    first = next((tensor for tensor in node.operands if tensor in meanings), None)
    before = usual if first is None else meanings[first]
    if isinstance(layer, _CONVERTING):
        return before
    if isinstance(layer, layers.Concat):
        sizes = [t.info.shape[layer.axis] if t.info.shape else None for t in node.operands]
        parts = tuple(size for size in sizes if isinstance(size, int))
        return Meaning(layer.axis, parts=parts if len(parts) == len(sizes) else ())
    axis = usual.channel_axis
    if isinstance(layer, layers.Windowed | layers.Product):
        axis = -1
    elif first is not None and len(first.info.shape or ()) == rank:
        axis = before.channel_axis
        if isinstance(layer, layers.Transpose):
            axis = layer.permutation.index(axis % rank)
    squashes = getattr(layer, "function", None) is layers.Function.SIGMOID or (
        isinstance(layer, layers.Softmax) and not layer.log
    )
    return Meaning(axis, squashes or (layer.moves_data and before.is_probability))
