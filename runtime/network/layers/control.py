"""The layers of control flow and state. The engine runs them, unless a backend inlines them.

A subgraph shares only constants with the graph around it. Every other tensor that it captures from
there is passed to it as an input.
"""

from collections.abc import Sequence
from typing import ClassVar

from ..errors import require
from ..graph import Graph, Nesting, Tensor
from ..layer import with_parameters
from ..shapes import Symbol
from ..types import TensorInfo, kind_of


@with_parameters
class Control(Nesting):
    """This is the base of the layers of control flow and state."""

    pure = False


def common_info(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    """Return what holds for a tensor that may be either, with a new Symbol for each free size."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return a._replace(shape=None)
    pairs = zip(a.shape, b.shape, strict=True)
    return a._replace(
        shape=tuple(x if x == y and isinstance(x, int) else Symbol() for x, y in pairs)
    )


@with_parameters
class If(Control):
    """An If takes a condition, and then the captured tensors, which both branches receive."""

    then: Graph
    otherwise: Graph

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    @property
    def first_captured(self) -> int:
        """The inputs from this index on reach the subgraphs unchanged, as their last inputs."""
        return 1

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        then, otherwise = self.then, self.otherwise
        require(
            len(then.outputs) == len(otherwise.outputs), "the branches' outputs differ in number"
        )
        require(
            len(then.inputs) == len(otherwise.inputs) == len(inputs) - 1,
            "the branches take another number of inputs",
        )
        return [
            common_info(a.info, b.info)
            for a, b in zip(then.outputs, otherwise.outputs, strict=True)
        ]


@with_parameters
class Loop(Control):
    """A Loop repeats its body, as ONNX's does.

    It takes an optional trip count, an optional first condition, the carried values, and then the
    captured ones. The body takes the iteration counter (int64), the condition and those values. It
    gives the next condition, the carried values, and then a row of each scan output. Without a
    first condition, the body's is ignored. The Loop gives the last carried values, and then the
    scan outputs, whose rows are stacked. The shapes of the body's inputs hold in every iteration.
    """

    body: Graph
    carried: int
    # An If runs this loop when a faster version does not apply, so it is not versioned again.
    is_fallback: bool = False

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def first_captured(self) -> int:
        return 2 + self.carried

    @property
    def has_scan_outputs(self) -> bool:
        return len(self.body.outputs) > 1 + self.carried

    def is_counted(self, inputs: Sequence[Tensor | None]) -> bool:
        """Return whether nothing but the trip count can end the loop."""
        first, later = inputs[1], self.body.outputs[0]
        conditions = [first] if later is self.body.inputs[1] else [first, later]
        return first is None or all(t and t.value is not None and t.array.all() for t in conditions)

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        body = self.body
        require(len(body.inputs) == len(inputs), "the body takes another number of inputs")
        require(len(body.outputs) > self.carried, "the body gives too few outputs")
        is_real = inputs[0] is None or kind_of(inputs[0].dtype) in "bif"
        require(is_real, "its iteration count must be a real number")
        results = [tensor.info for tensor in body.outputs[1:]]
        infos = [
            common_info(last, first.info)
            for last, first in zip(results[: self.carried], body.inputs[2:], strict=False)
        ]
        for info in results[self.carried :]:
            shape = common_info(info, info).shape
            infos.append(info._replace(shape=None if shape is None else (Symbol(), *shape)))
        return infos


class Stateful(Control):
    """This is the base of the layers that remember something between runs."""

    # Where it is free to move, it runs before the other nodes if this is negative, and else after.
    order: ClassVar[int]


@with_parameters
class Once(Stateful):
    """This runs a graph without inputs or outputs in the first run, and after each reset."""

    order = -2
    has_effect = True

    body: Graph
    # Of the layers that have one key and one state, only the first runs.
    key: int

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return []


@with_parameters
class ReadVariable(Stateful):
    """This reads a variable. An optional input gives its value until the first assignment."""

    order = -1

    variable: str
    info: TensorInfo

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [self.info]


@with_parameters
class AssignVariable(Stateful):
    order = 1
    has_effect = True

    variable: str

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return []
