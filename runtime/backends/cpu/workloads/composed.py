"""The rarer forms of convolution, composed of the packed one or of a matmul.

They have no kernels of their own, and trade some speed for that: each is a few views and steps
around a kernel that is tuned already.
"""

from __future__ import annotations

from functools import cache, partial, reduce
from itertools import product
from math import gcd, prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ....network import FLOAT32, DType, Tensor, constant, layers, require
from ....network.layers import Op, Window
from ....network.limits import limit
from ....network.tape import minimum
from ...views import Sizes, View
from ..arguments.elementwise_program import ElementwiseProgram
from ..formats.dynamic import add_rounding
from ..formats.filters import has_constant_weights
from ..planning.planner import Planner
from .base import Workload, computed
from .candidates import name_steps
from .elementwise import biased
from .matrix import accumulator_dtype, add_matmul
from .padding import add_padding
from .products import divide_up

_MOST_PHASES = 4096
_MOST_IM2COL_PARTS = 1024


class ComposedWorkload(Workload[Any]):
    """This computes on dequantized values, then adds the bias and clamps."""

    name: ClassVar[str]  # of its candidate

    def plan(self, plan: Planner) -> None:
        start = plan.position
        x = plan.real(self.x)
        if dynamic := self.layer.dynamic:
            x = add_rounding(plan, x, dynamic, self.node.operands[1])
        y = self.multiply(plan, plan.cast(x, accumulator_dtype(x.dtype)))
        plan.store(self.y, biased(plan, y, self.node.input(2), self.layer.clamp))
        name_steps(plan, start, self.name)

    def multiply(self, plan: Planner, x: View) -> View:
        raise NotImplementedError

    def weights(self, plan: Planner, x: View) -> View:
        return plan.cast(plan.real(self.node.operands[1]), x.dtype)


class UnpackedWorkload(ComposedWorkload):
    """A fully connected layer of integers, or with computed weights, is a matmul."""

    name = "unpacked"

    def multiply(self, plan: Planner, x: View) -> View:
        rows = plan.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))
        y = add_matmul(plan, rows, self.weights(plan, x).transposed((1, 0)))
        return plan.reshape(y, plan.shape(self.y))


class Im2colWorkload(ComposedWorkload):
    """Any convolution is a matmul, once each window is copied into a row of a matrix."""

    name = "im2col"

    def multiply(self, plan: Planner, x: View) -> View:
        layer, weights, shape = self.layer, self.weights(plan, x), plan.shape(self.y)
        window, groups, (filters, *kernel, channels) = layer.window, layer.groups, weights.shape
        spatial_pads = window.pads(x.shape[1:-1], tuple(kernel))
        pads = (0, 0, *(n for pair in spatial_pads for n in pair), 0, 0)
        x = add_padding(plan, x, pads, plan.zero(x.dtype)) if any(pads) else x
        first, *along, last = x.strides
        steps = [
            step * by
            for scale in (window.strides, window.dilations)
            for step, by in zip(along, scale, strict=True)
        ]
        windows = x.with_layout(
            (groups, *shape[:-1], *kernel, channels), (channels * last, first, *steps, last)
        )
        matrices = plan.reshape(weights, (groups, filters // groups, prod(kernel) * channels))
        matrices = matrices.transposed((0, 2, 1))
        matrix_bytes, most = windows.size * x.dtype.itemsize, limit("tensor_bytes")
        if matrix_bytes <= most:
            return _multiply_windows(plan, windows, matrices, shape)
        # The im2col matrix is too large, so it is made in parts along the output's longest axis.
        sizes, y = tuple(map(int, shape)), plan.new(shape, x.dtype)
        length = max(sizes[:-1])
        axis, step = sizes.index(length), max(most * length // int(matrix_bytes), 1)
        step = max(step, divide_up(length, _MOST_IM2COL_PARTS))
        for start in range(0, length, step):
            count = min(step, length - start)
            part, target = windows.sliced(axis + 1, start, count), y.sliced(axis, start, count)
            plan.copy(_multiply_windows(plan, part, matrices, target.shape), target)
        return y


def _multiply_windows(plan: Planner, windows: View, matrices: View, shape: Sizes) -> View:
    """Copy each group's windows into an im2col matrix, and multiply that by the group's weights."""
    groups, k, _ = matrices.shape
    y = add_matmul(plan, plan.reshape(windows, (groups, prod(shape[:-1]), k)), matrices)
    return plan.reshape(y.transposed((1, 0, 2)), shape)


class PlanesWorkload(ComposedWorkload):
    """A convolution over three axes or more is the sum of one for each tap of the first."""

    name = "planes"

    def prepare(self) -> None:
        self.values = np.asarray(self.node.operands[1].real_value(), FLOAT32)
        window = self.layer.window
        padding = window.padding[1:] if isinstance(window.padding, tuple) else window.padding
        layer = layers.Conv(
            Window(window.strides[1:], window.dilations[1:], padding), self.layer.groups
        )
        x = computed(FLOAT32, self.values.ndim - 1)
        self.planes = [self.inner(layer, x, constant(tap)) for tap in self.values.swapaxes(0, 1)]

    def multiply(self, plan: Planner, x: View) -> View:
        window, shape = self.layer.window, plan.shape(self.y)
        pair = window.pads(x.shape[1:-1], self.values.shape[1:-1])[0]
        pads = (0, 0, *pair, *(0, 0) * (len(shape) - 2))
        x, parts = add_padding(plan, x, pads, plan.zero(FLOAT32)) if any(pair) else x, []
        for tap, plane in enumerate(self.planes):
            seen = x.sliced(1, tap * window.dilations[0], shape[1], window.strides[0])
            parts.append(plane.applied(plan, plan.reshape(seen, (prod(shape[:2]), *x.shape[2:]))))
            if len(parts) == 3 or (tap == len(self.planes) - 1 and len(parts) > 1):
                parts = [plan.compute(_total(len(parts)), parts, parts[0].shape)]
        return plan.reshape(parts[0], shape)


@cache
def _total(count: int) -> ElementwiseProgram:
    program = ElementwiseProgram(*[FLOAT32] * count)
    return program.finish(reduce(partial(program.binary, Op.ADD), program.inputs))


class _Phase(NamedTuple):
    """A phase is the taps along one axis that reach the same outputs, last first."""

    first: int
    taps: int
    step: int
    dilation: int


class PhasesWorkload(ComposedWorkload):
    """A transposed convolution is an ordinary one for each position within a stride."""

    name = "phases"

    def prepare(self) -> None:
        self.convolutions: dict[tuple[_Phase, ...], Workload[Any]] = {}
        if has_constant_weights(self.node):
            values = np.asarray(self.node.operands[1].real_value(), FLOAT32)
            for phase in self._phases(values.shape[1:-1]):
                taps = values[:, *(slice(one.first, None, one.step) for one in phase)]
                weights = constant(np.flip(taps, tuple(range(1, values.ndim - 1))))
                self.convolutions[phase] = self._convolution(phase, FLOAT32, weights)

    def _phases(self, kernel: Sizes) -> list[tuple[_Phase, ...]]:
        window, axes = self.layer.window, []
        for size, stride, dilation in zip(kernel, window.strides, window.dilations, strict=True):
            shared = gcd(stride, dilation)
            step, firsts = stride // shared, range(min(size, stride // shared))
            axes.append(
                [_Phase(at, len(range(at, size, step)), step, dilation // shared) for at in firsts]
            )
        require(
            prod(map(len, axes)) <= _MOST_PHASES, "its strides are too large for the cpu backend"
        )
        return list(product(*axes))

    def _convolution(
        self, phase: tuple[_Phase, ...], dtype: DType, weights: Tensor
    ) -> Workload[Any]:
        pads = tuple(((one.taps - 1) * one.dilation,) * 2 for one in phase)
        window = Window((1,) * len(phase), tuple(one.dilation for one in phase), pads)
        return self.inner(
            layers.Conv(window, self.layer.groups), computed(dtype, weights.rank), weights
        )

    def _part(self, plan: Planner, phase: tuple[_Phase, ...], x: View) -> View:
        if self.convolutions:
            return self.convolutions[phase].applied(plan, x)
        taps = self.weights(plan, x)
        for axis, one in enumerate(phase, 1):
            taps = taps.sliced(axis, one.first + (one.taps - 1) * one.step, one.taps, -one.step)
        return self._convolution(phase, x.dtype, computed(x.dtype, len(x.shape))).applied(
            plan, x, taps
        )

    def multiply(self, plan: Planner, x: View) -> View:
        window, y = self.layer.window, plan.new(plan.shape(self.y), x.dtype)
        kernel = tuple(map(int, plan.shape(self.node.operands[1])[1:-1]))
        pads = self.layer.pads_before(x.shape[1:-1], kernel, y.shape[1:-1])
        pieces, x = [], plan.dense(x)
        for phase in self._phases(kernel):
            target, cuts = y, []
            for axis, (one, stride) in enumerate(zip(phase, window.strides, strict=True), 1):
                start = one.first * window.dilations[axis - 1] - pads[axis - 1]
                skipped = max(-(start // stride), 0)
                made = x.shape[axis] + (one.taps - 1) * one.dilation
                count = minimum(made, -((start - y.shape[axis]) // stride)) - skipped
                target = target.sliced(axis, start + skipped * stride, max(count, 0), stride)
                cuts.append((axis, skipped, count))
            if 0 not in target.shape:
                pieces.append((phase, cuts, target))
        if sum(target.size for *_, target in pieces) != y.size:
            plan.copy(plan.zero(x.dtype), y)
        for phase, cuts, target in pieces:
            part = self._part(plan, phase, x)
            for cut in cuts:
                part = part.sliced(*cut)
            plan.copy(part, target)
        return y
