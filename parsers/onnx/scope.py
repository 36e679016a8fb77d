"""Converts the nodes of a graph or a function, and resolves the names of their tensors.

Scopes nest lexically: a subgraph sees the names around it, and a function sees only its arguments.
Functions are inlined. A node that does not convert gets a stand-in, so that the walk goes on and
one load reports every unsupported operator.

Repeated fields are read as slices, `node.input[:]`, which is about twice as quick as iterating.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx

from ...runtime.network import Builder, Node, Source, Tensor, Unknown, constant, layers
from ...runtime.network.errors import LayerError, LimitError, ModelError, require
from ...runtime.network.limits import spend
from ...runtime.network.types import FLOAT32, TensorInfo
from ..accelerators import compiled_reason
from ..deferral import Inputs, defer
from ..expansion import Growth
from ..files import ModelFiles
from ..unsupported import UnsupportedFormError
from ..widening import Widener
from .calls import Functions
from .registry import covered, find_converter
from .schemas import (
    check_attributes,
    domain_of,
    find_schema,
    inferred_outputs,
    qualified,
    standard_function,
)
from .tensors import check_names, to_array, to_dense, to_info

_LONGEST_PREFIX = 1024


@dataclass
class ModelContext:
    """A model context holds what all of a model's scopes share."""

    files: ModelFiles
    user_operators: Mapping[str, Callable[..., Any]]
    functions: Functions
    # This is set at the first unsupported node. From there on, types may be guesses.
    incomplete: bool = False
    growth: Growth = field(default_factory=Growth)
    widener: Widener = field(default_factory=Widener)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in proto.opset_import}
    check_names(*opsets)
    for version in opsets.values():
        if not 0 <= version < 2**31:
            raise ModelError(f"the model is damaged: there is no opset {version}")
    return opsets


@dataclass
class Scope:
    """A scope has the tensors and opsets that the nodes of one graph or function can see."""

    context: ModelContext
    opsets: Mapping[str, int]
    tensors: ChainMap[str, Tensor | None] = field(default_factory=ChainMap)
    declared: ChainMap[str, onnx.TypeProto] = field(default_factory=ChainMap)
    # Inside a function, these are the caller's attributes, and what goes before each name.
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    # Inside the function that defines a standard operator, all layers stand for that one node.
    hidden: bool = False

    def declare(self, graph: onnx.GraphProto) -> None:
        """Take in a graph's constants, and its declared types."""
        files = self.context.files
        values = {tensor.name: to_array(tensor, files) for tensor in graph.initializer}
        values |= {s.values.name: to_dense(s, files) for s in graph.sparse_initializer}
        check_names(*values)
        self.tensors.update((name, constant(value, name=name)) for name, value in values.items())
        self.declared.update((v.name, v.type) for v in (*graph.value_info, *graph.output))

    def run(
        self, net: Builder, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> list[Tensor]:
        """Convert the nodes, and return the tensors that `outputs` names."""
        caller = net.sources
        with self.context.growth.body(len(nodes)):
            for node in _in_order(nodes, self.tensors):
                attributes = [attribute.name for attribute in node.attribute[:]]
                check_names(node.name, node.op_type, node.domain, *node.output[:], *attributes)
                if not self.hidden:
                    name = node.name or next(filter(None, node.output), node.op_type)
                    net.sources = (Source(self.prefix + name, node.op_type),)
                self._add(net, self._with_arguments(node) if attributes else node)
        net.sources = caller
        return list(map(self._output, outputs))

    def _output(self, name: str) -> Tensor:
        tensor = self.tensors.get(name)
        if tensor is None:
            raise ModelError(f"nothing in the model computes the output '{name}'")
        return tensor

    def _add(self, net: Builder, node: onnx.NodeProto) -> None:
        inputs = [self.tensors[name] if name else None for name in node.input[:]]
        names = node.output[:]
        while names and not names[-1]:
            names.pop()
        mark, sources = len(net.nodes), net.sources
        try:
            results = self._convert(net, node, inputs, len(names))
            for index, name in enumerate(names):
                made = index < len(results) and results[index] is not None
                covered(made or not name, f"its output {index}")
        except LimitError:
            raise
        except (Unknown, UnsupportedFormError, ModelError, LayerError) as error:
            del net.nodes[mark:]
            net.sources = sources
            results = self._recover(net, node, inputs, len(names), error)
        for name, tensor in zip(names, results, strict=False):
            if name and tensor is not None:
                self.tensors[name] = tensor
                if not tensor.name and not self.hidden:
                    tensor.name = self.prefix + name

    def _convert(self, net: Builder, node: onnx.NodeProto, inputs: Inputs, count: int) -> Inputs:
        """Convert a node by a user's operator, a function of the model, or a converter."""
        name, opset = qualified(node.domain, node.op_type), self._opset(node)
        context = self.context
        function = context.functions.get((node.domain, node.op_type, node.overload))
        converter = find_converter(name, opset)
        supplied = context.user_operators.get(name)
        if supplied is None and converter is None and find_schema(node, opset) is None:
            supplied = context.user_operators.get(node.op_type)
        if supplied is not None:
            infos = self._expected_outputs(node, inputs, count)
            call = partial(supplied, **self._attributes(node))
            return net.add_many(layers.Custom(node.op_type, infos, call), *inputs)
        if function is not None:
            _count_copy(function)
            return self._inline(net, function, node, inputs, self.hidden)
        check_attributes(node, opset, all_known=converter is None)
        convert = partial(self._convert_known, net, node, count)
        if any(attribute.HasField("g") for attribute in node.attribute[:]):
            return convert(inputs)
        return context.widener.convert(net, convert, inputs)

    def _convert_known(
        self, net: Builder, node: onnx.NodeProto, count: int, inputs: Inputs
    ) -> Inputs:
        name, opset = qualified(node.domain, node.op_type), self._opset(node)
        if converter := find_converter(name, opset):
            return converter(net, inputs, self._attributes(node), count)
        function = standard_function(node, inputs, opset)
        if function is None:
            unknown = f"nncli does not know the operator {name} of opset {opset}"
            raise UnsupportedFormError(compiled_reason(node.op_type) or unknown)
        return self._inline(net, function, node, inputs, hidden=True)

    def _recover(
        self, net: Builder, node: onnx.NodeProto, inputs: Inputs, count: int, error: Exception
    ) -> Inputs:
        """Stand in for a node that did not convert, or say what is wrong with it."""
        if isinstance(error, Unknown) and any(a.HasField("g") for a in node.attribute):
            error = UnsupportedFormError("nncli does not cover it on tensors of unknown rank")
        if isinstance(error, UnsupportedFormError):
            self.context.incomplete = True
            infos = self._expected_outputs(node, inputs, count)
            return net.add_many(layers.Unsupported(node.op_type, infos, str(error)), *inputs)
        if isinstance(error, Unknown) or self.context.incomplete:
            # A copy lets the whole file's message be freed.
            copy = onnx.NodeProto.FromString(node.SerializeToString())
            scope = Scope(
                replace(self.context, functions={}, widener=Widener()), self.opsets, hidden=True
            )
            infos = self._expected_outputs(node, inputs, count)
            return defer(
                net, node.op_type, partial(_convert_late, scope, copy, count), inputs, infos
            )
        if isinstance(error, ModelError):
            raise error
        stand_in = Node(layers.Foreign(node.op_type, ()), list(inputs), [], net.sources)
        raise stand_in.error(error) from error

    def _inline(
        self,
        net: Builder,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Inputs,
        hidden: bool,
    ) -> Inputs:
        require(len(inputs) <= len(function.input), "it has more inputs than its function")
        inner = Scope(
            self.context,
            {**self.opsets, **opsets_of(function)},
            arguments={a.name: a for a in (*function.attribute_proto, *node.attribute)},
            # The prefix is cut short, because every inner name repeats it.
            prefix=f"{net.sources[0].name[-_LONGEST_PREFIX:]}/",
            hidden=hidden,
        )
        inner.tensors.update(dict.fromkeys(function.input))
        inner.tensors.update(zip(function.input, inputs, strict=False))
        wanted = [name for name, used in zip(function.output, node.output, strict=False) if used]
        known = {tensor for tensor in inputs if tensor}
        for tensor in inner.run(net, function.node, wanted):
            if tensor not in known:
                tensor.name = ""  # The user sees the caller's name for it.
        return [inner.tensors.get(name) for name in function.output]

    def _opset(self, node: onnx.NodeProto) -> int:
        return self.opsets.get(domain_of(node.domain), 1)

    def _with_arguments(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Return the node with each reference to its function's attributes replaced by a value."""
        if not any(attribute.ref_attr_name for attribute in node.attribute[:]):
            return node
        bound = onnx.NodeProto()
        bound.CopyFrom(node)
        del bound.attribute[:]
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            value = self.arguments.get(reference) if reference else attribute
            if value is not None:
                if not self.hidden:
                    _count_copy(value)
                bound.attribute.append(value)
                bound.attribute[-1].name = attribute.name
        return bound

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        values = {}
        for attribute in node.attribute[:]:
            require(attribute.type and not attribute.ref_attr_name, "an attribute has no value")
            values[attribute.name] = self._plain(onnx.helper.get_attribute_value(attribute))
        return values

    def _plain(self, value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="surrogateescape")
            case [int() | float(), *_]:
                return value
            case list():
                return list(map(self._plain, value))
            case onnx.TensorProto():
                return to_array(value, self.context.files)
            case onnx.SparseTensorProto():
                return to_dense(value, self.context.files)
            case onnx.GraphProto():
                return GraphAttribute(value, self)
            case onnx.TypeProto():
                return to_info(value)
        return value

    def _expected_outputs(
        self, node: onnx.NodeProto, inputs: Inputs, count: int
    ) -> tuple[TensorInfo, ...]:
        """Return the types of a node without layers: inferred, declared, or its first input's."""
        inferred = inferred_outputs(node, inputs, self.opsets)
        guess = TensorInfo(next((tensor.dtype for tensor in inputs if tensor), FLOAT32), None)
        return tuple(
            inferred.get(name) or self._declared(name) or guess for name in node.output[:count]
        )

    def _declared(self, name: str) -> TensorInfo | None:
        """Return a tensor's declared type without its shape.

        Declared shapes go stale when a model is edited or fed other sizes.
        """
        try:
            return to_info(self.declared.get(name, onnx.TypeProto()))._replace(shape=None)
        except LayerError:
            return None


def _count_copy(part: onnx.FunctionProto | onnx.AttributeProto) -> None:
    """Count a part against the limit, since each call of a function makes its constants anew."""
    spend("folded_bytes", part.ByteSize(), "writing out the model's functions")


def _convert_late(
    scope: Scope, node: onnx.NodeProto, count: int, net: Builder, inputs: Inputs
) -> Inputs:
    """Convert a deferred node during a run, with a context that no other run shares."""
    scope = replace(scope, context=replace(scope.context, growth=Growth(), widener=Widener()))
    return scope._convert(net, node, inputs, count)[:count]


@dataclass(frozen=True)
class GraphAttribute:
    """A graph attribute is a subgraph, with the scope whose names it may use."""

    graph: onnx.GraphProto
    outer: Scope

    @property
    def captures(self) -> list[Tensor]:
        """Return the computed tensors that the subgraph reads from outside."""
        tensors = map(self.outer.tensors.get, _free_names(self.graph))
        return list(dict.fromkeys(t for t in tensors if t is not None and t.value is None))

    def add_to(
        self, net: Builder, inputs: Sequence[Tensor], captured: Mapping[Tensor, Tensor]
    ) -> list[Tensor]:
        """Add the subgraph's layers to `net`. `captured` maps outer tensors to their stand-ins."""
        graph, outer = self.graph, self.outer
        scope = replace(
            outer, tensors=outer.tensors.new_child(), declared=outer.declared.new_child()
        )
        for name in _free_names(graph):
            tensor = outer.tensors.get(name)
            if tensor is not None and tensor in captured:
                scope.tensors[name] = captured[tensor]
        scope.declare(graph)
        constants = {tensor.name for tensor in graph.initializer}
        names = [declared.name for declared in graph.input]
        require(
            len(names) >= len(inputs) and constants.issuperset(names[len(inputs) :]),
            f"its subgraph takes {len(names)} inputs, but gets {len(inputs)}",
        )
        scope.tensors.update(zip(names, inputs, strict=False))
        return scope.run(net, graph.node, [output.name for output in graph.output])


def _reads(node: onnx.NodeProto) -> list[str]:
    names = [name for name in node.input[:] if name]
    for attribute in node.attribute[:]:
        if attribute.HasField("g"):
            names += _free_names(attribute.g)
    return names


def _free_names(graph: onnx.GraphProto) -> list[str]:
    """Return the names that a graph reads and does not define."""
    defined = {entry.name for entry in graph.input} | {entry.name for entry in graph.initializer}
    defined.update(sparse.values.name for sparse in graph.sparse_initializer)
    defined.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in _reads(node)]
    read += [output.name for output in graph.output]
    return [name for name in dict.fromkeys(read) if name not in defined]


def _in_order(
    nodes: Iterable[onnx.NodeProto], known: Mapping[str, object]
) -> Iterable[onnx.NodeProto]:
    """Yield each node once its inputs are `known`, since graph editors leave files unsorted."""
    waiting: dict[str, list[tuple[onnx.NodeProto, Iterator[str]]]] = {}
    for first in nodes:
        ready = [(first, iter(_reads(first)))]
        while ready:
            node, reads = ready.pop()
            missing = next((name for name in reads if name not in known), None)
            if missing is not None:
                waiting.setdefault(missing, []).append((node, reads))
                continue
            yield node
            for name in node.output if waiting else ():
                ready += waiting.pop(name, [])
    for name, ((node, _), *_) in waiting.items():
        raise ModelError(
            f"node '{node.name or node.op_type}' reads '{name}', which nothing computes before it"
        )
