"""Shows a run's intermediate tensors to a callback.

The transform `AddWatches` puts a Watch layer after each wanted tensor, before optimizing. So the
optimizer keeps that tensor in the file's layout, and is free to fuse everything else. A small
backend runs the Watch layers, so the real backends need no hook for tracing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np

from ..backends import Backend, Call, Executable, Segment
from ..execution.loaded_network import LoadedNetwork
from ..execution.state import Stream
from ..loading.preparation import Parse, Transform
from ..memory.store import WeightStore
from ..network import Builder, Graph, InputError, Layer, Model, Node, Tensor, TensorInfo, Value
from ..network.file_tensors import FileTensor, file_tensors
from ..network.layer import with_parameters
from ..options import Options

# A callback owns the value that it gets.
Callback: TypeAlias = Callable[[FileTensor, Any], Any]


@with_parameters
class Watch(Layer):
    """A watch hands its input to the run's callback. If it `replaces`, it gives the result."""

    pure = False
    has_effect = True

    tensor: FileTensor
    replaces: bool

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [tensor.info for tensor in inputs if tensor and self.replaces]


@dataclass(slots=True, kw_only=True)
class _WatchedCall(Call):
    callback: Callback


@dataclass
class _Watcher:
    segment: Segment
    weight_bytes: int = 0

    def run(self, inputs: Sequence[Value], call: Call) -> list[Value]:
        assert isinstance(call, _WatchedCall)
        values = dict(zip(self.segment.inputs, inputs, strict=True))
        for node in self.segment.nodes:
            assert isinstance(node.layer, Watch)
            (tensor,) = node.operands
            value = values[tensor] if tensor.value is None else tensor.array
            result = call.callback(node.layer.tensor, _copy(value))
            values.update(dict.fromkeys(node.outputs, result))
        return [values[tensor] for tensor in self.segment.outputs]


def _copy(value: Value) -> Value:
    if isinstance(value, list):
        return [np.array(item, order="C") for item in value]
    return None if value is None else np.array(value, order="C")


class _WatchBackend(Backend):
    name = "watch"

    def refusal(self, node: Node) -> str | None:
        return None if isinstance(node.layer, Watch) else "it only shows tensors"

    def compile(self, segment: Segment) -> Executable:
        return _Watcher(segment)


class Tracer:
    """A tracer is a model that is loaded so that it shows the tensors that `patterns` match.

    A pattern is a name, or has the shell's wildcards. With `stop_at`, that tensor is the only
    output. With `replacing`, the run goes on with the arrays that the callback returns.
    """

    def __init__(
        self,
        parse: Parse,
        options: Options,
        patterns: Collection[str] = ("*",),
        stop_at: str | None = None,
        *,
        replacing: bool = False,
        store: WeightStore | None = None,
    ) -> None:
        # Layers that are kept from fusing may have no workload on the chosen backends.
        options = replace(options, backends=tuple(dict.fromkeys([*options.backends, "reference"])))
        transforms: list[Transform] = [AddWatches(patterns, replacing)]
        if stop_at is not None:
            transforms.append(StopAt(stop_at))
        self._network = LoadedNetwork(
            parse, options, _WatchBackend(options), store=store, transforms=transforms
        )
        self.model = self._network.model

    def run(
        self, feeds: Mapping[str, Any], callback: Callback, stream: Stream | None = None
    ) -> dict[str, Value]:
        """Run the model and return its outputs. Without a stream, its state starts afresh."""
        call = _WatchedCall({}, callback=callback)
        return self._network.run(feeds, None, stream or Stream(), call)


@dataclass(frozen=True)
class AddWatches:
    """This transform puts a Watch after each of the file's tensors that a pattern matches."""

    patterns: Collection[str]
    replacing: bool = False

    def __call__(self, model: Model, net: Builder) -> Model:
        tensors = file_tensors(model)
        by_name = {described.name: tensor for tensor, described in tensors.items()}
        wanted = {by_name[name] for pattern in self.patterns for name in _matches(pattern, by_name)}
        _add_watches(model.graph, {tensor: tensors[tensor] for tensor in wanted}, self.replacing)
        return model


@dataclass(frozen=True)
class StopAt:
    """This transform makes one of the file's tensors the only output, and drops the later nodes."""

    name: str

    def __call__(self, model: Model, net: Builder) -> Model:
        by_name = {described.name: tensor for tensor, described in file_tensors(model).items()}
        if self.name not in by_name:
            raise InputError(no_such_tensor(self.name, by_name))
        graph, tensor = model.graph, by_name[self.name]
        if tensor.producer is None or tensor.producer not in graph.nodes:
            raise InputError(
                f"a run cannot stop at '{self.name}', which is inside a branch or loop"
            )
        end = graph.nodes.index(tensor.producer) + 1
        # The watches on the last node's outputs stay.
        watches = takewhile(lambda node: isinstance(node.layer, Watch), graph.nodes[end:])
        graph.nodes = [*graph.nodes[:end], *watches]
        graph.outputs, model.output_names = [tensor], [self.name]
        return model


def _matches(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that match. An exact match comes first, since names may hold brackets."""
    if pattern in names:
        return [pattern]
    found = [name for name in names if fnmatchcase(name, pattern)]
    if not found and pattern != "*":
        raise InputError(no_such_tensor(pattern, names))
    return found


def no_such_tensor(pattern: str, names: Collection[str]) -> str:
    holding = [name for name in names if pattern.strip("*").lower() in name.lower()]
    close = holding or get_close_matches(pattern, names, cutoff=0.3) or list(names)
    examples = ", ".join(f"'{name}'" for name in close[:3])
    hint = f"; it has {len(names)}, such as {examples}" if names else ""
    return f"the model computes no tensor '{pattern}'{hint}"


def _add_watches(graph: Graph, wanted: dict[Tensor, FileTensor], replacing: bool) -> None:
    nodes = []
    successors: dict[Tensor | None, Tensor] = {}
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            _add_watches(subgraph, wanted, replacing)
        node.inputs = [successors.get(tensor, tensor) for tensor in node.inputs]
        nodes.append(node)
        for tensor in filter(wanted.__contains__, node.outputs):
            watch = Node(Watch(wanted[tensor], replacing), [tensor], [])
            if replacing:
                successors[tensor] = Tensor(tensor.info, tensor.name)
                successors[tensor].producer = watch
                watch.outputs.append(successors[tensor])
            nodes.append(watch)
    graph.nodes = nodes
    graph.outputs = [successors.get(tensor, tensor) for tensor in graph.outputs]
