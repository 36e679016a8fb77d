"""Products of two computed tensors, and attention."""

from math import prod

import numpy as np

from ....network import FLOAT32, layers
from ..held import float_refusal
from ..packing import panel_vectors, round_up
from ...views import merge_axes
from .base import Workload

from ..args cimport AttentionArgs, Loops, Matrix, MatMulArgs
from ..planner cimport Planner

_BAND_BYTES = 256 * 1024
_SCORE_BYTES = 32 * 1024


cdef Matrix _matrix(Planner plan, view) except *:
    return Matrix(plan.ref(view), view.strides[-2], view.strides[-1])


cdef int _batch_loops(Planner plan, Loops* loops, views) except -1:
    batch = views[0].shape[:-2]
    layouts = [view.broadcast(batch + view.shape[-2:]).strides[:-2] for view in views]
    sizes, strides = merge_axes(batch, layouts)
    return plan.fill_loops(loops, sizes, strides, 0)


def _left(Planner plan, view):
    """With contiguous rows."""
    if view.shape[-1] == 1:
        return view.with_layout(view.shape, (*view.strides[:-1], 1))
    return view if view.strides[-1] == 1 else plan.dense(view)


def _right(Planner plan, view):
    """With contiguous rows or columns."""
    return view if view.strides[-2] == 1 else _left(plan, view)


class MatMul(Workload):
    @staticmethod
    def refusal(node):
        return float_refusal((*node.inputs, node.output))

    def vectors(self, columns):
        return panel_vectors(columns, self.machine.lanes, self.machine.float_rows)

    def plan(self, Planner plan):
        if self.unit.after:
            return self.plan_attention(plan)
        a, b = [plan.real(tensor) for tensor in self.node.inputs]
        result = plan.new(plan.shape(self.y), FLOAT32)
        batch = result.shape[: len(result.shape) - (len(a.shape) > 1) - (len(b.shape) > 1)]
        a = _left(plan, plan.reshape(a, (1, a.size)) if len(a.shape) == 1 else a)
        b = _right(plan, plan.reshape(b, (b.size, 1)) if len(b.shape) == 1 else b)
        (rows, depth), columns = a.shape[-2:], b.shape[-1]
        y = result.reshaped((*batch, rows, columns))
        tiles = plan.tiles(y.size * depth / 24, prod(batch) * -(-rows // 16))
        cdef MatMulArgs* args = <MatMulArgs*>plan.step("matmul", sizeof(MatMulArgs), tiles)
        args.y, args.a, args.b = _matrix(plan, y), _matrix(plan, a), _matrix(plan, b)
        _batch_loops(plan, &args.loops, (y, a, b))
        args.rows, args.depth, args.columns = rows, depth, columns
        args.vectors, args.band = self.vectors(columns), max(_BAND_BYTES // (4 * depth), 96)
        plan.need_scratch(4 * depth * args.vectors * self.machine.lanes)
        plan.store(self.y, result)

    def plan_attention(self, Planner plan):
        unit, last = self.unit, self.unit.last
        *masking, softmax = [
            node for node in unit.after[:-1] if not isinstance(node.layer, layers.Reshaping)
        ]
        scores, result = plan.shape(softmax.output), plan.shape(self.y)
        # Reshapes between the two products may regroup the heads, but nothing may add to them.
        for node in unit.nodes[:-1]:
            if plan.shape(node.output)[-2:] != scores[-2:] or prod(plan.shape(node.output)) != prod(
                scores
            ):
                return self.plan_apart(plan, unit.nodes)
        if result[:-2] != plan.shape(last.inputs[0])[:-2] or len(scores) < 2:
            return self.plan_apart(plan, unit.nodes)

        def by_head(tensor, product):
            view = plan.view(tensor)
            matrix = view.shape[-2:]
            return plan.reshape(
                view.broadcast(plan.shape(product.output)[:-2] + matrix), scores[:-2] + matrix
            )

        q, shape = _left(plan, by_head(self.x, self.node)), scores[:-1] + result[-1:]
        k = _right(plan, by_head(self.node.inputs[1], self.node))
        v = _right(plan, by_head(last.inputs[1], last))
        # The heads go back where the queries had them, which is where the next layer wants them.
        order = [*np.argsort(np.negative(q.strides[:-1]), kind="stable").tolist(), len(shape) - 1]
        y = plan.new(tuple([shape[axis] for axis in order]), FLOAT32)
        y = y.transposed([order.index(axis) for axis in range(len(shape))])
        views = [y, q, k, v]
        for add in masking:
            mask = plan.view(add.inputs[add.inputs[0] is unit.operand_of(add)])
            mask = plan.reshape(mask.broadcast(plan.shape(add.output)), scores)
            views.append(mask if mask.strides[-1] in (0, 1) else plan.dense(mask))
        (queries, keys), depth, lanes = scores[-2:], q.shape[-1], self.machine.lanes
        cycles = prod(scores) * ((depth + shape[-1]) / 24 + 0.5)
        tiles = plan.tiles(cycles, prod(scores[:-2]) * -(-queries // 32))
        cdef AttentionArgs* args = <AttentionArgs*>plan.step(
            "attention", sizeof(AttentionArgs), tiles
        )
        args.y, args.q = _matrix(plan, y), _matrix(plan, q)
        args.k, args.v = _matrix(plan, k), _matrix(plan, v)
        if masking:
            args.has_mask, args.mask = True, _matrix(plan, views[4])
        _batch_loops(plan, &args.loops, views)
        args.beta, args.queries, args.keys = softmax.layer.beta, queries, keys
        args.depth, args.value_depth = depth, shape[-1]
        args.key_vectors, args.value_vectors = self.vectors(keys), self.vectors(shape[-1])
        line = round_up(keys, lanes)
        args.band = 24 if 24 * 4 * line <= _SCORE_BYTES else 16
        plan.need_scratch(
            4 * ((depth + args.band) * line + keys * round_up(shape[-1], lanes) + args.band)
        )
        plan.bind(self.y, plan.reshape(y, result))
