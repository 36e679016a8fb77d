"""Convolutions, fully connected layers and matmuls, which are all called products here.

They share one implicit GEMM kernel, which reads each window where it lies and so needs no im2col
buffer. A fully connected layer is a 1x1 convolution, and each matrix of a batch is a group.
product.cl gives the layouts.
"""

from collections.abc import Iterator
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from ....network import Array, Node, Tensor
from ....network.graph import array_if_constant
from ...element_types import float_refusal
from ...reference.integer import IntegerProduct
from ...views import Sizes, View
from ..operands import Constants, Operand
from ..planner import MOST_LAUNCHES, ClPlanner
from ..programs import COLUMNS, ROWS, SIDE
from .base import ClWorkload, pair


class Sliding(NamedTuple):
    """Output position i reads i * stride + tap * dilation - pad, along the height and width."""

    strides: Sizes = (1, 1)
    dilations: Sizes = (1, 1)
    pads: Sizes = (0, 0)


class ClProductWorkload(ClWorkload):
    """A product accumulates exact integers where the reference backend does, or else floats."""

    depthwise = False

    def __init__(self, node: Node, constants: Constants) -> None:
        super().__init__(node, constants)
        self.integers = IntegerProduct.in_32_bits(node)

    @staticmethod
    def refusal(node: Node) -> str | None:
        x, weights = node.operands[:2]
        if IntegerProduct.in_32_bits(node) is None:
            return float_refusal((x, weights, node.input(2), node.output))
        if not {x.dtype, weights.dtype} <= {np.dtype(np.int8), np.dtype(np.uint8)}:
            return "it sums only 8-bit integers"
        return float_refusal((x, weights, node.output))

    def by_column(self, shape: Sizes) -> list[Array]:
        """Return the bias, and for integers the multipliers and the weights' zero points."""
        bias, integers = self.node.input(2), self.integers
        if integers is None:
            arrays = [np.asarray(bias.real_value() if bias else 0, np.float32)]
        else:
            sums = integers.quantized_bias(bias, array_if_constant(bias))
            arrays = [sums.astype(np.int32), integers.multiplier, integers.weights.zero_point]
        return [np.broadcast_to(array, prod(shape)).reshape(shape) for array in arrays]

    def operand(self, plan: ClPlanner, x: Tensor) -> Operand:
        return plan.dense(plan.stored(x) if self.integers else plan.dequantized(plan.real(x)))

    def target(self, plan: ClPlanner) -> Operand:
        """Return where the kernel writes. Float results are quantized afterwards, if need be."""
        if self.integers:
            return plan.result(self.node)._replace(clamp=self.integers.quantized_bounds)
        return plan.new(plan.shape(self.y), name=self.y.name)._replace(clamp=self.layer.clamp)

    def launch(
        self,
        plan: ClPlanner,
        y: Operand,
        x: Operand,
        weights: View,
        by_column: list[View],
        sliding: Sliding,
    ) -> None:
        """Add the launch. Both x and y are [batch, height, width, group, channel]."""
        batch, height, width, groups, columns = y.view.shape
        pixels, depth = batch * height * width, x.view.shape[-1]
        zero = int(x.quantization.zero_point) if x.quantization else 0
        blank = plan.constants.filled(depth, zero, x.view.dtype)
        tiles, panels = -(-pixels // ROWS), -(-columns // COLUMNS)
        program, count = "bytes" if self.integers else "floats", groups * tiles * panels
        if not self.depthwise and _suits_local_memory(plan, f"local_{program}", tiles, panels):
            squares = groups * -(-tiles // SIDE) * -(-panels // SIDE)
            program, count = f"local_{program}", squares * SIDE**2
        tensors = y, x, *map(Operand, (weights, blank, *by_column))
        sizes = int(self.depthwise), pixels, depth, columns
        geometry = x.view.shape[1:3], (height, width), weights.shape[2:4], *sliding
        label = f"{'depthwise' if self.depthwise else 'product'}_{program}"
        plan.launch(program, "product", count, *tensors, *sizes, *geometry, label=label)


def _suits_local_memory(plan: ClPlanner, program: str, tiles: int, panels: int) -> bool:
    """Return whether to stage the operands in local memory.

    A square of tiles that is mostly spare would cost more than its sharing saves.
    """
    is_wide = min(tiles, panels) >= SIDE // 2
    device = plan.constants.device
    return device.has_local_memory and is_wide and plan.group(program, "product") == SIDE**2


class ClFilteredWorkload(ClProductWorkload):
    """This product has constant weights of [filters, *taps, depth], which are packed at load."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        weights, bias = node.operands[1], node.input(2)
        if weights.value is None or (bias and bias.value is None):
            return "it needs constant weights and bias"
        if weights.rank > 4 or not weights.value.size:
            return "it needs weights with one or two spatial axes, and none empty"
        if getattr(node.layer, "dynamic", None):
            return "it does not quantize dynamically"
        return ClProductWorkload.refusal(node)

    def __init__(self, node: Node, constants: Constants) -> None:
        super().__init__(node, constants)
        weights = node.operands[1]
        values = weights.array if self.integers else weights.real_value()
        self.taps = values.shape[1:-1]
        groups = getattr(self.layer, "groups", 1)
        self.depthwise = groups == len(values) > 1 and values.shape[-1] == 1
        self.groups = 1 if self.depthwise else groups
        layout = self.groups, self.integers is None
        self.weights = constants.keep(weights, layout, lambda: _panels(values, self.groups))
        columns = self.by_column((self.groups, len(values) // self.groups))
        self.columns = [constants.store(array.copy()) for array in columns]

    def images(self, plan: ClPlanner, x: Operand) -> Operand:
        """Return x as [batch, height, width, group, channel]. Rows become one line of pixels."""
        *outer, channels = x.view.shape
        pixels = (outer[0], *pair(outer[1:])) if self.taps else (1, 1, prod(outer))
        return plan.reshape(x, (*pixels, self.groups, channels // self.groups))

    def plan(self, plan: ClPlanner) -> None:
        x, y = self.operand(plan, self.x), self.target(plan)
        self.multiply(plan, self.images(plan, y), self.images(plan, x))
        plan.bind(self.y, y)

    def multiply(self, plan: ClPlanner, y: Operand, x: Operand) -> None:
        self.launch(plan, y, x, self.weights, self.columns, Sliding())


def _panels(weights: Array, groups: int) -> Array:
    filters, *taps, depth = weights.shape
    grouped = weights.reshape(groups, filters // groups, -1)
    padded = np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % COLUMNS), (0, 0)])
    return np.moveaxis(padded.reshape(groups, -1, COLUMNS, *pair([1, *taps]), depth), 2, -1)


class ClConvWorkload(ClFilteredWorkload):
    def multiply(self, plan: ClPlanner, y: Operand, x: Operand) -> None:
        window = self.layer.window
        pads = [before for before, _ in window.pads(plan.shape(self.x)[1:-1], self.taps)]
        sliding = Sliding(pair(window.strides), pair(window.dilations), pair(pads, 0))
        self.launch(plan, y, x, self.weights, self.columns, sliding)


class Phase(NamedTuple):
    """A phase is the outputs that lie a stride apart on one axis, and the taps that reach them."""

    outputs: range
    taps: range
    dilation: int
    pad: int


def _phases(size: int, taps: int, stride: int, dilation: int, pad: int) -> Iterator[Phase]:
    common = gcd(stride, dilation)
    for start in range(min(stride, size)):
        reaching = (tap for tap in range(taps) if (start + pad - tap * dilation) % stride == 0)
        first = next(reaching, taps)
        phase_taps = range(first, taps, stride // common)
        shift = (start + pad - first * dilation) // stride
        yield Phase(range(start, size, stride), phase_taps, -dilation // common, -shift)


class ClConvTransposeWorkload(ClFilteredWorkload):
    """Each phase of a transposed convolution is an ordinary one that walks its taps backwards."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        layer: Any = node.layer
        if prod(layer.window.strides) > MOST_LAUNCHES:
            return "its strides are too long"
        return ClFilteredWorkload.refusal(node)

    def multiply(self, plan: ClPlanner, y: Operand, x: Operand) -> None:
        window = self.layer.window
        pads = self.layer.pads_before(plan.shape(self.x)[1:-1], self.taps, plan.shape(self.y)[1:-1])
        geometry = *map(pair, (self.taps, window.strides, window.dilations)), pair(pads, 0)
        for down, across in product(*map(_phases, y.view.shape[1:3], *geometry)):
            part = y.seen_as(_taken(_taken(y.view, 1, down.outputs), 2, across.outputs))
            weights = _taken(_taken(self.weights, 2, down.taps), 3, across.taps)
            sliding = Sliding((1, 1), (down.dilation, across.dilation), (down.pad, across.pad))
            self.launch(plan, part, x, weights, self.columns, sliding)


class ClMatMulWorkload(ClProductWorkload):
    """Each matrix of the batch is a group, and the right side is read as it lies."""

    def plan(self, plan: ClPlanner) -> None:
        a, b = (self.operand(plan, tensor) for tensor in self.node.operands)
        if len(b.view.shape) == 1:
            b = plan.reshape(b, (*b.view.shape, 1))
        rows, (depth, columns) = prod(a.view.shape[-2:-1]), b.view.shape[-2:]
        batch = np.broadcast_shapes(a.view.shape[:-2], b.view.shape[:-2])
        groups = prod(batch)

        def matrices(x: Operand, *shape: int) -> Operand:
            return plan.reshape(x.seen_as(x.view.broadcast((*batch, *shape))), (groups, *shape))

        def images(x: Operand, channels: int) -> Operand:
            strides = (0, 0, channels, x.view.strides[0], 1)
            return x.seen_as(x.view.with_layout((1, 1, rows, groups, channels), strides))

        y, stack = self.target(plan), matrices(b, depth, columns).view
        weights = stack.with_layout((groups, 1, 1, 1), (stack.strides[0], COLUMNS, 0, 0, columns))
        by_column = [
            plan.constant(array).view.broadcast((groups, columns))
            for array in self.by_column((columns,))
        ]
        target = images(plan.reshape(y, (groups, rows, columns)), columns)
        x = images(matrices(a, rows, depth), depth)
        self.launch(plan, target, x, weights, by_column, Sliding())
        plan.bind(self.y, y)


def _taken(view: View, axis: int, indices: range) -> View:
    return view.sliced(axis, indices.start, len(indices), indices.step)
