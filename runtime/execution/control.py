"""The engine's interpreter for control flow and state.

It serves every If and Loop that no plan holds. Each subgraph is compiled like any graph, so its
layers still run on their backends, and only the jumps between them are made in Python.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from ..backends import Call
from ..network import InputError, Node, Tensor, Value, check_limit, layers
from ..network.limits import spend

Run: TypeAlias = Callable[[list[Value], Call], list[Value]]

# An iteration passes over the sequences that it carries. This many items count as one more.
_ITEMS_PER_ITERATION = 512


def _single(node: Node, value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.size != 1:
        raise InputError(node.explain("a condition or an iteration count must have one element"))
    return value.item()


def _branch(node: Node, bodies: list[Run], inputs: list[Value], call: Call) -> list[Value]:
    return bodies[0 if _single(node, inputs[0]) else 1](inputs[1:], call)


def _loop(node: Node, bodies: list[Run], inputs: list[Value], call: Call) -> list[Value]:
    layer = node.layer
    assert isinstance(layer, layers.Loop)
    what = f"the loop '{node.name}', with the run's other loops,"
    trip_count = float("inf") if inputs[0] is None else _single(node, inputs[0])
    goes_on = True if inputs[1] is None else bool(_single(node, inputs[1]))
    if inputs[1] is None and isinstance(trip_count, int):
        check_limit("loop_turns", trip_count, what)
    carried, captured = inputs[2 : 2 + layer.carried], inputs[2 + layer.carried :]
    flag_shape = (1,) * len(layer.body.inputs[1].info.shape or ())
    counter_shape = (1,) * len(layer.body.inputs[0].info.shape or ())
    scanned = layer.body.outputs[1 + layer.carried :]
    stacks: list[list[Any]] = [[] for _ in scanned]
    for iteration in count():
        if not (goes_on and iteration < trip_count):
            break
        items = sum([len(value) for value in carried if isinstance(value, list)])
        spend("loop_turns", 1 + items // _ITEMS_PER_ITERATION, what)
        counters = [np.full(counter_shape, iteration, np.int64), np.full(flag_shape, goes_on)]
        condition, *results = bodies[0]([*counters, *carried, *captured], call)
        goes_on = inputs[1] is None or bool(_single(node, condition))
        carried = results[: layer.carried]
        if stacks:
            _push(node, stacks, results[layer.carried :])
    return [*carried, *map(_stack, scanned, stacks)]


def _push(node: Node, stacks: list[list[Any]], parts: list[Value]) -> None:
    size = 0
    for stack, part in zip(stacks, parts, strict=True):
        if not isinstance(part, np.ndarray) or (stack and part.shape != stack[0].shape):
            raise InputError(node.explain("a stacked output changes its shape between iterations"))
        # A view would keep all of a larger tensor alive.
        stack.append(part if part.base is None else part.copy())
        size += len(stack) * part.nbytes
    check_limit("tensor_bytes", size, f"stacking the outputs of the loop '{node.name}'")


def _stack(tensor: Tensor, parts: list[Any]) -> Value:
    # Without an iteration, no row tells the free sizes.
    empty = (0, *(size if isinstance(size, int) else 0 for size in tensor.info.shape or ()))
    return np.stack(parts) if parts else np.empty(empty, tensor.dtype)


def _once(node: Node, bodies: list[Run], inputs: list[Value], call: Call) -> list[Value]:
    assert isinstance(node.layer, layers.Once)
    flag = f"\0once {node.layer.key}"
    if flag not in call.variables:
        bodies[0]([], call)
        call.variables[flag] = None
    return []


def _read(node: Node, bodies: list[Run], inputs: list[Value], call: Call) -> list[Value]:
    assert isinstance(node.layer, layers.ReadVariable)
    value = call.variables.get(node.layer.variable, inputs[0] if inputs else None)
    if value is None:
        raise InputError(node.explain(f"the variable '{node.layer.variable}' has no value yet"))
    return [np.asarray(value).view()]


def _write(node: Node, bodies: list[Run], inputs: list[Value], call: Call) -> list[Value]:
    assert isinstance(node.layer, layers.AssignVariable)
    call.variables[node.layer.variable] = np.array(inputs[0])  # It may be the caller's array.
    return []


CONTROL: dict[type, Callable[[Node, list[Run], list[Value], Call], list[Value]]] = {
    layers.If: _branch,
    layers.Loop: _loop,
    layers.Once: _once,
    layers.ReadVariable: _read,
    layers.AssignVariable: _write,
}
