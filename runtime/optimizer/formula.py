"""This is the optimizer's pattern matcher. A pattern is written as the formula that it matches.

    @rewrite(x * sigmoid(x))
    def silu(editor: GraphEditor, match: Match) -> Replacement:
        return editor.add(Unary(Function.SILU), match[x])

A term that is used twice matches one tensor. Sums and products match in either order, `a | b`
matches either form, and a number matches a constant that is filled with it. Matching walks from a
node's output towards its inputs, and backtracks over those choices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import isclose
from typing import Any, TypeAlias

import numpy as np

from ..network import FLOAT32, UNBOUNDED, Bounds, DType, Layer, Node, Tensor, layers
from ..network.layers import Function, Op
from ..network.types import is_16_bit_float
from .editor import GraphEditor, Replacement, Rule, rule
from .operands import keeps_shape, scalar

# Files round constants such as sqrt(2 / pi), but to within this many epsilons of their dtype.
_MOST_EPSILONS = 4

Match: TypeAlias = "dict[Term, Tensor]"


class Term:
    """A plain term is a variable, which matches any tensor that passes the test."""

    # If the formula ends in a Binary layer, it is one of these, so other nodes are skipped quickly.
    ops: frozenset[Op] = frozenset()

    def __init__(self, test: Callable[[Tensor], object] = bool) -> None:
        self._test = test

    def matches(self, tensor: Tensor, match: Match) -> Iterator[Match]:
        """Yield each way to extend the match so that this term stands for the tensor."""
        if self not in match:
            yield from self._extend(tensor, match)
        elif match[self] is tensor:
            yield match

    def _extend(self, tensor: Tensor, match: Match) -> Iterator[Match]:
        if self._test(tensor):
            yield {**match, self: tensor}

    def __or__(self, other: Term) -> Term:
        return _Either(self, other)

    def __add__(self, other: Term | float) -> Term:
        return binary(Op.ADD, self, other)

    def __sub__(self, other: Term | float) -> Term:
        return binary(Op.SUB, self, other)

    def __mul__(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return binary(Op.MUL, self, other)
        return binary(Op.MUL, self, other) | binary(Op.DIV, self, 1 / other)

    def __truediv__(self, other: Term | float) -> Term:
        return binary(Op.DIV, self, other) if isinstance(other, Term) else self * (1 / other)

    def __pow__(self, other: float) -> Term:
        return binary(Op.POW, self, other)


class _Either(Term):
    def __init__(self, *forms: Term) -> None:
        self._forms = forms
        self.ops = frozenset(op for form in forms for op in form.ops)

    def matches(self, tensor: Tensor, match: Match) -> Iterator[Match]:
        for form in self._forms:
            yield from form.matches(tensor, match)


class Uniform(Term):
    """This term matches a constant that is filled with one number: any, or the given one."""

    def __init__(self, number: float | None = None) -> None:
        self._number = number

    def _extend(self, tensor: Tensor, match: Match) -> Iterator[Match]:
        found = scalar(tensor)
        if found is not None and (
            self._number is None or close(found, self._number, tensor.real_dtype)
        ):
            yield {**match, self: tensor}


class Applied(Term):
    """This term matches the first output of a layer that passes the test, on these first inputs."""

    def __init__(self, kind: type[Layer], test: Callable[[Any], object], *inputs: Term) -> None:
        self._kind, self._accepts, self._inputs = kind, test, inputs

    def _extend(self, tensor: Tensor, match: Match) -> Iterator[Match]:
        node = tensor.producer
        if node is None or not isinstance(node.layer, self._kind) or not self._accepts(node.layer):
            return
        if tensor.quantization or tensor is not node.output:
            return
        operands = node.operands
        commutes = isinstance(node.layer, layers.Binary) and node.layer.commutes
        for order in (operands, operands[::-1]) if commutes else (operands,):
            for found in _all_match(self._inputs, order, match):
                if not self._grows_by_number(order):
                    yield {**found, self: tensor}

    def _grows_by_number(self, operands: list[Tensor]) -> bool:
        """Return whether a uniform constant could broadcast the other operand to a larger shape."""
        return any(
            isinstance(term, Uniform) and not keeps_shape(operands[1 - index], operands[index])
            for index, term in enumerate(self._inputs)
        )


def _all_match(terms: Sequence[Term], tensors: Sequence[Tensor], match: Match) -> Iterator[Match]:
    if not terms:
        yield match
    elif not tensors[0].quantization:
        for found in terms[0].matches(tensors[0], match):
            yield from _all_match(terms[1:], tensors[1:], found)


def _is_exact_in_float32(number: float) -> bool:
    return float(np.float32(number)) == number


def close(found: float, wanted: float, dtype: DType = FLOAT32) -> bool:
    """Return whether `found` is `wanted` as a file would round it to this dtype.

    A number that the file could have held exactly must be equal.
    """
    if is_16_bit_float(dtype) and not _is_exact_in_float32(wanted):
        return found == float(np.array(wanted).astype(dtype))
    precise = np.finfo(np.float64 if dtype.itemsize > 4 else np.float32)
    tolerance = 0 if _is_exact_in_float32(wanted) else _MOST_EPSILONS * float(precise.eps)
    return isclose(found, wanted, rel_tol=tolerance)


def binary(op: Op, a: Term | float, b: Term | float, clamp: Bounds = UNBOUNDED) -> Term:
    terms = (side if isinstance(side, Term) else Uniform(side) for side in (a, b))
    term = Applied(layers.Binary, lambda layer: layer.op is op and layer.clamp == clamp, *terms)
    term.ops = frozenset([op])
    return term


def unary(function: Function, x: Term) -> Term:
    return Applied(layers.Unary, lambda layer: layer.function is function, x)


def applied(kind: type[Layer], *inputs: Term) -> Term:
    return Applied(kind, bool, *inputs)


def any_constant() -> Term:
    return Term(lambda tensor: tensor.value is not None)


def product(a: Term, b: Term, c: Term | float) -> Term:
    """Match the product of three factors, grouped in any way."""
    return (a * b) * c | (a * c) * b | (b * c) * a


def matched_nodes(match: Match) -> set[Node]:
    return {t.producer for term, t in match.items() if isinstance(term, Applied) and t.producer}


def rewrite(
    formula: Term, root: type[Layer] = layers.Binary, shared: bool = False
) -> Callable[[Callable[[GraphEditor, Match], Replacement]], Rule]:
    """Make a rule for the nodes of kind `root` whose float output matches the formula.

    Nothing else may read the formula's inner results, unless they can be `shared`.
    """

    def make_rule(replace: Callable[[GraphEditor, Match], Replacement]) -> Rule:
        @rule(root)
        def apply(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
            if isinstance(layer, layers.Binary) and layer.op not in formula.ops:
                return None
            if node.output.dtype.kind != "f":
                return None
            for match in formula.matches(node.output, {}):
                if shared or _is_closed(editor, matched_nodes(match), node):
                    return replace(editor, match)
            return None

        return apply

    return make_rule


def _is_closed(editor: GraphEditor, nodes: set[Node], root: Node) -> bool:
    """Return whether only the matched nodes read their inner results."""
    inner = [node.output for node in nodes if node is not root]
    return all(not editor.is_output(t) and nodes.issuperset(editor.readers(t)) for t in inner)
