"""Pooling, resizing, and the boxes of a detector."""

from math import prod

import numpy as np

from ....network import FLOAT32, UNBOUNDED, layers, require
from ...planning import BYTES_TO_MAKE_TAP
from ...reference.resize import axis_taps
from ..held import held_bounds, is_bytes, is_movable, float_refusal
from .base import Workload
from .reduction import add_reduce

from ..args cimport DetectionArgs, PoolArgs, ResizeArgs, Tap
from ..planner cimport Planner
from .products cimport geometry_of

_TAP = np.dtype([("first", np.int32), ("second", np.int32), ("weight", np.float32)])


def _counts(layer, sizes, positions, pads):
    """How many elements each window averages."""
    counts, window = np.ones((), np.float32), layer.window
    for axis, (before, after) in enumerate(pads):
        low, high = (-before, sizes[axis] + after) if layer.count_padding else (0, sizes[axis])
        starts = np.arange(positions[axis]) * window.strides[axis] - before
        first, end = [
            np.clip(-((starts - edge) // window.dilations[axis]), 0, layer.kernel[axis])
            for edge in (low, high)
        ]
        counts = np.multiply.outer(counts, (end - first).astype(np.float32))
    return counts


class Pool(Workload):
    @staticmethod
    def refusal(node):
        if len(node.layer.kernel) > 2:
            return "it pools over one or two axes only"
        if node.layer.pooling is layers.Pooling.L2:
            return "it has no kernel for L2 pooling"
        return Workload.refusal(node)

    def plan(self, Planner plan):
        layer, shape, sizes = self.layer, plan.shape(self.y), plan.shape(self.x)[1:-1]
        window, is_max = layer.window, layer.pooling is layers.Pooling.MAX
        pads = window.pads(sizes, layer.kernel)
        whole = sizes == layer.kernel and not np.any(pads) and prod(shape[1:-1]) == 1
        if whole and not is_max and layer.clamp == UNBOUNDED:
            axes = list(range(1, len(shape) - 1))
            return plan.store(
                self.y, add_reduce(plan, layers.Reduction.MEAN, plan.real(self.x), axes, shape)
            )
        on_bytes = is_max and is_bytes(self.x) and self.x.info.encoding == self.y.info.encoding
        x = plan.dense(plan.view(self.x) if on_bytes else plan.real(self.x))
        y, extra = plan.new(shape, x.dtype), 2 - len(sizes)
        kernel = "max_pool_bytes" if on_bytes else "max_pool_floats" if is_max else "average_pool"
        pixel_bytes = max(shape[-1] * x.dtype.itemsize, 64)  # a load takes a whole vector
        cycles = prod(shape[:-1]) * prod(layer.kernel) * pixel_bytes / 40
        rows = prod(shape[:-2])
        cdef PoolArgs* args = <PoolArgs*>plan.step(
            kernel, sizeof(PoolArgs), plan.tiles(cycles, rows)
        )
        args.x, args.y, ones = plan.ref(x), plan.ref(y), (1,) * extra
        args.geometry = geometry_of(
            x.shape[:1] + ones + x.shape[1:], shape[:1] + ones + shape[1:], ones + layer.kernel,
            ones + window.strides, ones + window.dilations,
            (0,) * extra + tuple([p[0] for p in pads]),
        )
        args.low, args.high = held_bounds(self.y, layer.clamp) if on_bytes else layer.clamp
        if not is_max:
            plan.reserve(16 * prod(shape[1:-1]))
            shares = 1 / np.maximum(_counts(layer, sizes, shape[1:-1], pads), 1)
            args.shares = <float*>plan.keep(np.ascontiguousarray(shares, np.float32))
        plan.store(self.y, y)


def _copies(node):
    """Whether the output is the input's own elements."""
    nearest = node.layer.interpolation is layers.Interpolation.NEAREST
    x = node.inputs[0]
    return nearest and is_movable(x) and x.info.encoding == node.output.info.encoding


class Resize(Workload):
    """Two adjacent axes at a time, as the rows and columns of an image."""

    @staticmethod
    def refusal(node):
        layer = node.layer
        if layer.interpolation is layers.Interpolation.CUBIC or layer.antialias:
            return "it has no cubic or antialiased kernel"
        if layer.coordinates is layers.Coordinates.CROP:
            return "it has no kernel that crops"
        return None if _copies(node) else Workload.refusal(node)

    def taps(self, Planner plan, axis):
        layer, size, count = self.layer, plan.shape(self.x)[axis], plan.shape(self.y)[axis]
        scales = plan.actual.get(self.node.input(1), self.node.input(1))
        scale = float(scales.value.ravel()[layer.axes.index(axis)]) if scales else None
        require(size < 2**31, "the cpu backend cannot index so long an axis")
        plan.reserve(BYTES_TO_MAKE_TAP * count)
        indices, weights, _ = axis_taps(layer, size, count, scale)
        taps = np.empty(count, _TAP)
        taps["first"], taps["second"] = indices[:, 0], indices[:, -1]
        taps["weight"] = weights[:, -1]
        return taps

    def plan(self, Planner plan):
        as_held = _copies(self.node)
        x, axes = plan.view(self.x) if as_held else plan.real(self.x), sorted(self.layer.axes)
        while axes:
            count = 2 if axes[1:2] == [axes[0] + 1] else 1
            x = self.resize(
                plan, plan.dense(x), axes[0], [self.taps(plan, axis) for axis in axes[:count]]
            )
            axes = axes[count:]
        plan.store(self.y, x)

    def resize(self, Planner plan, x, axis, taps):
        before, after = x.shape[:axis], x.shape[axis + len(taps) :]
        y = plan.new((*before, *map(len, taps), *after), x.dtype)
        nearest = self.layer.interpolation is layers.Interpolation.NEAREST
        width = x.shape[axis + 1] if len(taps) == 2 else 1
        rows, columns = taps if len(taps) == 2 else (taps[0], np.zeros(1, _TAP))
        cdef ResizeArgs* args = <ResizeArgs*>plan.step(
            "resize_nearest" if nearest else "resize_linear", sizeof(ResizeArgs),
            plan.tiles(0.25 * y.size, prod(before) * len(rows)),
        )
        args.x, args.y = plan.ref(x), plan.ref(y)
        args.rows, args.columns = <Tap*>plan.keep(rows), <Tap*>plan.keep(columns)
        channels, ones = prod(after) * (x.dtype.itemsize if nearest else 1), (1, 1)
        image = prod(before), x.shape[axis], width, channels
        args.geometry = geometry_of(image, (0, len(rows), len(columns)), ones, ones, ones, ones)
        plan.need_scratch(0 if nearest else 8 * (len(columns) * channels + 64))
        return y


class Detection(Workload):
    @staticmethod
    def refusal(node):
        return float_refusal(node.inputs)

    def plan(self, Planner plan):
        layer = self.layer
        encodings, scores, anchors = [plan.dense(plan.real(tensor)) for tensor in self.node.inputs]
        require(prod(scores.shape[1:]) < 2**31, "the cpu backend cannot index so many scores")
        outputs = [plan.new(plan.shape(tensor), FLOAT32) for tensor in self.node.outputs]
        cdef DetectionArgs* args = <DetectionArgs*>plan.step(
            "detect", sizeof(DetectionArgs), scores.shape[0]
        )
        args.encodings, args.scores = plan.ref(encodings), plan.ref(scores)
        args.anchors = plan.ref(anchors)
        args.out_boxes, args.out_classes = plan.ref(outputs[0]), plan.ref(outputs[1])
        args.out_scores, args.out_count = plan.ref(outputs[2]), plan.ref(outputs[3])
        _, args.anchor_count, args.columns = scores.shape
        args.width, args.classes = encodings.shape[2], layer.classes
        args.per_class = layer.per_class
        args.max_detections = layer.max_detections
        args.classes_per_detection = layer.classes_per_detection
        args.detections_per_class = max(layer.detections_per_class, 0)
        args.score_threshold, args.iou_threshold = layer.score_threshold, layer.iou_threshold
        args.scales = layer.scales
        kept = (
            layer.classes * args.detections_per_class if layer.per_class else layer.max_detections
        )
        plan.need_scratch(28 * min(kept, scores.size) + 4 * (args.anchor_count + layer.classes))
        for tensor, view in zip(self.node.outputs, outputs):
            plan.store(tensor, view)
