"""Gives the expansion check an ONNX model's call graph, before any function is inlined."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx

from ..expansion import check_calls

Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]

# A loop's body is converted again once it is known which sizes change between iterations.
_CONVERSIONS = {"Loop": 2, "Scan": 2}


@dataclass(eq=False)
class _CalledBody:
    name: str
    nodes: Iterable[onnx.NodeProto]

    def __str__(self) -> str:
        return f"the function '{self.name}'"


def check_expansion(graph: onnx.GraphProto, functions: Functions) -> None:
    """Refuse a model whose functions and subgraphs recurse, nest too deeply or grow too large."""
    bodies: dict[Any, _CalledBody] = {
        key: _CalledBody(f.name, f.node) for key, f in functions.items()
    }

    def contents(body: _CalledBody) -> tuple[int, list[_CalledBody]]:
        count, calls = 0, []
        for node in body.nodes:
            count += 1
            if bodies and (called := bodies.get((node.domain, node.op_type, node.overload))):
                calls.append(called)
            for attribute in node.attribute[:]:
                if attribute.HasField("g"):
                    calls += [_CalledBody("", attribute.g.node)] * _CONVERSIONS.get(node.op_type, 1)
        return count, calls

    check_calls(_CalledBody("", graph.node), contents)
