"""Control flow and state. The engine runs these itself, unless a backend can plan them."""

from collections.abc import Sequence
from typing import ClassVar

from ..errors import require
from ..graph import Graph, Nesting, Tensor
from ..layer import with_parameters
from ..shapes import Symbol
from ..types import TensorInfo, kind_of


@with_parameters
class Control(Nesting):
    """The base of these layers."""

    pure = False


def common_info(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    """What holds for a tensor that may be either. Symbols do not cross a subgraph's border."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return a._replace(shape=None)
    pairs = zip(a.shape, b.shape, strict=True)
    return a._replace(
        shape=tuple(x if x == y and isinstance(x, int) else Symbol() for x, y in pairs)
    )


@with_parameters
class If(Control):
    """Takes a condition, then the inputs that both branches receive."""

    then: Graph
    otherwise: Graph

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    @property
    def first_fixed(self) -> int:
        """The inputs from here on reach the subgraphs as they are, as their last inputs."""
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
    """Takes an optional turn limit, an optional first condition, carried values, then fixed ones.

    The body takes the turn (int64), the condition, the carried and the fixed values. It gives
    the next condition, the carried values, then values to stack. Without a first condition, the
    body's is ignored. The outputs are the last carried values, then the stacks.
    The body's carried inputs must be typed so that they hold in every turn.
    """

    body: Graph
    carried: int

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def first_fixed(self) -> int:
        return 2 + self.carried

    @property
    def stacks(self) -> bool:
        return len(self.body.outputs) > 1 + self.carried

    def is_counted(self, inputs: Sequence[Tensor | None]) -> bool:
        """Whether nothing but the limit can end it."""
        first, later = inputs[1], self.body.outputs[0]
        conditions = [first] if later is self.body.inputs[1] else [first, later]
        return first is None or all(t and t.value is not None and t.value.all() for t in conditions)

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
    """The base of the layers that remember something between runs."""

    # Where it runs, if nothing depends on the order: before the other nodes (below 0), or after.
    place: ClassVar[int]


@with_parameters
class Once(Stateful):
    """Runs a network without inputs or outputs in the first run, and after each reset."""

    place = -2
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
    """State that lasts between runs. An optional input is its value until the first assignment."""

    place = -1

    variable: str
    info: TensorInfo

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [self.info]


@with_parameters
class AssignVariable(Stateful):
    place = 1
    has_effect = True

    variable: str

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return []
