"""Ties a graph's tensors to those of the model's file, so that tools can use the user's names.

Origins are recorded once, straight after parsing, since only then does every tensor of the file
exist. Copies keep them, and the optimizer hands them on to the tensors that replace these.
"""

from collections import Counter
from typing import NamedTuple

from . import layers
from .graph import Graph, Node, Origin, Source, Tensor
from .model import Model
from .types import TensorInfo


class FileTensor(NamedTuple):
    """A file tensor describes a tensor that an operator of the file computes."""

    name: str
    # It has the quantization even where ONNX keeps that on the operator.
    info: TensorInfo
    source: Source


def record_origins(model: Model) -> None:
    """Give an origin to each input, named constant and operator output of a parsed model."""
    graph = model.graph
    nodes = list(graph.walk())
    for name, tensor in zip(model.input_names, graph.inputs, strict=True):
        tensor.origin = Origin(name, None)
    # A file may leave a tensor unnamed. If another operator reads it, it gets its producer's name.
    between_operators = set[Tensor]()
    for node in nodes:
        for tensor in node.operands:
            if tensor.producer and tensor.producer.sources != node.sources:
                between_operators.add(tensor)
            elif tensor.value is not None and tensor.name:
                tensor.origin = Origin(tensor.name, None)
    output_names = dict(zip(graph.outputs[::-1], model.output_names[::-1], strict=True))
    varying, uses = varying_tensors(graph), Counter(model.input_names)
    for node in nodes:
        for tensor in node.outputs:
            name = output_names.get(tensor) or tensor.name
            if not name and tensor not in between_operators:
                continue
            name = name or node.name
            source = node.sources[0] if node.sources else Source(name, node.kind)
            if tensor in varying:
                uses[name] += 1
                name = name if uses[name] == 1 else f"{name}#{uses[name]}"
            tensor.origin = Origin(name, source)


def file_tensors(model: Model) -> dict[Tensor, FileTensor]:
    """Return the file's computed tensors in running order, without those that hold weights."""
    varying = varying_tensors(model.graph)
    return {
        tensor: FileTensor(origin.name, _with_quantization(tensor, node), origin.source)
        for node in model.graph.walk()
        for tensor in node.outputs
        if tensor in varying and (origin := tensor.origin) and origin.source
    }


def _with_quantization(tensor: Tensor, node: Node) -> TensorInfo:
    if isinstance(node.layer, layers.Reinterpret) and not tensor.quantization:
        return tensor.info._replace(quantization=node.operands[0].quantization)
    return tensor.info


def varying_tensors(graph: Graph, *, through_shapes: bool = True) -> set[Tensor]:
    """Return the tensors that depend on inputs, state or chance, in subgraphs too.

    Without `through_shapes`, depending only on another tensor's shape does not count.
    """
    varying = set(graph.inputs)
    for node in graph.walk():
        for subgraph in node.subgraphs:
            varying.update(subgraph.inputs)
        if isinstance(node.layer, layers.ShapeOf) and not through_shapes:
            continue
        if not node.layer.pure or not varying.isdisjoint(node.operands):
            varying.update(node.outputs)
    return varying
