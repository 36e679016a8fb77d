"""Layers that a backend's passes make of several others, so that one kernel can compute them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from ..graph import Graph, Node, Tensor
from ..layer import UNBOUNDED, Bounds, Layer, with_parameters
from ..quantization import Array
from ..shapes import Dim, Shape
from ..types import TensorInfo
from .elementwise import Unary
from .traits import Inputs, Product


@with_parameters
class Fused(Layer):
    """It means what its `body` computes. A subclass says what part each tensor there plays.

    The body's inputs and output are the fused node's own tensors. No other node reads the rest.
    """

    body: Graph

    def __hash__(self) -> int:
        return hash(self.body)  # its other parameters may be arrays

    def as_node(self) -> Node:
        nodes = self.body.nodes
        sources = tuple(dict.fromkeys(source for node in nodes for source in node.sources))
        return Node(self, list(self.body.inputs), self.body.outputs, sources)

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [self._sized(inputs)[self.body.outputs[0]].info]

    def macs(self, inputs: Inputs, output: Shape) -> Dim:
        sized = self._sized(inputs)
        return sum(
            node.layer.macs([t and sized[t] for t in node.inputs], sized[node.output].shape)
            for node in plain_nodes(self.body.nodes)
        )

    def _sized(self, inputs: Inputs) -> dict[Tensor, Tensor]:
        sized = {own: given or own for own, given in zip(self.body.inputs, inputs, strict=True)}
        for node in plain_nodes(self.body.nodes):
            (info,) = node.layer.infer(*(tensor and sized[tensor] for tensor in node.inputs))
            sized[node.output] = Tensor(node.output.info._replace(shape=info.shape))
        return sized


def body_of(nodes: Sequence[Node]) -> Graph:
    """Of nodes in running order, the last of which gives the result."""
    made = {node.output for node in nodes}
    read = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
    return Graph([t for t in read if t not in made], [nodes[-1].output], list(nodes))


def plain_nodes(nodes: Sequence[Node]) -> list[Node]:
    """With each fused node replaced by its body."""
    return [
        inner
        for node in nodes
        for inner in (
            plain_nodes(node.layer.body.nodes) if isinstance(node.layer, Fused) else [node]
        )
    ]


@with_parameters
class FusedProduct(Fused):
    """A convolution or fully connected layer, then its epilogue in the order of these fields."""

    # An Add, and the other tensor that it reads.
    addition: Node | None = None
    residual: Tensor | None = None
    # Of a leaky or parametric ReLU: one, or one for each channel.
    slopes: Array | None = None
    bounds: Bounds = UNBOUNDED
    activations: tuple[Unary, ...] = ()

    @staticmethod
    def of(node: Node) -> FusedProduct:
        """A node's own layer, or else its product with an empty epilogue."""
        if isinstance(node.layer, FusedProduct):
            return node.layer
        return FusedProduct(body_of([node]), bounds=node.layer.clamp)

    @property
    def product(self) -> Node:
        return self.body.nodes[0]

    def label(self, inputs: Inputs) -> str:
        return self.product.kind


@with_parameters
class DepthwiseChain(Fused):
    """A depthwise convolution with an ordinary one before it, a pointwise one after it, or both.

    The body has a node for each, which may be a FusedProduct.
    """

    def label(self, inputs: Inputs) -> str:
        nodes = plain_nodes(self.body.nodes)
        return "+".join(node.kind for node in nodes if isinstance(node.layer, Product))


class ScoreOp(Enum):
    """What happens to attention's scores between its two products."""

    ACTIVATE = auto()
    ADD = auto()
    KEEP_IF = auto()  # where the boolean operand is false, a score becomes the number
    KEEP_UNLESS = auto()
    REPLACE_NAN = auto()
    SOFTMAX = auto()  # the number is beta; an operand is one more score a row, which has no value


class ScoreStep(NamedTuple):
    """The operand broadcasts against `scores`, which may group the rows in any way."""

    op: ScoreOp
    scores: Tensor
    operand: Tensor | None = None
    number: float = 0
    activation: Unary | None = None


@with_parameters
class Attention(Fused):
    """Queries times keys, then steps on the scores, one of them a softmax, then times values."""

    steps: tuple[ScoreStep, ...]


@with_parameters
class RotaryEmbedding(Fused):
    """Turns each pair (a, b) into (a cos - b sin, b cos + a sin). `join` is the body's Concat.

    Without `whole`, the join takes the two results, which are `turned` before any reshape. With
    it, the tables span both halves, and the body is whole * cos + join(-b, a) * sin.
    """

    a: Tensor
    b: Tensor
    cosines: Tensor
    sines: Tensor
    join: Node
    turned: tuple[Tensor, ...] = ()
    whole: Tensor | None = None


@with_parameters
class ElementwiseChain(Fused):
    """Elementwise layers that lead to one result."""

    def label(self, inputs: Inputs) -> str:
        return "+".join(dict.fromkeys(node.kind for node in self.body.nodes))
