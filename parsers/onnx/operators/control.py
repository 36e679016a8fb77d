"""Converts If, Loop and Scan into layers with subgraphs.

The outer tensors that a subgraph reads by name become explicit inputs, its captures. A Scan becomes
a Loop that gathers one row in each iteration, so backends need only If and Loop.
"""

from collections.abc import Mapping, Sequence

from ....runtime.network import Builder, Tensor, layers
from ....runtime.network.errors import NodeError, require
from ....runtime.network.layers.deferred import Expect
from ....runtime.network.subgraphs import BuildBody, add_loop, build_subgraph
from ..registry import covered, operator
from ..scope import GraphAttribute


@operator("If")
def branch(
    net: Builder, condition: Tensor, *, then_branch: GraphAttribute, else_branch: GraphAttribute
) -> list[Tensor]:
    graphs = {True: then_branch, False: else_branch}
    if condition.value is not None:
        return graphs[bool(condition.number)].add_to(net, [], {})
    captures = list(dict.fromkeys(then_branch.captures + else_branch.captures))
    subgraphs = []
    for taken, graph in graphs.items():
        try:
            subgraphs.append(build_subgraph(net, graph.add_to, [], captures))
        except NodeError as error:
            # A branch that is meant for other shapes is a fault only in a run that takes it.
            cause = f"in the branch that it takes, {error.node} cannot run: {error.cause}"
            net.add_many(Expect(not taken, cause), condition)
            return graphs[not taken].add_to(net, [], {})
    return net.add_many(layers.If(*subgraphs), condition, *captures)


@operator("Loop")
def loop(
    net: Builder,
    limit: Tensor | None = None,
    condition: Tensor | None = None,
    *carried: Tensor,
    body: GraphAttribute,
) -> list[Tensor]:
    require(limit or condition, "it has no iteration count and no condition, so it never ends")
    return add_loop(net, body.add_to, limit, condition, carried, body.captures)


def _over_rows(
    net: Builder,
    body: BuildBody,
    states: Sequence[Tensor],
    scanned: Sequence[Tensor],
    captures: Sequence[Tensor],
) -> list[Tensor]:
    """Run the body on the states and one row after another of the scanned tensors."""

    def iteration(
        inner: Builder, inputs: list[Tensor], outer: Mapping[Tensor, Tensor]
    ) -> list[Tensor]:
        index, going, *carried = inputs
        rows = [inner.take(outer[tensor], index) for tensor in scanned]
        return [going, *body(inner, carried + rows, outer)]

    return add_loop(net, iteration, net.size_of(scanned[0], 0), None, states, [*scanned, *captures])


def _directed(net: Builder, tensors: Sequence[Tensor], reverse: Sequence[int]) -> list[Tensor]:
    return [net.flip(t, 0) if flag else t for t, flag in _paired(tensors, reverse)]


def _paired(tensors: Sequence[Tensor], settings: Sequence[int]) -> list[tuple[Tensor, int]]:
    require(len(settings) in (0, len(tensors)), "it needs an axis or direction for each tensor")
    return list(zip(tensors, settings or [0] * len(tensors), strict=True))


@operator("Scan", since=9)
def scan(
    net: Builder,
    *inputs: Tensor,
    body: GraphAttribute,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    require(0 < num_scan_inputs <= len(inputs), "the number of scanned inputs is out of range")
    states, scanned = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    scanned = [net.move_axis(t, a, 0) if a else t for t, a in _paired(scanned, scan_input_axes)]
    scanned = _directed(net, scanned, scan_input_directions)
    results = _over_rows(net, body.add_to, states, scanned, body.captures)
    stacks = _directed(net, results[len(states) :], scan_output_directions)
    stacks = [net.move_axis(t, 0, a) if a else t for t, a in _paired(stacks, scan_output_axes)]
    return results[: len(states)] + stacks


@operator("Scan")
def scan_8(
    net: Builder,
    lengths: Tensor | None,
    *inputs: Tensor,
    body: GraphAttribute,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """Convert opset 8's Scan, whose inputs all start with a batch axis, into two nested loops."""
    covered(lengths is None, "a Scan of opset 8 with sequence lengths")
    require(0 < num_scan_inputs <= len(inputs), "the number of scanned inputs is out of range")
    captures = body.captures

    def scan_item(
        inner: Builder, rows: list[Tensor], outer: Mapping[Tensor, Tensor]
    ) -> list[Tensor]:
        def step(
            innermost: Builder, values: list[Tensor], middle: Mapping[Tensor, Tensor]
        ) -> list[Tensor]:
            return body.add_to(innermost, values, {t: middle[outer[t]] for t in captures})

        scanned = _directed(inner, rows[-num_scan_inputs:], directions)
        passed_on = [outer[tensor] for tensor in captures]
        return _over_rows(inner, step, rows[:-num_scan_inputs], scanned, passed_on)

    return _over_rows(net, scan_item, [], inputs, captures)
