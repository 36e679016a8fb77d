"""Operator fusion replaces several nodes with one fused layer, which one kernel computes.

A backend's passes make these layers. Each keeps the nodes that it replaced as its body, so shape
inference and the reference backend need no rule for it, and a plan whose shapes do not suit the
fused kernel can run the body instead.
"""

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
    """A fused layer means what its `body` computes. A subclass says what part each tensor plays.

    The body's inputs and output are the fused node's own tensors. No other node reads the rest.
    """

    body: Graph

    def __hash__(self) -> int:
        return hash(self.body)  # The other parameters may be arrays, which have no hash.

    def as_node(self) -> Node:
        nodes = self.body.nodes
        sources = tuple(dict.fromkeys(source for node in nodes for source in node.sources))
        return Node(self, list(self.body.inputs), self.body.outputs, sources)

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [self._resolved(inputs)[self.body.outputs[0]].info]

    def macs(self, inputs: Inputs, output: Shape) -> Dim:
        resolved = self._resolved(inputs)
        return sum(
            node.layer.macs([t and resolved[t] for t in node.inputs], resolved[node.output].shape)
            for node in plain_nodes(self.body.nodes)
        )

    def _resolved(self, inputs: Inputs) -> dict[Tensor, Tensor]:
        """Map each tensor of the body to one with the shape that these inputs give it."""
        resolved = {
            declared: given or declared
            for declared, given in zip(self.body.inputs, inputs, strict=True)
        }
        for node in plain_nodes(self.body.nodes):
            (info,) = node.layer.infer(*(tensor and resolved[tensor] for tensor in node.inputs))
            resolved[node.output] = Tensor(node.output.info._replace(shape=info.shape))
        return resolved


def body_of(nodes: Sequence[Node]) -> Graph:
    """Make a graph of nodes in running order, the last of which gives the result."""
    made = {node.output for node in nodes}
    read = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
    return Graph([t for t in read if t not in made], [nodes[-1].output], list(nodes))


def plain_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes, with each fused one replaced by its body."""
    return [
        inner
        for node in nodes
        for inner in (
            plain_nodes(node.layer.body.nodes) if isinstance(node.layer, Fused) else [node]
        )
    ]


@with_parameters
class FusedProduct(Fused):
    """This is a convolution or fully connected layer, then its epilogue in the fields' order."""

    # These are the residual Add, and the other tensor that it reads.
    addition: Node | None = None
    residual: Tensor | None = None
    # A leaky or parametric ReLU has one slope, or one for each channel.
    slopes: Array | None = None
    bounds: Bounds = UNBOUNDED
    activations: tuple[Unary, ...] = ()

    @staticmethod
    def of(node: Node) -> FusedProduct:
        """Return the node's layer if it is fused already, or else wrap it with only its clamp."""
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
    """This is a depthwise convolution with a convolution before it, a pointwise one after, or both.

    The body has a node for each, which may be a FusedProduct.
    """

    def label(self, inputs: Inputs) -> str:
        nodes = plain_nodes(self.body.nodes)
        return "+".join(node.kind for node in nodes if isinstance(node.layer, Product))


class ScoreOp(Enum):
    """This says what happens to attention's scores between its two matmuls."""

    ACTIVATE = auto()
    ADD = auto()
    KEEP_IF = auto()  # Where the boolean operand is false, a score becomes the number.
    KEEP_UNLESS = auto()
    REPLACE_NAN = auto()
    # The number is beta. An operand is a sink: one more score for each row, which has no value.
    SOFTMAX = auto()


class ScoreStep(NamedTuple):
    """This is one operation on the scores.

    The operand broadcasts against `scores`, which may group the rows in any way.
    """

    op: ScoreOp
    scores: Tensor
    operand: Tensor | None = None
    number: float = 0
    activation: Unary | None = None


@with_parameters
class Attention(Fused):
    """Attention is a matmul of queries and keys, `steps` on the scores, and a matmul with values.

    One of the steps is a softmax.
    """

    steps: tuple[ScoreStep, ...]


@with_parameters
class RotaryEmbedding(Fused):
    """A rotary embedding (RoPE) rotates each pair (a, b) to (a cos - b sin, b cos + a sin).

    `join` is the body's Concat. Without `whole`, it takes the two results, and `rotated` has those
    as they are before any reshape. With `whole`, the tables span both halves, and the body is whole
    * cos + join(-b, a) * sin.
    """

    a: Tensor
    b: Tensor
    cosines: Tensor
    sines: Tensor
    join: Node
    rotated: tuple[Tensor, ...] = ()
    whole: Tensor | None = None


@with_parameters
class ElementwiseChain(Fused):
    """A chain is a group of elementwise layers that lead to one result."""

    def label(self, inputs: Inputs) -> str:
        return "+".join(dict.fromkeys(node.kind for node in self.body.nodes))
