"""Convolution, transposed convolution and fully connected layers."""

from math import prod

import numpy as np

from ....network import is_static, layers
from ..filters import Arithmetic, arithmetic_of, as_subpixel, filters_of, merged_groups
from ..fusion import Unit, is_depthwise
from ..held import float_refusal
from .base import Workload
from .depthwise import Depthwise
from .direct import Direct
from .winograd import Winograd, winograd_side

from ..args cimport DynamicQuantizeArgs
from ..planner cimport Planner
from .products cimport FAR_BYTES, Stage, geometry_of

_UINT8, _PAIR = np.dtype(np.uint8), np.dtype(np.uint64)


class Weighted(Workload):
    """A subclass has `pack(filters)`, which gives its products, and `compute`."""

    @staticmethod
    def refusal(node):
        constants = [tensor for tensor in node.inputs[1:3] if tensor]
        if any([tensor.value is None for tensor in constants]):
            return "it needs constant weights and bias"
        if not constants[0].value.size:
            return "the weights are empty"
        if constants[0].rank > 4:
            return "it convolves over one or two axes only"
        return float_refusal((*node.operands[:2], node.output))

    def prepare(self):
        self.products = self.pack(filters_of(self.node, self.unit.slopes))
        self.on_bytes = self.products[0].arithmetic is Arithmetic.BYTES
        self.weight_bytes += sum([product.weight_bytes for product in self.products])
        self.bare = None

    def read(self, Planner plan, tensor):
        return plan.view(tensor) if self.on_bytes else plan.real(tensor)

    def plan(self, Planner plan):
        unit, residual, shape = self.unit, None, plan.shape(self.node.output)
        if unit.residual:
            add = next(node for node in unit.after if isinstance(node.layer, layers.Binary))
            if plan.shape(unit.residual) != plan.shape(unit.operand_of(add)):
                self.bare = self.bare or type(self)(Unit.alone(unit.main), self.machine)
                self.plan_apart(plan, unit.feeder.nodes if unit.feeder else [])
                self.bare.plan(plan)
                return self.plan_apart(plan, unit.after)
            residual = plan.dense(plan.view(unit.residual)).reshaped(shape)
        plan.store(self.y, plan.reshape(self.compute(plan, shape, residual), plan.shape(self.y)))


def _rows(Planner plan, view):
    """As a matrix whose rows are contiguous."""
    shape = prod(view.shape[:-1]), view.shape[-1]
    rows = plan.reshape(view, shape)
    return rows if rows.strides[1] == 1 or shape[1] == 1 else plan.dense(view).reshaped(shape)


class FullyConnected(Weighted):
    def pack(self, filters):
        return [Direct(filters.as_image(), self.unit, self.machine)]

    def compute(self, Planner plan, shape, residual):
        product, quantization = self.products[0], None
        x, y = _rows(plan, self.read(plan, self.x)), plan.new(shape, product.dtype)
        if self.layer.dynamic and not self.on_bytes:
            # Weights that the byte kernels do not take meet the codes' real values.
            decode = product.arithmetic is Arithmetic.FLOAT
            key = self.x, self.layer.dynamic, decode
            if key not in plan.shared:
                plan.shared[key] = self.quantize(plan, plan.dense(x), decode)
            x, quantization = plan.shared[key]
        product.add_rows(plan, x, _rows(plan, y), residual, quantization)
        return y

    def quantize(self, Planner plan, x, decode):
        rows = x.shape[0] if self.layer.dynamic is layers.Dynamic.PER_ROW else 1
        y, quantization = plan.new(x.shape, x.dtype if decode else _UINT8), plan.new((rows,), _PAIR)
        cdef DynamicQuantizeArgs* args = <DynamicQuantizeArgs*>plan.step(
            "quantize_dynamically", sizeof(DynamicQuantizeArgs), plan.tiles(0.4 * x.size, rows)
        )
        args.x, args.y, args.quantization = plan.ref(x), plan.ref(y), plan.ref(quantization)
        args.rows, args.length, args.decode = rows, x.size // rows, decode
        plan.need_scratch(args.length if decode else 0)
        return y, None if decode else quantization


class Windowed(Weighted):
    """One spatial axis is made two by inserting another at `new_axis`."""

    new_axis = None

    def planar(self, values, filler, first=0):
        if self.new_axis is None:
            return tuple(values)
        return (*values[: first + self.new_axis], filler, *values[first + self.new_axis :])

    def planar_filters(self, filters, across):
        if filters.weights.ndim == 3:
            self.new_axis = 0 if across else 1
        window = self.layer.window
        self.strides = self.planar(window.strides, 1)
        self.dilations = self.planar(window.dilations, 1)
        return filters.as_image(self.planar(filters.weights.shape[1:-1], 1))

    def image(self, Planner plan):
        x = self.read(plan, self.x)
        return plan.reshape(x, self.planar(x.shape, 1, 1))


class Conv(Windowed):
    @staticmethod
    def refusal(node):
        reason = Weighted.refusal(node)
        if not reason and is_depthwise(node) and arithmetic_of(node) is Arithmetic.BYTES:
            zero_points = filters_of(node).zero_points
            if np.ptp(zero_points) or zero_points[0] == -128:
                return "depthwise weights need one zero point, above their lowest code"
        return reason

    def prepare(self):
        self.feeder = self.unit.feeder and Conv(self.unit.feeder, self.machine)
        self.weight_bytes = self.feeder.weight_bytes if self.feeder else 0
        super().prepare()

    def pack(self, filters):
        unit, machine, groups = self.unit, self.machine, self.layer.groups
        # A signal of few channels lies across, so that a run of the window is long.
        across = is_depthwise(self.node) or filters.weights.shape[-1] < 16
        filters = self.planar_filters(filters, across)
        self.kernel = filters.weights.shape[1:3]
        if is_depthwise(self.node):
            return [Depthwise(filters, unit, machine)]
        if groups == 1 and self.kernel == (3, 3) and self.strides == self.dilations == (1, 1):
            sizes = (self.node.output.info.shape or (None,))[1:3]
            side = winograd_side(filters, sizes if sizes and is_static(sizes) else None)
            if side:
                return [Winograd(filters, unit, machine, side)]
        return [
            Direct(part, unit, machine, self.dilations[1])
            for part in merged_groups(filters, groups, machine.lanes)
        ]

    def geometry(self, Planner plan, channels):
        x, y = plan.shape(self.x), plan.shape(self.node.output)
        pads = self.layer.window.pads(x[1:-1], self.node.inputs[1].shape[1:-1])
        return geometry_of(
            self.planar((*x[:-1], channels), 1, 1), self.planar(y, 1, 1), self.kernel,
            self.strides, self.dilations, self.planar([before for before, _ in pads], 0),
        )

    def compute(self, Planner plan, shape, residual):
        first = self.products[0]
        result = plan.new(shape, first.dtype)
        y = result.reshaped(self.planar(shape, 1, 1))
        if self.feeder and self.joins_feeder(plan):
            first.add(plan, self.stage(plan, True), y, residual)
            return result
        self.plan_feeder(plan)
        if isinstance(first, Direct):
            self.add_groups(plan, y, residual)
        else:
            first.add(plan, self.stage(plan, False), y, residual)
        return result

    def plan_feeder(self, Planner plan):
        if self.feeder:
            before, plan.node = plan.node, self.feeder.node
            self.feeder.plan(plan)
            plan.node = before

    def stage(self, Planner plan, joined):
        """Of the only product. Unless it is `joined`, the feeder has been planned."""
        first, feeder = self.products[0], self.feeder
        channels = first.columns if isinstance(first, Depthwise) else plan.shape(self.x)[-1]
        geometry = self.geometry(plan, channels)
        if joined:
            joins_next = feeder.feeder and feeder.joins_feeder(plan)
            if not joins_next:
                feeder.plan_feeder(plan)
            return Stage.of(first, geometry, None, feeder.stage(plan, joins_next))
        x = self.image(plan)
        if channels > x.shape[-1]:  # a depthwise layer's channel, once for each of its filters
            x = x.with_layout((*x.shape, channels // x.shape[-1]), (*x.strides, 0))
        return Stage.of(first, geometry, plan.dense(x).reshaped((*x.shape[:3], channels)), None)

    def joins_feeder(self, Planner plan):
        """Whether computing the feeder a band at a time pays, for these sizes."""
        first, before, shape = self.products[0], self.feeder.products[0], plan.shape(self.x)
        fed_bytes, is_column = prod(shape) * self.x.dtype.itemsize, shape[2] == 1
        if self.feeder.on_bytes != self.on_bytes or isinstance(before, Winograd) or is_column:
            return False
        if isinstance(first, Direct):
            return fed_bytes > 2 * first.weight_bytes
        window_bytes = fed_bytes // (shape[0] * shape[1]) * (3 * self.strides[0] + self.kernel[0])
        roomy = window_bytes + before.weight_bytes < 1.4 * FAR_BYTES
        return roomy and fed_bytes > self.machine.bytes_to_chain * self.machine.threads

    def add_groups(self, Planner plan, y, residual):
        x, channel, column = self.image(plan), 0, 0
        if x.strides[3] != 1 and x.shape[3] > 1:
            x = plan.dense(x)
        pointwise = self.kernel == self.strides == (1, 1) and x.shape[:3] == y.shape[:3]
        for product in self.products:
            inputs = x.sliced(3, range(channel, channel + product.channels))
            columns = range(column, column + product.columns)
            added = residual and residual.sliced(-1, columns)
            if pointwise:
                product.add_rows(
                    plan, _rows(plan, inputs), _rows(plan, y).sliced(1, columns), added
                )
            else:
                stage = Stage.of(product, self.geometry(plan, product.channels), inputs, None)
                product.add(plan, stage, y.sliced(3, columns), added)
            channel, column = channel + product.channels, columns.stop


class ConvTranspose(Windowed):
    """An ordinary convolution computes every position within a stride as channels."""

    @staticmethod
    def refusal(node):
        return "it has no grouped kernel" if node.layer.groups > 1 else Weighted.refusal(node)

    def pack(self, filters):
        filters = as_subpixel(self.planar_filters(filters, False), self.strides, self.dilations)
        self.kernel = filters.weights.shape[1:3]
        return [Direct(filters, self.unit, self.machine)]

    def compute(self, Planner plan, shape, residual):
        product, x = self.products[0], plan.dense(self.image(plan))
        sizes, kernel = plan.shape(self.x)[1:-1], self.node.inputs[1].shape[1:-1]
        starts = self.planar(self.layer.pads_before(sizes, kernel, shape[1:-1]), 0)
        batch, height, width, channels = self.planar(shape, 1, 1)
        (stride_y, stride_x), ones = self.strides, (1, 1)
        rows, columns = -(-(starts[0] + height) // stride_y), -(-(starts[1] + width) // stride_x)
        cells = plan.new((batch, rows, columns, product.columns), product.dtype)
        pads = self.kernel[0] - 1, self.kernel[1] - 1
        geometry = geometry_of(x.shape, cells.shape, self.kernel, ones, ones, pads)
        product.add(plan, Stage.of(product, geometry, x, None), cells)
        split = cells.reshaped((batch, rows, columns, stride_y, stride_x, channels))
        split = split.transposed((0, 1, 3, 2, 4, 5))
        whole = plan.reshape(split, (batch, rows * stride_y, columns * stride_x, channels))
        for axis, start, size in zip((1, 2), starts, (height, width)):
            whole = whole.sliced(axis, range(start, start + size))
        return plan.reshape(whole, shape)
