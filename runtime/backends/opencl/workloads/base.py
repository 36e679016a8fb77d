"""The base of the workloads, each of which converts one node to kernel launches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from ....network import Node, Tensor
from ...element_types import float_refusal, type_refusal
from ..operands import Constants, is_known_type
from ..planner import ClPlanner


class ClWorkload(ABC):
    """A workload puts a node's weights on the device, and adds its launches to each plan."""

    def __init__(self, node: Node, constants: Constants) -> None:
        self.node, self.x, self.y = node, node.operands[0], node.output
        self.layer: Any = node.layer

    @staticmethod
    def refusal(node: Node) -> str | None:
        """Return why the node cannot run. By default, whatever dequantizes to float32 can."""
        sizing = node.layer.sizing_inputs
        data = [tensor for index, tensor in enumerate(node.inputs) if index not in sizing]
        return float_refusal((*data, node.output))

    @abstractmethod
    def plan(self, plan: ClPlanner) -> None: ...


def plain_refusal(tensors: Iterable[Tensor]) -> str | None:
    """Return why the kernels cannot read the tensors as plain numbers, or None if they can."""
    return next((type_refusal(x) for x in tensors if not is_known_type(x)), None)


def pair(numbers: Sequence[int], height: int = 1) -> tuple[int, ...]:
    """Return (height, width). A single spatial axis is the width of an image with one row."""
    return (height, *numbers)[-2:]
