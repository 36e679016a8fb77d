"""What the workloads have in common."""

from ....network import Node
from ..executor import Machine
from ..fusion import Unit
from ..held import float_refusal
from ..planner import Planner


class Workload:
    """Owns a unit's packed weights, and adds its steps to each plan."""

    weight_bytes = 0
    # Whether `plan` copes with an empty input when the output is not empty.
    takes_empty = False

    def __init__(self, unit: Unit, machine: Machine) -> None:
        self.unit, self.machine = unit, machine
        self.node, self.layer = unit.main, unit.main.layer
        self.x, self.y = unit.main.operands[0], unit.last.outputs[0]
        self._apart: dict[Node, Workload] = {}
        self.prepare()

    @staticmethod
    def refusal(node: Node) -> str | None:
        """Why it cannot run the node. By default, it runs whatever decodes to float32."""
        return float_refusal((node.inputs[0], node.output))

    def prepare(self) -> None:
        """Do what does not depend on the inputs' sizes."""

    def plan(self, planner: Planner) -> None:
        raise NotImplementedError

    def plan_apart(self, planner: Planner, nodes: list[Node]) -> None:
        """For fused nodes whose shapes turn out not to suit the fused kernel."""
        from . import create_workload  # that module imports this one

        for node in nodes:
            if node not in self._apart:  # kept, since the plan points into its packed weights
                self._apart[node] = create_workload(Unit.alone(node), self.machine)
            self._apart[node].plan(planner)
