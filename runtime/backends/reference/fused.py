"""This workload runs a fused layer's body node by node, which defines what the layer means."""

from collections.abc import Callable

from ...network import Node, Tensor, Value
from ...network.layers import fused
from ...options import Options
from .registry import create_workload, specialization


@specialization(*fused.Fused.__subclasses__())
def body(node: Node, options: Options) -> Callable[..., Value]:
    steps = [(inner, create_workload(inner, options)) for inner in fused.plain_nodes([node])]

    def run(*arrays: Value) -> Value:
        values: dict[Tensor | None, Value] = dict(zip(node.inputs, arrays, strict=True))
        for inner, workload in steps:
            (values[inner.output],) = workload(list(map(values.get, inner.inputs)))
        return values[node.output]

    return run
