"""Convolution, transposed convolution and fully connected layers, with their epilogues."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ....memory.store import WeightStore
from ....network import Node, is_static, layers
from ....network.layers.fused import DepthwiseChain, FusedProduct, body_of
from ....network.tape import exceeds
from ...views import Sizes, View
from ..arguments.storage import float_refusal, product_refusal, value_refusal
from ..arguments.structs import Geometry
from ..executor import Machine
from ..formats import Bfloats, Bytes, Floats, format_of
from ..formats.base import PackedMatrix, as_rows
from ..formats.filters import (
    Filters,
    as_subpixel,
    has_constant_weights,
    is_depthwise,
    is_packed,
    merged_groups,
)
from ..planning.planner import Planner
from .base import Workload, workload
from .composed import ComputedRowsWorkload, PhasesWorkload, UnfoldedWorkload, VolumeWorkload
from .direct import Depthwise, Direct
from .integer_products import OnBytesWorkload
from .plain_conv import PlainConv, add_recompute
from .products import FAR_BYTES, Algorithm, Application, divide_up
from .winograd import FloatWinograd, Winograd, winograd_side
from .winograd_bytes import byte_winograd
from .winograd_line import FEWEST_PIXELS, WinogradLine, is_line


class WeightedWorkload(Workload[Any]):
    """For such a layer alone, or as a FusedProduct."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        bias, is_whole = node.input(2), node.operands[0].real_dtype.kind in "iu"
        if bias and bias.real_dtype.kind == "i" and not is_whole:
            if not (is_packed(node) and Bytes.takes(node)):
                return "its bias has no scale, and the byte kernels do not take it"
        elif bias and (reason := value_refusal([bias])):
            return reason
        tensors = *node.operands[:2], node.output
        return product_refusal(tensors) if is_whole else float_refusal(tensors)

    def prepare(self) -> None:
        self.fused = FusedProduct.of(self.node)
        self.product = self.fused.product
        self.weight_shape = self.product.operands[1].static_shape
        self.format = format_of(self.product, self.machine.uses_bfloats)(
            self.fused, self.machine, self.store
        )

    def suits(self, plan: Planner) -> bool:
        """The kernels add no residual that broadcasts."""
        add = self.fused.addition
        return not add or plan.shape(add.operands[0]) == plan.shape(add.operands[1])

    def plan(self, plan: Planner, source: Application | None = None) -> None:
        """A `source` computes the input."""
        shape, residual = plan.shape(self.product.output), self.fused.residual
        added = plan.reshape(plan.dense(plan.view(residual)), shape) if residual else None
        result = self.compute(plan, shape, added, source)
        plan.store(self.y, plan.reshape(result, plan.shape(self.y)))

    def compute(
        self, plan: Planner, shape: Sizes, residual: View | None, source: Application | None
    ) -> View:
        raise NotImplementedError


class _RowsOnBytesWorkload(OnBytesWorkload):
    general = ComputedRowsWorkload


class _ConvOnBytesWorkload(OnBytesWorkload):
    general = UnfoldedWorkload


@workload(layers.FullyConnected)
class FullyConnectedWorkload(WeightedWorkload):
    @classmethod
    def variant(cls, node: Node) -> type[Workload[Any]]:
        return cls if is_packed(node) else _RowsOnBytesWorkload.if_suited(node)

    def prepare(self) -> None:
        super().prepare()
        self.direct = Direct(self.format, self.format.matrix())

    def compute(self, plan: Planner, shape: Sizes, residual: View | None, source: object) -> View:
        (x, scales), y = self.format.read(plan), plan.new(shape, self.format.output_type)
        self.direct.add_rows(plan, as_rows(plan, x), as_rows(plan, y), residual, scales)
        return y


class WindowedWorkload(WeightedWorkload):
    """One spatial axis is made two by inserting another at `new_axis`."""

    def make_planar(self, across: bool) -> None:
        """A signal that lies `across` is an image of one row."""
        assert isinstance(self.product.layer, layers.Windowed)
        self.window, self.taps = self.product.layer.window, self.weight_shape[1:-1]
        self.new_axis = None if len(self.taps) == 2 else 0 if across else 1
        self.kernel = self.planar(self.taps, 1)
        self.strides = self.planar(self.window.strides, 1)
        self.dilations = self.planar(self.window.dilations, 1)

    def planar(self, values: Sequence[int], filler: int, first: int = 0) -> Sizes:
        if self.new_axis is None:
            return tuple(values)
        return (*values[: first + self.new_axis], filler, *values[first + self.new_axis :])

    def filters(self) -> Filters:
        return self.format.filters().as_image(self.kernel)

    def image(self, plan: Planner) -> View:
        x = self.format.read(plan)[0]
        return plan.reshape(x, self.planar(x.shape, 1, 1))


@workload(layers.Conv)
class ConvWorkload(WindowedWorkload):
    @classmethod
    def variant(cls, node: Node) -> type[Workload[Any]]:
        if has_constant_weights(node):
            return cls if is_packed(node) else VolumeWorkload
        return _ConvOnBytesWorkload.if_suited(node)

    def prepare(self) -> None:
        super().prepare()
        assert isinstance(self.product.layer, layers.Conv)
        self.groups, (columns, *_, depth) = self.product.layer.groups, self.weight_shape
        # A signal of few channels lies across, so that a run of the window is long.
        self.make_planar(across=depth < 16)
        self.algorithms: Sequence[Algorithm] = []
        self.plain: PlainConv | None = None
        self.line: WinogradLine | None = None
        if is_depthwise(self.product):
            self.algorithms = [Depthwise(self.format, self.filters())]
        elif self.groups > 1 or self.strides != (1, 1):
            self._prepare_direct()
        elif self.kernel == (3, 3) and self.dilations == (1, 1):
            winograd = self._winograd()
            self.algorithms = [winograd] if winograd else self._prepare_direct()
        elif isinstance(self.format, Bfloats) or not self._may_round():
            self._prepare_direct()
        elif is_line(self.kernel, columns, depth) and self._may_be_long():
            self.line = WinogradLine(self.format, self.kernel)
        else:
            self._prepare_direct()

    def _may_round(self) -> bool:
        return isinstance(self.format, Floats) and not self.machine.is_exact

    def _winograd(self) -> Winograd | None:
        sizes = (self.product.output.info.shape or ())[1:3]
        known = sizes if sizes and is_static(sizes) else None
        if isinstance(self.format, Bytes):
            return byte_winograd(self.format, known)
        columns, *_, depth = self.weight_shape
        side = winograd_side(columns, depth, known, isinstance(self.format, Bfloats))
        return FloatWinograd(self.format, side) if side and self._may_round() else None

    def _may_be_long(self) -> bool:
        sizes = (self.product.output.info.shape or ())[1:-1]
        return not sizes or not is_static(sizes) or prod(sizes) > FEWEST_PIXELS

    def _prepare_direct(self) -> Sequence[Algorithm]:
        """Beside a `line`, that waits for a plan that it does not suit."""
        matrices = self.format.shared((self.groups, self.dilations[1] == 1), self._pack)
        self.algorithms = [Direct(self.format, matrix) for matrix in matrices]
        if len(matrices) < self.groups and isinstance(self.format, Floats):
            self.plain = PlainConv.of(self.format, self.kernel, self.groups)
            self.epilogue = self.format.float_epilogue(np.arange(self.weight_shape[0]))
        return self.algorithms

    def _pack(self) -> list[PackedMatrix]:
        pixels = self.kernel[1] if self.dilations[1] == 1 else 1  # in a run
        parts = merged_groups(self.filters(), self.groups, self.machine.lanes)
        return [self.format.pack(part, pixels * part.weights.shape[-1]) for part in parts]

    def geometry(self, plan: Planner, channels: int) -> Geometry:
        x, y = plan.shape(self.x), plan.shape(self.product.output)
        pads = self.planar([before for before, _ in self.window.pads(x[1:-1], self.taps)], 0)
        image, output = self.planar((*x[:-1], channels), 1, 1), self.planar(y, 1, 1)
        return Geometry.of(image, output, self.kernel, self.strides, self.dilations, pads)

    def compute(
        self, plan: Planner, shape: Sizes, residual: View | None, source: Application | None
    ) -> View:
        result = plan.new(shape, self.format.output_type)
        y = plan.reshape(result, self.planar(shape, 1, 1))
        if self.line and self.line.line(geometry := self.geometry(plan, self.weight_shape[-1])):
            application = Application(self.line, geometry, plan.dense(self.image(plan)))
            self.line.add(plan, application, y, residual)
            return result
        first = (self.algorithms or self._prepare_direct())[0]
        if isinstance(first, Direct) and source is None:
            self._add_groups(plan, y, residual)
        else:
            first.add(plan, self.application(plan, source), y, residual)
        return result

    def application(self, plan: Planner, source: Application | None) -> Application:
        """Of the only algorithm: to the source's bands, or else to the whole input."""
        first = self.algorithms[0]
        channels = first.columns if isinstance(first, Depthwise) else plan.shape(self.x)[-1]
        if source:
            return Application(first, self.geometry(plan, channels), source)
        x = self.image(plan)
        if channels > x.shape[-1]:  # a depthwise layer's channel, once for each of its filters
            x = x.with_layout((*x.shape, channels // x.shape[-1]), (*x.strides, 0))
        x = plan.reshape(plan.dense(x), (*x.shape[:3], channels))
        return Application(first, self.geometry(plan, channels), x)

    def _add_groups(self, plan: Planner, y: View, residual: View | None) -> None:
        x, scales, channel, column = self.image(plan), self.format.read(plan)[1], 0, 0
        if x.strides[3] != 1 and x.shape[3] > 1:
            x = plan.dense(x)
        pointwise = self.kernel == self.strides == (1, 1) and x.shape[:3] == y.shape[:3]
        for direct in self.algorithms:
            assert isinstance(direct, Direct)
            inputs, columns = x.sliced(3, channel, direct.matrix.depth), (column, direct.columns)
            added = residual.sliced(-1, *columns) if residual else None
            if pointwise:
                rows = as_rows(plan, inputs)
                direct.add_rows(plan, rows, as_rows(plan, y).sliced(1, *columns), added, scales)
            else:
                application = Application(direct, self.geometry(plan, direct.matrix.depth), inputs)
                direct.add(plan, application, y.sliced(3, *columns), added, scales)
            channel, column = channel + direct.matrix.depth, column + direct.columns
        if self.plain:
            geometry = self.geometry(plan, x.shape[3])
            add_recompute(plan, self.plain, geometry, x, y, self.epilogue.adding(residual))


@workload(DepthwiseChain)
class ChainWorkload(Workload[DepthwiseChain]):
    """Computes each convolution a band of rows at a time, as the next one needs them."""

    def __init__(
        self, node: Node, machine: Machine, store: WeightStore, links: Sequence[ConvWorkload] = ()
    ) -> None:
        """A part of a longer chain is given its `links`."""
        super().__init__(node, machine, store)
        self.links = list(links) or [
            ConvWorkload(one, machine, store) for one in self.layer.body.nodes
        ]
        self._halves: dict[int, list[Workload[Any]]] = {}

    def suits(self, plan: Planner) -> bool:
        return not self._weak_link(plan)

    def fallback(self, plan: Planner) -> list[Workload[Any]]:
        at = self._weak_link(plan)
        if at not in self._halves:
            self._halves[at] = [self._joined(self.links[:at]), self._joined(self.links[at:])]
        return self._halves[at]

    def _joined(self, links: list[ConvWorkload]) -> Workload[Any]:
        if len(links) == 1:
            return links[0]
        node = DepthwiseChain(body_of([link.node for link in links])).as_node()
        return ChainWorkload(node, self.machine, self.store, links)

    def _weak_link(self, plan: Planner) -> int:
        """The first one that is better off reading a whole tensor, or 0."""
        return next((at for at in range(1, len(self.links)) if not self._pays(plan, at)), 0)

    def _pays(self, plan: Planner, at: int) -> bool:
        source, reader = self.links[at - 1 : at + 1]
        if source.line:
            return False
        before, own, shape = source.algorithms[0], reader.algorithms[0], plan.shape(reader.x)
        fed_bytes, is_column = prod(shape) * reader.x.dtype.itemsize, shape[2] == 1
        alike = source.format.input_bytes == reader.format.input_bytes
        if not alike or isinstance(before, Winograd) or is_column or not reader.suits(plan):
            return False
        if isinstance(own, Direct):
            return exceeds(fed_bytes, 2 * own.weight_bytes)
        window_rows = 3 * reader.strides[0] + reader.kernel[0]
        window_bytes = prod(shape[2:]) * reader.x.dtype.itemsize * window_rows
        if not exceeds(fed_bytes, self.machine.bytes_to_chain * self.machine.threads):
            return False
        return not exceeds(window_bytes + before.weight_bytes, 1.4 * FAR_BYTES)

    def plan(self, plan: Planner) -> None:
        source = None
        for link in self.links[:-1]:
            source = link.application(plan, source)
        self.links[-1].plan(plan, source)


@workload(layers.ConvTranspose)
class ConvTransposeWorkload(WindowedWorkload):
    """An ordinary convolution computes every position within a stride as channels."""

    @classmethod
    def variant(cls, node: Node) -> type[Workload[Any]]:
        return cls if is_packed(node) else PhasesWorkload

    def prepare(self) -> None:
        super().prepare()
        self.make_planar(across=False)
        layout = "subpixel", self.strides, self.dilations
        matrix, self.spread = self.format.shared(layout, self._pack)
        self.direct = Direct(self.format, matrix)
        has_zeros = prod(self.spread) * prod(self.strides) > prod(self.kernel)
        self.plain = None
        if has_zeros and isinstance(self.format, Floats):
            self.plain = PlainConv.of(self.format, self.kernel, transposed=True)

    def _pack(self) -> tuple[PackedMatrix, Sizes]:
        filters = as_subpixel(self.filters(), self.strides, self.dilations)
        shape = filters.weights.shape
        return self.format.pack(filters, prod(shape[2:])), shape[1:3]

    def compute(self, plan: Planner, shape: Sizes, residual: View | None, source: object) -> View:
        layer, x = self.product.layer, plan.dense(self.image(plan))
        assert isinstance(layer, layers.ConvTranspose)
        before = layer.pads_before(plan.shape(self.x)[1:-1], self.taps, shape[1:-1])
        top, left = self.planar(before, 0)
        batch, height, width, channels = self.planar(shape, 1, 1)
        stride_y, stride_x = self.strides
        rows, columns = divide_up(top + height, stride_y), divide_up(left + width, stride_x)
        cells = plan.new((batch, rows, columns, self.direct.columns), self.format.output_type)
        pads = self.spread[0] - 1, self.spread[1] - 1
        geometry = Geometry.of(x.shape, cells.shape, self.spread, pads=pads)
        self.direct.add(plan, Application(self.direct, geometry, x), cells, None)
        if self.plain:
            own = Geometry.of(x.shape, cells.shape, self.kernel, self.strides, self.dilations)
            add_recompute(plan, self.plain, own, x, cells, self.direct.epilogue)
        split = plan.reshape(cells, (batch, rows, columns, stride_y, stride_x, channels))
        split = split.transposed((0, 1, 3, 2, 4, 5))
        whole = plan.reshape(split, (batch, rows * stride_y, columns * stride_x, channels))
        kept = whole.sliced(1, top, height).sliced(2, left, width)
        return plan.reshape(kept, shape)
