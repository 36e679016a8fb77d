"""Converts a subgraph's operators into layers, in the order of the file.

The file declares every tensor's dtype and quantization, and each result is made to conform to that.
Shapes come from the layers' own inference, so that inputs of other sizes work. An operator that
does not convert gets a stand-in, so that one load reports them all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...runtime.network import (
    FLOAT32,
    STRING,
    Builder,
    Node,
    Source,
    Tensor,
    TensorInfo,
    Unknown,
    constant,
    layers,
)
from ...runtime.network.errors import LayerError, require
from ...runtime.network.shapes import unknown_sizes
from ..accelerators import compiled_reason
from ..deferral import Inputs, defer
from ..flatbuffer import DamageError
from ..unsupported import UnsupportedFormError
from ..widening import Widener
from .calls import CALLS
from .operation import Operation
from .operators import find_converter
from .operators.registry import OperatorConverter
from .options import custom_options
from .schema import File, OperatorEntry
from .tensors import TensorParser

_HYBRID = {"CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "SVDF"} | {
    way + cell
    for way in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_")
    for cell in ("LSTM", "RNN")
}


class SubgraphParser:
    """A subgraph parser adds the layers of one of the file's subgraphs to a builder."""

    def __init__(
        self,
        file: File,
        index: int,
        user_operators: Mapping[str, Callable[..., Any]],
        tables: dict[str, tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        self.tables = {} if tables is None else tables
        self._file, self._index = file, index
        self._user_operators, self._widener = user_operators, Widener()
        self.subgraph = file.subgraph(index)
        self.tensors = TensorParser(file, self.subgraph)

    def nested(self, index: int) -> SubgraphParser:
        return SubgraphParser(self._file, index, self._user_operators, self.tables)

    def variable_name(self, index: int) -> str:
        return self._file.variable_name(self._index, index)

    def build(self, net: Builder, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Add the subgraph's layers to `net`, and return its outputs."""
        with self._file.growth.body(len(self.subgraph.operators)):
            return self._build(net, arguments)

    def _build(self, net: Builder, arguments: Sequence[Tensor]) -> list[Tensor]:
        subgraph, outer_sources = self.subgraph, net.sources
        require(
            len(arguments) == len(subgraph.inputs),
            f"its subgraph takes {len(subgraph.inputs)} inputs, not {len(arguments)}",
        )
        values = dict(zip(subgraph.inputs, arguments, strict=True))
        for position, entry in enumerate(subgraph.operators):
            names = [subgraph.tensor(index).name for index in entry.outputs]
            name = names[0] if names else ""
            net.sources = (Source(name or f"{entry.name}_{self._index}_{position}", entry.name),)
            inputs = self._inputs(net, values, entry)
            results = self._apply(Operation(net, self, entry), inputs)
            for index, name, result in zip(entry.outputs, names, results, strict=True):
                result.name = result.name if result in inputs else name
                values[index] = result
        outputs = [self._read(net, values, index) for index in subgraph.outputs]
        net.sources = outer_sources
        return outputs

    def _inputs(
        self, net: Builder, values: dict[int, Tensor], entry: OperatorEntry
    ) -> list[Tensor | None]:
        """Return an operator's inputs, with None for each that is omitted.

        A custom operator may list scratch tensors, which nothing writes. Those count as omitted.
        """
        is_foreign = entry.custom and not find_converter(entry.name, custom=True)
        read = self._find if is_foreign else self._read
        return [None if index == -1 else read(net, values, index) for index in entry.inputs]

    def _read(self, net: Builder, values: dict[int, Tensor], index: int) -> Tensor:
        if found := self._find(net, values, index):
            return found
        name = self.subgraph.tensor(index).name
        raise DamageError(f"the tensor '{name}' is read, but nothing gives it a value")

    def _find(self, net: Builder, values: dict[int, Tensor], index: int) -> Tensor | None:
        if index in values:
            return values[index]
        if self.subgraph.tensor(index).is_variable:
            blank = self.tensors.blank(index)
            return net.add(layers.ReadVariable(self.variable_name(index), blank.info), blank)
        stored = self.tensors.stored(index)
        return stored and values.setdefault(index, stored)

    def _apply(self, op: Operation, inputs: list[Tensor | None]) -> list[Tensor]:
        """Convert an operator, or add a deferred, custom or unsupported layer in its place."""
        entry, net = op.entry, op.net
        converter = find_converter(entry.name, bool(entry.custom))
        supplied = self._user_operators.get(entry.name)
        reason = None
        node_count = len(net.nodes)
        try:
            if converter and not (supplied and entry.custom):
                self._check_output_types(entry)
                inputs = self._with_signed_weights(op, inputs)
                return _convert(op, converter, inputs, self._widener)
        except Unknown:
            del net.nodes[node_count:]
            if converter and not self._has_state(entry):
                return _deferred(op, converter, inputs)
            reason = "it has state, and a rank or weights that are only known in a run"
        except UnsupportedFormError as refusal:
            reason = str(refusal)
        except LayerError as error:
            placeholder = Node(layers.Foreign(entry.name, ()), inputs, [], net.sources)
            raise placeholder.error(error) from error
        del net.nodes[node_count:]
        outputs = tuple(op.outputs)
        if supplied is None:
            reason = reason or _why_unknown(entry)
            return net.add_many(layers.Unsupported(entry.name, outputs, reason), *inputs)
        function = partial(supplied, **custom_options(entry))
        return net.add_many(layers.Custom(entry.name, outputs, function), *inputs)

    def _check_output_types(self, entry: OperatorEntry) -> None:
        if entry.name != "DENSIFY" and any(map(self.tensors.is_packed, entry.outputs)):
            raise UnsupportedFormError(
                "nncli reads 2- and 4-bit weights, but computes no such tensors"
            )

    def _with_signed_weights(self, op: Operation, inputs: Inputs) -> list[Tensor | None]:
        """Read a hybrid operator's UINT8 weights as the symmetric int8 that they are."""
        hybrid = op.entry.name in _HYBRID and op.outputs and op.outputs[0].dtype == FLOAT32
        return [
            _as_signed(x, op.entry.name)
            if hybrid and x and not self.tensors.is_packed(index)
            else x
            for x, index in zip(inputs, op.entry.inputs, strict=True)
        ]

    def _has_state(self, entry: OperatorEntry) -> bool:
        return any(self.subgraph.tensor(index).is_variable for index in entry.inputs if index != -1)


def _why_unknown(entry: OperatorEntry) -> str:
    if not entry.custom:
        return "nncli lacks this builtin"
    if entry.name.startswith("Flex"):
        return "it is a TensorFlow operator that nncli lacks, which a plugin can supply"
    return compiled_reason(entry.name) or "it is a custom operator, which a plugin can supply"


def _as_signed(x: Tensor, operator: str) -> Tensor:
    if x.dtype != np.uint8 or x.value is None or x.quantization is None:
        return x
    # LiteRT's convolution ignores a zero point. Its other operators run no such weights.
    if x.quantization.zero_point.any() and operator != "CONV_2D":
        return x
    symmetric = replace(x.quantization, zero_point=np.zeros_like(x.quantization.zero_point))
    return constant(x.array.view(np.int8), None, symmetric, x.name)


def _deferred(op: Operation, converter: OperatorConverter, inputs: Inputs) -> list[Tensor]:
    def convert(net: Builder, constants: Inputs) -> list[Tensor]:
        try:
            again = Operation(net, op.graph, op.entry)
            return _convert(again, converter, constants, Widener())
        except DamageError as error:
            raise LayerError(f"the file is damaged: {error}") from None

    outputs = [
        info._replace(shape=unknown_sizes(len(info.shape)) if info.shape else None)
        for info in op.outputs
    ]
    return defer(op.net, op.entry.name, convert, inputs, outputs)


def _convert(
    op: Operation, converter: OperatorConverter, inputs: Inputs, widener: Widener
) -> list[Tensor]:
    if op.entry.name in CALLS:  # Its subgraphs hold operators, each of which rounds for itself.
        return _conform_all(op, converter(op, list(inputs)))
    results = widener.convert(op.net, lambda given: converter(op, list(given)), inputs)
    return _conform_all(op, list(filter(None, results)))


def _conform_all(op: Operation, results: list[Tensor]) -> list[Tensor]:
    require(
        len(results) == len(op.outputs),
        f"it has {len(results)} outputs, but the file lists {len(op.outputs)}",
    )
    return [
        result if op.graph.tensors.is_variant(index) else _conform(op.net, result, declared)
        for result, declared, index in zip(results, op.outputs, op.entry.outputs, strict=True)
    ]


def _conform(net: Builder, tensor: Tensor, declared: TensorInfo) -> Tensor:
    """Return a result in the dtype that the file declares, but with its inferred sizes."""
    require(not tensor.info.sequence, f"it gives a list, but the file declares {declared}")
    if tensor.dtype == declared.dtype:
        # TFLite copies the stored integers as they are.
        if tensor.quantization != declared.quantization:
            tensor = net.add(layers.Reinterpret(), tensor, encoding=declared.encoding)
    elif declared.encoding and tensor.real_dtype.kind == "f":
        tensor = net.add(layers.Quantize(), tensor, encoding=declared.encoding)
    else:
        require(
            STRING not in (tensor.dtype, declared.dtype),
            f"it gives {tensor.info}, but the file declares {declared}",
        )
        if tensor.quantization:
            tensor = net.add(layers.Dequantize(), tensor)
        if tensor.dtype != declared.dtype:
            tensor = net.add(layers.Cast(declared.dtype), tensor)
    if tensor.info.shape is None and declared.shape:
        tensor.info = tensor.info._replace(shape=unknown_sizes(len(declared.shape)))
    return tensor
