"""What the workloads have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from ....network import Node, Tensor
from ...element_types import float_refusal, type_refusal
from ..operands import Constants, is_known_type
from ..planner import ClPlanner


class ClWorkload(ABC):
    """Puts a node's weights on the device, and adds its launches to each plan."""

    def __init__(self, node: Node, constants: Constants) -> None:
        self.node, self.x, self.y = node, node.operands[0], node.output
        self.layer: Any = node.layer

    @staticmethod
    def refusal(node: Node) -> str | None:
        """Why it cannot run the node. By default, it runs whatever decodes to float32."""
        sizing = node.layer.sizing_inputs
        data = [tensor for index, tensor in enumerate(node.inputs) if index not in sizing]
        return float_refusal((*data, node.output))

    @abstractmethod
    def plan(self, plan: ClPlanner) -> None: ...


def plain_refusal(tensors: Iterable[Tensor]) -> str | None:
    """Why the kernels cannot read them as plain numbers."""
    return next((type_refusal(x) for x in tensors if not is_known_type(x)), None)


def pair(numbers: Sequence[int], height: int = 1) -> tuple[int, ...]:
    """For (height, width): one spatial axis is the width of an image with one row."""
    return (height, *numbers)[-2:]
