"""Describes a model's file as the quantizer sees it: operators, and the layers that have weights.

It keeps the file's own operators and tensor names, and not nncli's graph, because the result must
be a file of the same format in which everything else survives.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import NamedTuple

import numpy as np

from ..runtime.network import UNBOUNDED, Array, Bounds, Model, TensorInfo
from ..runtime.network.file_tensors import file_tensors
from ..runtime.network.layers import Window


class Mode(Enum):
    """A mode is how a layer stores its weights and computes. The values are a recipe's words."""

    STATIC_8 = "static8"
    DYNAMIC_8 = "dynamic8"
    ROWS_8 = "dynamic8-rows"
    STATIC_16 = "static16"
    BLOCKS_4 = "blocks4"
    BLOCKS_8 = "blocks8"
    WEIGHTS_8 = "weights8"
    FLOAT = "float"

    @property
    def activation_bits(self) -> int:
        """Return the width of the layer's input and output, or 0 if they are floats."""
        return {Mode.STATIC_8: 8, Mode.STATIC_16: 16}.get(self, 0)

    @property
    def is_dynamic(self) -> bool:
        return self in (Mode.DYNAMIC_8, Mode.ROWS_8)

    @property
    def rounds_input(self) -> bool:
        return self.is_dynamic or bool(self.activation_bits)

    @property
    def has_blocks(self) -> bool:
        return self in (Mode.BLOCKS_4, Mode.BLOCKS_8)


class WeightUse(Enum):
    CONVOLUTION = auto()
    MATMUL = auto()
    LOOKUP = auto()
    # The quantizer does not model the arithmetic, as for an LSTM or for a layer in a subgraph.
    OTHER = auto()


@dataclass(eq=False)
class WeightedLayer:
    """A weighted layer is an operator's constant weights, with the scale and bias that follow."""

    name: str
    use: WeightUse
    # This is a view of the file's weights as [output channels, *taps, input channels of a group].
    filters: Array
    modes: list[Mode]
    input: str | None = None
    output: str | None = None
    # A batch normalization multiplies each output channel by this.
    factors: Array | None = None
    # It is None if adding a bias would take another operator.
    bias: Array | None = None
    groups: int = 1
    window: Window | None = None
    channel_axis: int = -1
    # In the modes that have blocks, this many weights of a row share a scale.
    block: int = 0
    # These layers have the same weights, so they take this one's mode and stored integers.
    twins: list["WeightedLayer"] = field(default_factory=list)
    # If the layer has no mode that computes in integers, this says why.
    limitation: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.filters), prod(self.filters.shape[1:])

    @property
    def input_channels(self) -> int:
        return int(self.filters.shape[-1]) * self.groups

    @property
    def is_product(self) -> bool:
        """Return whether it is a convolution or a matmul, of an input that can be observed."""
        return self.use in (WeightUse.CONVOLUTION, WeightUse.MATMUL) and self.input is not None

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.input_channels == len(self.filters)

    @property
    def can_be_static(self) -> bool:
        return any(mode.activation_bits for mode in self.modes)

    def matrix(self, gains: Array | None = None) -> Array:
        """Return new float32 weights of [output channels, K], for an input multiplied by gains."""
        matrix = np.array(self.filters, np.float32, order="C").reshape(self.shape)
        if self.factors is not None:
            matrix *= self.factors[:, None]
        if gains is not None:
            self.by_group(matrix)[...] /= self.along_k(gains)[:, None]
        return matrix

    def by_group(self, matrix: Array) -> Array:
        return matrix.reshape(self.groups, -1, matrix.shape[-1])

    def along_k(self, by_channel: Array) -> Array:
        """Repeat a value of each input channel for each tap, which gives [groups, K]."""
        return np.tile(by_channel.reshape(self.groups, -1), prod(self.filters.shape[1:-1]))

    def keep_weights_only(self, limitation: str) -> None:
        """Withdraw the modes that round the layer's input."""
        if any(mode.rounds_input for mode in self.modes):
            self.modes = [mode for mode in self.modes if not mode.rounds_input]
            self.limitation = limitation


class Channels(Enum):
    """This says whether a positive gain on each channel passes through an operator unchanged."""

    MIXED = auto()
    KEPT = auto()
    # It does if the shapes show that the channels stay on their axis.
    RESHAPED = auto()


class IntegerForm(NamedTuple):
    """An integer form says how an operator runs on quantized tensors."""

    channels: Channels = Channels.MIXED
    # Its inputs and outputs must all have one scale and zero point.
    shares_range: bool = False
    # It computes new values, and so adds a rounding.
    rounds: bool = True
    # The format prescribes this range for its output.
    fixed_range: Bounds | None = None
    has_int16: bool = False
    # It is slower or coarser than the float form, and so serves only where floats are forbidden.
    is_last_resort: bool = False


@dataclass(eq=False)
class FileOperator:
    """A file operator is one of the main graph's, together with those that are folded into it."""

    name: str
    kind: str
    # These are indices into the file's operators, the main one first.
    positions: list[int]
    # `reads` has every input that is no constant. `data` has those that an integer form quantizes.
    reads: list[str]
    data: list[str]
    outputs: list[str]
    form: IntegerForm | None = None
    layer: WeightedLayer | None = None
    clamp: Bounds = UNBOUNDED


class ObservedTensor(NamedTuple):
    # A trace or a feed has the tensor under this name.
    name: str
    info: TensorInfo


class EditableGraph:
    """An editable graph is what a format's reader finds in a file."""

    # Without VNNI, the format's runtime adds each pair of 8-bit products in 16 bits.
    may_saturate = False
    has_negative_block_scales = False
    block_scale_bytes = 2

    def __init__(
        self, parsed: Model, operators: list[FileOperator], layers: list[WeightedLayer]
    ) -> None:
        self.operators, self.outputs = operators, parsed.output_names
        self.tensors = observed_tensors(parsed)
        for operator in operators:
            self._add_alias(operator)
        for operator in operators:
            if not self.tensors.keys() >= {*operator.data, *operator.outputs}:
                operator.form = None
        counts = Counter[str]()
        for layer in layers:
            counts[layer.name] += 1
            layer.name += f"#{counts[layer.name]}" * (counts[layer.name] > 1)
            if layer.output not in self.tensors:
                layer.input = layer.output = None
            if layer.input not in self.tensors:
                layer.input = None
                layer.keep_weights_only("nncli cannot watch its input")
        self.layers = _without_twins([one for one in layers if np.isfinite(one.filters).all()])
        kept = {one for layer in self.layers for one in (layer, *layer.twins)}
        for operator in operators:
            if operator.layer and operator.layer not in kept:
                operator.layer = operator.form = None

    def _add_alias(self, operator: FileOperator) -> None:
        """Find the output of an operator such as Identity, for which a parse makes no tensor."""
        source = self.tensors.get(operator.reads[0]) if operator.reads else None
        if source and operator.outputs and operator.kind.lower() not in ("shape", "size", "rank"):
            self.tensors.setdefault(operator.outputs[0], source)

    def integer_operators(
        self, modes: Mapping[WeightedLayer, Mode], everywhere: bool
    ) -> dict[FileOperator, int]:
        """Return the operators that run on quantized tensors, each with their width in bits.

        One without weights follows the latest of the operators that it reads, as long as that leads
        to another static layer. With `everywhere`, it needs no such neighbours.
        """
        widths = (mode.activation_bits for mode in modes.values())
        first = next(filter(None, widths), 8) * everywhere
        bits: dict[FileOperator, int] = {}
        sources: dict[str, tuple[int, int]] = {}
        for position, operator in enumerate(self.operators):
            form, width = operator.form, 0
            if operator.layer:
                width = modes.get(operator.layer, Mode.FLOAT).activation_bits
            elif form and operator.data and (everywhere or not form.is_last_resort):
                width = max(sources.get(name, (-1, 0)) for name in operator.data)[1] or first
                width = width if form.has_int16 else min(width, 8)
            sources |= dict.fromkeys(operator.outputs, (position, width))
            if width:
                bits[operator] = width
        wanted: set[str] = set()
        for operator in reversed(list(bits)):
            if everywhere or operator.layer or wanted.intersection(operator.outputs):
                wanted.update(operator.data)
            else:
                del bits[operator]
        return bits


def observed_tensors(parsed: Model) -> dict[str, ObservedTensor]:
    """Return the tensors whose values a run can show, by each of their names in the file."""
    found = {
        name: ObservedTensor(name, tensor.info)
        for name, tensor in zip(parsed.input_names, parsed.graph.inputs, strict=True)
    }
    inner = {tensor for node in parsed.graph.nodes for tensor in node.outputs}
    computed = {tensor: one for tensor, one in file_tensors(parsed).items() if tensor in inner}
    found |= {one.name: ObservedTensor(one.name, one.info) for one in computed.values()}
    for tensor, one in computed.items():
        found.setdefault(tensor.name, found[one.name])
    return found


def _without_twins(layers: list[WeightedLayer]) -> list[WeightedLayer]:
    """Keep one layer for each matrix, so that shared weights are stored once.

    They are found by value, since an exporter may copy or transpose a tied embedding table.
    """
    alike: dict[object, list[WeightedLayer]] = defaultdict(list)
    for layer in sorted(layers, key=lambda layer: not layer.is_product):
        others = alike[layer.filters.shape, layer.filters[0].tobytes()]
        same = (x for x in others if x.factors is None and np.array_equal(x.filters, layer.filters))
        if layer.factors is None and (first := next(same, None)):
            first.twins.append(layer)
            first.modes = [x for x in first.modes if x in layer.modes and not x.activation_bits]
            if not any(mode.rounds_input for mode in first.modes):
                first.limitation = f"it shares its weights with '{layer.name}'"
        else:
            others.append(layer)
    firsts = {layer for others in alike.values() for layer in others}
    return [layer for layer in layers if layer in firsts]


def joined(sets: Iterable[Iterable[str]]) -> list[list[str]]:
    """Merge the sets that overlap, and return each result in a repeatable order."""
    homes: dict[str, list[str]] = {}
    for names in sets:
        merged: list[str] = []
        for name in names:
            if (home := homes.setdefault(name, [name])) is not merged:
                merged, smaller = sorted((merged, home), key=len, reverse=True)
                merged += smaller
                homes |= dict.fromkeys(smaller, merged)
    return list({id(home): home for home in homes.values()}.values())
