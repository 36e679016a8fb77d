"""The computed tensors of a parsed model, as its file names them."""

from typing import NamedTuple

from . import layers
from .graph import Graph, Node, Source, Tensor
from .model import Model
from .types import TensorInfo


class FileTensor(NamedTuple):
    """`info` has the quantization even where ONNX keeps that on the operator."""

    name: str
    info: TensorInfo
    source: Source


def file_tensors(model: Model) -> dict[Tensor, FileTensor]:
    """In running order, for a model that is not optimized. Weights are not among them."""
    found: dict[Tensor, FileTensor] = {}
    names = dict(zip(model.graph.outputs[::-1], model.output_names[::-1], strict=True))
    nodes = list(model.graph.walk())
    # A file may leave its tensors unnamed. Those inside one operator's layers stay so.
    shared = {
        tensor
        for node in nodes
        for tensor in node.operands
        if tensor.producer and tensor.producer.sources != node.sources
    }
    varying = varying_tensors(model.graph)
    counts: dict[str, int] = dict.fromkeys(model.input_names, 1)
    for node in nodes:
        for tensor in node.outputs:
            name = names.get(tensor) or tensor.name or (node.name if tensor in shared else "")
            if name and tensor in varying:
                counts[name] = counts.get(name, 0) + 1
                unique = name if counts[name] == 1 else f"{name}#{counts[name]}"
                source = node.sources[0] if node.sources else Source(name, node.kind)
                found[tensor] = FileTensor(unique, _described(tensor, node), source)
    return found


def _described(tensor: Tensor, node: Node) -> TensorInfo:
    if isinstance(node.layer, layers.Reinterpret) and not tensor.quantization:
        return tensor.info._replace(quantization=node.operands[0].quantization)
    return tensor.info


def varying_tensors(graph: Graph, *, through_shapes: bool = True) -> set[Tensor]:
    """Those that depend on inputs, state or chance, in subgraphs too."""
    varying = set(graph.inputs)
    for node in graph.walk():
        for subgraph in node.subgraphs:
            varying.update(subgraph.inputs)
        if isinstance(node.layer, layers.ShapeOf) and not through_shapes:
            continue
        if not node.layer.pure or not varying.isdisjoint(node.operands):
            varying.update(node.outputs)
    return varying
