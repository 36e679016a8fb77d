"""Simulates hardware that stores tensors in float16, for `nncli compare --precision float16`.

Constants are rounded, and each computed tensor is cast to float16 and back. The arithmetic inside
a layer stays float32, so no backend needs float16 kernels.
"""

import numpy as np

from ..network import FLOAT32, Graph, Node, Tensor, constant, layers
from ..network.file_tensors import varying_tensors

_FLOAT16 = np.dtype(np.float16)
_LARGEST = float(np.finfo(_FLOAT16).max)


def round_to_half(graph: Graph) -> None:
    """Round the graph's float32 tensors in place, but leave shape arithmetic exact."""
    data = varying_tensors(graph, through_shapes=False)
    rounded: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []

    def cast(tensor: Tensor, dtype: np.dtype[np.generic], producer: Node | None) -> Tensor:
        result = Tensor(tensor.info._replace(dtype=dtype))
        sources = producer.sources if producer else ()
        result.producer = Node(layers.Cast(dtype), [tensor], [result], sources)
        nodes.append(result.producer)
        return result

    def stored(tensor: Tensor) -> Tensor:
        if tensor.dtype != FLOAT32 or tensor.info.sequence or tensor in rounded:
            return rounded.get(tensor, tensor)
        if tensor.value is not None:
            # Converters saturate constants, such as a mask's lowest float, but keep infinities.
            value = tensor.array
            limited = np.where(np.isinf(value), value, np.clip(value, -_LARGEST, _LARGEST))
            rounded[tensor] = constant(limited.astype(_FLOAT16), FLOAT32, name=tensor.name)
        elif tensor in data:
            rounded[tensor] = cast(
                cast(tensor, _FLOAT16, tensor.producer), FLOAT32, tensor.producer
            )
        return rounded.get(tensor, tensor)

    for node in graph.nodes:
        for subgraph in node.subgraphs:
            round_to_half(subgraph)
        if not data.isdisjoint(node.operands):
            node.inputs = [
                stored(tensor) if tensor and index not in node.layer.sizing_inputs else tensor
                for index, tensor in enumerate(node.inputs)
            ]
        nodes.append(node)
    graph.outputs = list(map(stored, graph.outputs))
    graph.nodes = nodes
