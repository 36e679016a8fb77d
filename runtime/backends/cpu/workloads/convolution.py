"""Which algorithm computes a convolution, a transposed convolution or a fully connected layer.

This file holds the choices and nothing else. Each is a table of candidates, and the cheapest one
that applies runs; candidates.py has that rule. They are made at load, in this order:

1. The layer's `candidates`, at the end of this file, say whether its weights are packed for one
   kernel. Nearly all are. The rarer forms are composed of several steps.
2. For packed weights, `FORMATS` chooses the dtypes of the arithmetic, and `INNER_PRODUCTS` how a
   GEMM in float32 sums its terms.
3. For a packed convolution, `ALGORITHMS` chooses the method. A packed fully connected layer is
   always a `gemm`.

`nncli profile` shows the outcome as algorithm and format, such as `implicit_gemm_int8`, or for a
composed form as its name and then its kernels, such as `im2col:copy+matmul`. Convolutions around a
depthwise one keep their algorithms when they run as a chain (chain.py), which shows as `chain:`.

The costs and their thresholds were tuned by measurement. They depend on the layer, its declared
sizes and the instruction set, and never on a timing or the number of threads.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from ....memory.store import WeightStore
from ....network import Node, layers
from ....network.layers.fused import FusedProduct
from ..arguments.storage import float_refusal, product_refusal, value_refusal
from ..executor import Machine
from ..formats import (
    Bfloat16,
    Bfloat16Weights,
    DynamicInt8,
    Float16Weights,
    Float32,
    FloatFormat,
    Format,
    Int4,
    Int8,
    Int8ToInt32,
    Int16,
    WeightOnly,
    int16,
)
from ..formats.filters import has_constant_weights, is_depthwise, is_packed
from ..formats.paired import PAIRED_COST
from .base import Workload, workload
from .candidates import NEVER, Candidate, always, cheapest, forced_names
from .integer_products import can_narrow
from .products import Convolution, divide_up

# Formats. The subject is a `_Layer`, and a cost is about the bits of a weight. Of equal costs, the
# first in the table wins.


class _Layer(NamedTuple):
    node: Node
    machine: Machine

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.node.operands[1].static_shape


def _has_integer_output(node: Node) -> bool:
    """Return whether the node must be computed in exact integers, and so has no choice."""
    return bool(node.operands[0].quantization) and (Int8.takes(node) or Int8ToInt32.takes(node))


def _integer_format(format: type[Format], bits: int) -> Candidate:
    return Candidate(format.name, lambda layer: format.takes(layer.node), bits, format)


def _float_format(
    format: type[Format],
    cost: float | Callable[[_Layer], float],
    is_allowed: Callable[[_Layer], bool] = always,
) -> Candidate:
    def applies(layer: _Layer) -> bool:
        node = layer.node
        return is_allowed(layer) and format.takes(node) and not _has_integer_output(node)

    return Candidate(format.name, applies, cost, format)


def _if_large(bits: int) -> Callable[[_Layer], float]:
    """Count only for weights that outgrow the cache as float32, which is quicker to multiply."""
    return lambda layer: bits if prod(layer.weight_shape) >= 2**17 else NEVER


def _bfloat16_cost(layer: _Layer) -> float:
    """Rule out a narrow or short GEMM, where rounding the input costs more than it saves."""
    columns, *window = layer.weight_shape
    return 16 if columns > 16 and prod(window) >= 16 else NEVER


def _int16_cost(layer: _Layer) -> float:
    """Rule out a GEMM that would gain little. The 15 puts it before the float 16-bit weights."""
    return 15 if layer.machine.uses_int16 and int16.speedup_of(*layer) > 1 else NEVER


def _may_use_int16(layer: _Layer) -> bool:
    return layer.machine.uses_int16 and layer.node.output not in layer.machine.sensitive_tensors


FORMATS = (
    # The input, the weights and the output are all quantized to 8 bits.
    _integer_format(Int8, 8),
    # The same, but the output is the int32 accumulators. Only `narrowed` makes such nodes.
    _integer_format(Int8ToInt32, 8),
    # The model has each run quantize a float input, and the weights fit 4 bits, or else 8.
    _integer_format(Int4, 4),
    _integer_format(DynamicInt8, 8),
    # A fully connected layer has quantized weights, and its input stays float.
    _float_format(WeightOnly, _if_large(8)),
    # These two are never the default. The user asked for that precision, the processor has it, and
    # the layer has one group.
    _float_format(Bfloat16, _bfloat16_cost, lambda layer: layer.machine.uses_bfloats),
    # int16 also needs that no floor, root or the like depends on the output's last bits.
    _float_format(Int16, _int16_cost, _may_use_int16),
    # A fully connected layer has float32 weights that bfloat16 holds exactly, or else float16.
    _float_format(Bfloat16Weights, _if_large(16)),
    _float_format(Float16Weights, _if_large(16)),
    _float_format(Float32, 32),
)


# Inner products. The subject is the layer's `Format`, and a cost is a time relative to `plain`.

# With fewer rows than this a GEMM waits for its weights, so a plan leaves its terms unpaired.
FEWEST_PAIRED_ROWS = 48


def _takes_pairs(format: Format) -> bool:
    """Return whether the kernel exists. Packing still refuses weights that are uneven."""
    return format.can_pair and format.machine.lanes == 16 and not format.machine.is_exact


def _paired_cost(format: Format) -> float:
    """Rule out a narrow or short GEMM, where preparing the rows costs more than it saves."""
    columns, *window = format.weights.static_shape
    is_large = columns >= 128 and prod(window) >= 96
    return PAIRED_COST if format.machine.has_spare_adders and is_large else NEVER


INNER_PRODUCTS = (
    Candidate("plain", always, 1),
    # Two additions replace a third of the multiplications. `profile` shows it as `paired_gemm`.
    Candidate("paired_gemm", _takes_pairs, _paired_cost),
)


def format_for(layer: FusedProduct, machine: Machine, store: WeightStore) -> Format:
    chosen = cheapest(FORMATS, _Layer(layer.product, machine), machine)
    format: Format = chosen.load()(layer, machine, store)
    if cheapest(INNER_PRODUCTS, format, machine).name == "paired_gemm":
        format.pairs_from = 1 if "paired_gemm" in forced_names(machine) else FEWEST_PAIRED_ROWS
    return format


# Algorithms. The subject is a `Convolution`, and a cost is a time relative to `implicit_gemm`.
# A 1-D convolution is seen as a 2-D one whose other axis has size 1.

# With no more outputs than this, the larger weights of 1-D Winograd cost more than they save.
FEWEST_1D_OUTPUTS = 48


def _is_pointwise(conv: Convolution) -> bool:
    return conv.kernel == conv.strides == (1, 1) and not conv.has_explicit_padding


def _is_dense_3x3(conv: Convolution) -> bool:
    return conv.kernel == (3, 3) and conv.strides == conv.dilations == (1, 1) and conv.groups == 1


def _may_reorder_floats(conv: Convolution) -> bool:
    """Return whether Winograd's other rounding is allowed, as it is unless precision is `exact`."""
    return isinstance(conv.format, FloatFormat) and not conv.machine.is_exact


def _takes_winograd_2d(conv: Convolution) -> bool:
    return _is_dense_3x3(conv) and _may_reorder_floats(conv)


def _winograd_2d_cost(conv: Convolution, side: int) -> float:
    """Estimate F(side x side, 3x3), whose weights are 16/9 or 36/9 as large."""
    if conv.kernel != (3, 3) or conv.channels < 8:
        return NEVER
    positions = (side + 2) ** 2
    if conv.output_sizes is None:  # count multiplications, unless the weights grow too large
        too_large = side == 4 and conv.filters * conv.channels > 256 * 128
        return NEVER if too_large else positions / (9 * side**2)
    # These are cycles for one channel and one filter. A core does 32 multiply-adds in a cycle, and
    # a weight takes 0.4 cycles to come from memory. 16 bits lower both, where they can be used.
    # Transforming one position of a patch takes 0.25 cycles for each channel and for each filter.
    height, width = conv.output_sizes
    direct_speed, winograd_speed = 1.0, 1.0
    if isinstance(conv.format, Bfloat16):
        direct_speed, winograd_speed = 2, 2 if side == 2 else 1
    elif isinstance(conv.format, Int16):
        direct_speed, winograd_speed = (
            int16.speedup_of(conv.node, conv.machine),
            conv.winograd_speedup,
        )
    implicit_gemm = 9 * max(height * width / 32, 0.4) / direct_speed
    patches = divide_up(height, side) * divide_up(width, side)
    gemms = positions * max(patches / 32, 0.4) / winograd_speed
    transforms = patches * positions * 0.25 * (1 / conv.channels + 1 / conv.filters)
    return (gemms + transforms) / implicit_gemm


def _takes_winograd_int8(conv: Convolution) -> bool:
    """Return whether it is exact here, which needs AVX2 or AVX-512 and moderate weights."""
    format = conv.format
    return _is_dense_3x3(conv) and isinstance(format, Int8) and bool(format.winograd_weights())


def _winograd_int8_cost(conv: Convolution) -> float:
    """Rule out small images, and many weights, which take eight times the bytes here."""
    # VNNI multiplies bytes twice as fast as int16, which leaves half of the gain to pay for the
    # transforms.
    fewest_channels, least_side = (8, 7) if conv.machine.wide_weights else (32, 8)
    is_small = conv.output_sizes is not None and min(conv.output_sizes) < least_side
    is_heavy = conv.filters * conv.channels > 256 * 256
    return NEVER if conv.channels < fewest_channels or is_small or is_heavy else 0.5


def _takes_winograd_1d(conv: Convolution) -> bool:
    is_line = min(conv.kernel) == 1 and max(conv.kernel) >= 3
    # It stays in float32 with the int16 precision, since it saves as much as that would.
    is_float32 = isinstance(conv.format, Float32 | Int16) and _may_reorder_floats(conv)
    return is_line and conv.strides == (1, 1) and conv.groups == 1 and is_float32


def _winograd_1d_cost(conv: Convolution) -> float:
    is_short = conv.output_sizes is not None and prod(conv.output_sizes) <= FEWEST_1D_OUTPUTS
    # The transformed weights and the stored ones together take 3.7 times the memory.
    is_heavy = conv.filters * conv.channels * max(conv.kernel) > 2**20
    return NEVER if is_short or is_heavy or min(conv.filters, conv.channels) < 16 else 0.5


ALGORITHMS = (
    # The microkernel reads each window where it lies, so no im2col matrix is made.
    Candidate("implicit_gemm", always, 1, "direct.ImplicitGemm"),
    # With a 1x1 window, all the pixels of the batch are one matrix as they stand.
    Candidate("gemm", _is_pointwise, 0.9, "direct.Gemm"),
    # Each group has one input channel, so the vectors run across channels and there is no GEMM.
    Candidate("depthwise", lambda conv: is_depthwise(conv.node), 0.1, "direct.Depthwise"),
    Candidate(
        "winograd_2x2",
        _takes_winograd_2d,
        lambda conv: _winograd_2d_cost(conv, side=2),
        "winograd.Winograd2x2",
    ),
    Candidate(
        "winograd_4x4",
        _takes_winograd_2d,
        lambda conv: _winograd_2d_cost(conv, side=4),
        "winograd.Winograd4x4",
    ),
    Candidate("winograd_int8", _takes_winograd_int8, _winograd_int8_cost, "winograd.WinogradInt8"),
    # This one alone is confirmed by each plan. It gives way to `implicit_gemm` if the other axis is
    # padded, or if a line has too few outputs: FEWEST_1D_OUTPUTS, or what one patch spans.
    Candidate("winograd_1d", _takes_winograd_1d, _winograd_1d_cost, "winograd_1d.Winograd1d"),
)


# Forms. The subject is the node, perhaps with its epilogue, and most costs only give the order.


def _is_packable(node: Node) -> bool:
    """Return whether its weights are constant, with one or two spatial axes at most.

    Its input must be float or quantized, and a transposed convolution must have one group.
    """
    return isinstance(node.layer, FusedProduct) or is_packed(node)


def _is_composable(node: Node) -> bool:
    """Rule out what only the packed kernels do: an epilogue, and exact int8 arithmetic."""
    is_fused = isinstance(node.layer, FusedProduct)
    return not is_fused and not (is_packed(node) and _has_integer_output(node))


def _is_volume(node: Node) -> bool:
    return _is_composable(node) and has_constant_weights(node) and node.operands[1].rank > 4


def _takes_col2im(node: Node) -> bool:
    product = FusedProduct.of(node).product
    is_float = not _has_integer_output(product) and not getattr(product.layer, "dynamic", None)
    return _is_packable(node) and is_float


def _col2im_cost(node: Node) -> float:
    """Estimate its time for one input pixel, relative to `subpixel`, with the widest vectors."""
    if not _is_packable(node):
        return NEVER
    product = FusedProduct.of(node).product
    assert isinstance(product.layer, layers.ConvTranspose)
    (filters, *kernel, channels), window = product.operands[1].static_shape, product.layer.window
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, window.dilations, strict=True)]
    subpixel_k = channels * prod(map(divide_up, spans, window.strides))
    subpixel = subpixel_k * divide_up(prod(window.strides) * filters, 16)
    adding = prod(kernel) * (4 + filters)
    return (channels * divide_up(prod(kernel) * filters, 16) + adding) / subpixel


class _WeightedLayerWorkload(Workload[Any]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        bias, is_integer = node.input(2), node.operands[0].real_dtype.kind in "iu"
        if bias and bias.real_dtype.kind == "i" and not is_integer:
            if not (is_packed(node) and Int8.takes(node)):
                return "its bias has no scale, and the byte kernels do not take it"
        elif bias and (reason := value_refusal([bias])):
            return reason
        tensors = *node.operands[:2], node.output
        return product_refusal(tensors) if is_integer else float_refusal(tensors)


# An int32 layer whose input was cast from 8 bits, as in ConvInteger, reads those 8 bits instead.
_NARROWED = Candidate("narrowed", can_narrow, 2, "integer_products.NarrowedWorkload")


@workload(layers.Conv)
class ConvWorkload(_WeightedLayerWorkload):
    candidates = (
        Candidate("packed", _is_packable, 1, "packed.PackedConvWorkload"),
        _NARROWED,
        # Three spatial axes or more are a sum of convolutions over one axis fewer.
        Candidate("planes", _is_volume, 3, "composed.PlanesWorkload"),
        # This takes what is left: computed weights, and other integers.
        Candidate("im2col", _is_composable, 4, "composed.Im2colWorkload"),
    )


@workload(layers.FullyConnected)
class FullyConnectedWorkload(_WeightedLayerWorkload):
    candidates = (
        Candidate("packed", _is_packable, 1, "packed.PackedFullyConnectedWorkload"),
        _NARROWED,
        Candidate("unpacked", _is_composable, 3, "composed.UnpackedWorkload"),
    )


@workload(layers.ConvTranspose)
class ConvTransposeWorkload(_WeightedLayerWorkload):
    candidates = (
        # One implicit GEMM computes every position within a stride, as further channels.
        Candidate("subpixel", _is_packable, 1, "subpixel.SubpixelWorkload"),
        # One GEMM computes every tap, and a second pass adds them up. It must be in floats.
        Candidate("col2im", _takes_col2im, _col2im_cost, "col2im.Col2imWorkload"),
        # Each position within a stride is a convolution of its own.
        Candidate("phases", _is_composable, 2, "composed.PhasesWorkload"),
    )
