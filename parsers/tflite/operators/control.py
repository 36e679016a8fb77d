"""Converts the operators that call subgraphs, and resource variables.

WHILE becomes a Loop whose body ends with the test for the next iteration, and a composite is
inlined. A variable's handle is a constant that holds its name, so it is resolved at load.
"""

from collections.abc import Sequence

from ....runtime.network import Builder, Graph, Symbol, Tensor, constant, ints, layers
from ....runtime.network.errors import require
from ....runtime.network.layers import Op
from ....runtime.network.layers.control import common_info
from ....runtime.network.types import BOOL, INT64, STRING, TensorInfo
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .registry import builtin, present


def _computed(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.value is None]


def _receive(net: Builder, tensor: Tensor) -> Tensor:
    """Return a tensor as a subgraph sees it. A constant, such as a variable's handle, stays one."""
    if tensor.value is not None:
        return tensor
    return net.input(tensor.name, common_info(tensor.info, tensor.info))


def _subgraph(op: Operation, index: int, arguments: Sequence[Tensor]) -> Graph:
    net = op.net.nested()
    return net.finish(op.graph.nested(index).build(net, [_receive(net, x) for x in arguments]))


@builtin("IF")
def if_(
    op: Operation,
    condition: Tensor,
    *inputs: Tensor | None,
    then_subgraph_index: int,
    else_subgraph_index: int,
) -> list[Tensor]:
    arguments = present(inputs)
    then = _subgraph(op, then_subgraph_index, arguments)
    otherwise = _subgraph(op, else_subgraph_index, arguments)
    return op.net.add_many(layers.If(then, otherwise), condition, *_computed(arguments))


@builtin("STABLEHLO_CASE")
def case(
    op: Operation, index: Tensor, *inputs: Tensor | None, branch_subgraph_indices: tuple[int, ...]
) -> list[Tensor]:
    """Choose the branch by a binary search of Ifs. An index out of range takes the last branch."""
    branches = branch_subgraph_indices
    require(branches, "it has no branch")

    def choose(net: Builder, among: range, chosen: Tensor, *arguments: Tensor) -> list[Tensor]:
        if len(among) == 1:
            return op.graph.nested(branches[among.start]).build(net, arguments)
        middle, halves = len(among) // 2, []
        for half in (among[:middle], among[middle:]):
            inner = net.nested()
            inner.sources = net.sources
            received = [_receive(inner, x) for x in (chosen, *arguments)]
            halves.append(inner.finish(choose(inner, half, *received)))
        is_early = net.binary(Op.LESS, chosen, among[middle])
        return net.add_many(layers.If(*halves), is_early, *_computed([chosen, *arguments]))

    index = op.integers(index)
    chosen = op.add(layers.Select(), op.binary(Op.LESS, index, 0), ints(len(branches)), index)
    return choose(op.net, range(len(branches)), chosen, *present(inputs))


def _outline(info: TensorInfo) -> tuple[int | None, ...] | None:
    if info.shape is None:
        return None
    return tuple(None if isinstance(n, Symbol) else n for n in info.shape)


@builtin("WHILE")
def while_(
    op: Operation, *inputs: Tensor | None, cond_subgraph_index: int, body_subgraph_index: int
) -> list[Tensor]:
    values = present(inputs)
    test, step = op.graph.nested(cond_subgraph_index), op.graph.nested(body_subgraph_index)
    require(len(test.subgraph.outputs) == 1, "its condition must have one output")
    require(
        len(values) == len(step.subgraph.inputs) == len(step.subgraph.outputs),
        "its body must take and give each of its inputs",
    )
    pairs = zip(step.subgraph.inputs, step.subgraph.outputs, strict=True)
    infos = {
        at: common_info(values[at].info, values[at].info)
        for at, (taken, given) in enumerate(pairs)
        if taken != given and not step.tensors.is_resource(taken)
    }
    fixed = {at: value for at, value in enumerate(values) if at not in infos}
    # A size that changes in an iteration is freed, until the types hold for every iteration.
    while True:
        net = op.net.nested()
        net.input("iteration", TensorInfo(INT64, ()))
        net.input("condition", TensorInfo(BOOL, ()))
        seen = {at: net.input(values[at].name, info) for at, info in infos.items()}
        seen |= {at: _receive(net, value) for at, value in fixed.items()}
        results = step.build(net, [seen[at] for at in range(len(values))])
        require(
            all(results[at].dtype == info.dtype for at, info in infos.items()),
            "its body changes a value's type",
        )
        widened = {at: common_info(info, results[at].info) for at, info in infos.items()}
        if all(_outline(widened[at]) == _outline(info) for at, info in infos.items()):
            break
        infos = widened
    body = net.finish([*test.build(net, results), *(results[at] for at in infos)])
    finals = op.net.add_many(
        layers.Loop(body, len(infos)),
        None,
        *test.build(op.net, values),
        *(values[at] for at in infos),
        *_computed(list(fixed.values())),
    )
    outputs = fixed | dict(zip(infos, finals, strict=True))
    return [outputs[at] for at in range(len(values))]


@builtin("CALL_ONCE")
def call_once(op: Operation, *, init_subgraph_index: int) -> list[Tensor]:
    body = _subgraph(op, init_subgraph_index, ())
    # A body that only fills hash tables with constants has done its work at load.
    return op.net.add_many(layers.Once(body, init_subgraph_index)) if body.nodes else []


@builtin("STABLEHLO_COMPOSITE")
def composite(
    op: Operation, *inputs: Tensor | None, decomposition_subgraph_index: int
) -> list[Tensor]:
    return op.graph.nested(decomposition_subgraph_index).build(op.net, present(inputs))


@builtin("VAR_HANDLE")
def var_handle(op: Operation, *, container: bytes = b"", shared_name: bytes = b"") -> Tensor:
    """Return the handle as a constant, which is the variable's name."""
    name = b"/".join(filter(None, (container, shared_name)))
    return constant(name.decode(errors="backslashreplace"), STRING)


def resource_name(handle: Tensor) -> str:
    """Return the name of the variable or hash table that a handle stands for."""
    require(handle.dtype == STRING, "its first input must be a resource's handle")
    if handle.value is None or handle.rank:
        raise UnsupportedFormError("nncli needs to know its resource before a run")
    return str(handle.array.item())


@builtin("READ_VARIABLE")
def read_variable(op: Operation, handle: Tensor) -> Tensor:
    info = op.output
    if not op.graph.subgraph.tensor(op.entry.outputs[0]).has_rank:
        info = info._replace(shape=None)
    return op.add(layers.ReadVariable(resource_name(handle), info))


@builtin("ASSIGN_VARIABLE")
def assign_variable(op: Operation, handle: Tensor, value: Tensor) -> list[Tensor]:
    return op.net.add_many(layers.AssignVariable(resource_name(handle)), value)
