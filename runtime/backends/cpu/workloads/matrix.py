"""Matmuls of two computed tensors, and the attention that is fused from two of them.

Neither side is known at load, so the kernels pack the right one into scratch memory as they go, and
then use the float32 microkernel of the convolutions. Attention takes a band of queries at a time,
so that its scores stay in the cache and are never stored as a tensor.
"""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, NamedTuple

import numpy as np

from ....network import FLOAT32, INT32, INT64, DType, Node, layers
from ....network.layers import fused
from ....network.layers.fused import ScoreOp, ScoreStep
from ....network.shapes import broadcast
from ....network.tape import maximum, recorded, untraced
from ...element_types import is_bytes
from ...views import Sizes, View, merge_axes
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import product_refusal
from ..arguments.structs import MAX_SCORE_STEPS, Activation, Loops, Struct
from ..executor import Machine
from ..formats import int16
from ..formats.base import Microkernel, PanelLayout
from ..formats.packing import panel_vectors, round_up
from ..planning.planner import Planner
from .base import Workload, workload
from .candidates import NEVER, Candidate, always, cheapest
from .integer_products import can_narrow
from .products import L1_BYTES, divide_up

_BAND_BYTES = 256 * 1024
_SCORE_BYTES = 32 * 1024
_panel_vectors = recorded(panel_vectors)


class Matrix(Struct):
    data: View
    row_stride: int
    column_stride: int


class MatMulArgs(Struct):
    """The loops run over the batch. The columns of y and a are contiguous."""

    y: Matrix
    a: Matrix
    b: Matrix
    loops: Loops
    rows: int
    depth: int  # K
    columns: int
    band: int  # The rows to take at once, or for `gemv` the vectors of columns.
    vectors: int = 0
    panels: int = 0  # to pack at once
    element_bytes: int = 0

    @staticmethod
    def of(y: View, a: View, b: View, **fields: int) -> "MatMulArgs":
        return MatMulArgs(
            y=matrix_of(y),
            a=matrix_of(a),
            b=matrix_of(b),
            loops=_batch_loops(y, a, b),
            rows=a.shape[-2],
            depth=a.shape[-1],
            columns=b.shape[-1],
            **fields,
        )


class ScoreArgs(Struct):
    """This is a ScoreStep. `rows` runs over the operand, in the order of all the heads' queries."""

    op: ScoreOp
    number: float
    activation: Activation | None
    has_operand: bool = False
    operand: View | None = None
    rows: Loops | None = None
    column_stride: int = 0


class AttentionScratch(Struct):
    """These are the byte offsets of a head's packed keys and values, and of a band's rows."""

    keys: int
    values: int
    scores: int
    totals: int  # what each row of scores has yet to be divided by
    copies: int = 0  # a band's queries or scores, as int16


class AttentionArgs(Struct):
    """The loops run over the heads. k is [head size, keys]."""

    y: Matrix
    q: Matrix
    k: Matrix
    v: Matrix
    loops: Loops
    step_count: int
    steps: Annotated[Sequence[ScoreArgs], MAX_SCORE_STEPS]
    queries: int
    keys: int
    head_size: int
    value_size: int
    packs_keys: bool
    packs_values: bool
    key_vectors: int
    value_vectors: int
    band: int  # queries to take at once
    line: int  # the floats that a row of scores takes
    scratch: AttentionScratch
    # These say which of the two matmuls are in int16, and how their rows are then copied.
    rounds_keys: bool = False
    rounds_values: bool = False
    key_layout: PanelLayout | None = None
    value_layout: PanelLayout | None = None


def matrix_of(view: View) -> Matrix:
    return Matrix(data=view, row_stride=view.strides[-2], column_stride=view.strides[-1])


def _batch_loops(*views: View) -> Loops:
    batch = views[0].shape[:-2]
    layouts = [view.broadcast(batch + view.shape[-2:]).strides[:-2] for view in views]
    return Loops.of(*merge_axes(batch, layouts))


def with_contiguous_rows(plan: Planner, view: View) -> View:
    if view.shape[-1] == 1:
        return view.with_layout(view.shape, (*view.strides[:-1], 1))
    return view if view.strides[-1] == 1 else plan.dense(view)


def _right(plan: Planner, view: View) -> View:
    """Return a right side whose rows or columns are contiguous."""
    return view if view.strides[-2] == 1 else with_contiguous_rows(plan, view)


def panel_width(columns: int, machine: Machine) -> int:
    """Return a float32 panel's width in vectors."""
    return _panel_vectors(columns, machine.lanes, machine.float_rows)


def accumulator_dtype(dtype: DType) -> DType:
    """Return the dtype to accumulate in. Narrower integers wrap alike, once they are cast back."""
    return dtype if dtype.kind == "f" else INT64 if dtype.itemsize > 4 else INT32


# Each plan chooses from this table. The subject is the output's view.
MATMUL = (
    # The right side is packed into panels, a few at a time, for the GEMM microkernel.
    Candidate("matmul", always, 2),
    # With one row or one column, nothing is read twice, so both sides are read in place.
    Candidate("gemv", lambda y: y.dtype == FLOAT32 and 1 in y.shape[-2:], 1),
)


def _swap_last(view: View) -> View:
    rank = len(view.shape)
    return view.transposed((*range(rank - 2), rank - 1, rank - 2))


def _add_gemv(plan: Planner, y: View, a: View, b: View) -> None:
    """Multiply one row by a matrix, for each item of the batch. y's row is contiguous."""
    a, b, lanes = with_contiguous_rows(plan, a), _right(plan, b), plan.machine.lanes
    (k, columns), band = b.shape[-2:], L1_BYTES // (8 * lanes)
    args = MatMulArgs.of(y, a, b, band=band)
    tiles = plan.tiles(y.size * k / 6, prod(y.shape[:-2]) * divide_up(columns, 4 * lanes))
    plan.step("gemv", args, tiles, scratch=4 * band * lanes)


def as_matrices(plan: Planner, a: View, b: View) -> tuple[View, View]:
    """Take a vector on the left as a row, and one on the right as a column."""
    a = plan.reshape(a, (1, a.size)) if len(a.shape) == 1 else a
    return a, plan.reshape(b, (b.size, 1)) if len(b.shape) == 1 else b


def new_product(plan: Planner, a: View, b: View, dtype: DType) -> View:
    batch: Any = broadcast(a.shape[:-2], b.shape[:-2])
    return plan.new((*batch, a.shape[-2], b.shape[-1]), dtype)


def add_matmul(plan: Planner, a: View, b: View) -> View:
    """Multiply matrices that have an accumulator's dtype, and whose batch axes broadcast."""
    (rows, k), columns, machine = a.shape[-2:], b.shape[-1], plan.machine
    y, is_float = new_product(plan, a, b, a.dtype), a.dtype == FLOAT32
    if cheapest(MATMUL, y, machine).name == "gemv":
        _add_gemv(plan, *((y, a, b) if rows == 1 else map(_swap_last, (y, b, a))))
        return y
    a, b = with_contiguous_rows(plan, a), (_right if is_float else with_contiguous_rows)(plan, b)
    vectors = panel_width(columns, machine)
    panel_bytes = 4 * k * vectors * machine.lanes
    args = MatMulArgs.of(
        y,
        a,
        b,
        vectors=vectors,
        panels=maximum(L1_BYTES // panel_bytes, 1),
        band=maximum(_BAND_BYTES // (4 * k), 96),
        element_bytes=a.dtype.itemsize,
    )
    units = prod(y.shape[:-2]) * divide_up(rows, 16)
    tiles = plan.tiles(y.size * k / (24 if is_float else 6), units)
    scratch = args.panels * panel_bytes
    plan.step("matmul" if is_float else "matmul_integers", args, tiles, scratch)
    return y


def _is_all_bytes(node: Node) -> bool:
    return all(map(is_bytes, (*node.operands, node.output)))


@workload(layers.MatMul)
class MatMulWorkload(Workload[layers.MatMul]):
    candidates = (
        # An int32 matmul of a constant and a tensor that was cast from 8 bits is an int8 GEMM.
        Candidate("narrowed", can_narrow, 1, "integer_products.NarrowedWorkload"),
        Candidate("matmul_int8", _is_all_bytes, 1, "matrix_int8.Int8MatMulWorkload"),
        Candidate("matmul", always, 2, "matrix.UnpackedMatMulWorkload"),
    )

    @staticmethod
    def refusal(node: Node) -> str | None:
        return product_refusal((*node.inputs, node.output))


class UnpackedMatMulWorkload(Workload[layers.MatMul]):
    def plan(self, plan: Planner) -> None:
        a, b = map(plan.real, self.node.operands)
        a, b = (plan.cast(side, accumulator_dtype(a.dtype)) for side in (a, b))
        y = add_matmul(plan, *as_matrices(plan, a, b))
        plan.store(self.y, plan.reshape(y, plan.shape(self.y)))


class _Operands(NamedTuple):
    """This is what the choice of an attention kernel depends on."""

    queries: int
    has_key_rows: bool  # each key is contiguous
    has_value_rows: bool


# Each plan chooses from this table.
ATTENTION = (
    # Each head's keys and values are packed into panels, and both matmuls are GEMMs.
    Candidate("attention", always, 1),
    # A few queries do not repay packing, so keys or values that are contiguous are read in place.
    Candidate(
        "attention_gemv",
        lambda operands: operands.has_key_rows or operands.has_value_rows,
        lambda operands: 0.5 if operands.queries <= 4 else NEVER,
    ),
)


@recorded
def _choose_attention(machine: Machine, *facts: Any) -> tuple[bool, bool, bool]:
    """Return whether `attention_gemv` is chosen, and whether the keys and the values are packed.

    The choice is on the tape and sets only arguments, so one template serves every length.
    """
    operands = _Operands(*facts)
    is_gemv = cheapest(ATTENTION, operands, machine).name == "attention_gemv"
    packs_keys = not (is_gemv and operands.has_key_rows)
    return is_gemv, packs_keys, not (is_gemv and operands.has_value_rows)


@workload(fused.Attention)
class AttentionWorkload(Workload[fused.Attention]):
    def prepare(self) -> None:
        self.first, *_, self.last = self.layer.body.nodes

    def suits(self, plan: Planner) -> bool:
        """Return whether the steps at most regroup the rows of scores, and add none to them."""
        scores, weights = plan.shape(self.first.output), plan.shape(self.last.operands[0])
        between = [weights, *(plan.shape(step.scores) for step in self.layer.steps)]
        same_rows = all(one[-1:] == scores[-1:] and prod(one) == prod(scores) for one in between)
        sinks = (step.operand for step in self.layer.steps if step.op is ScoreOp.SOFTMAX)
        if any(sink and plan.shape(sink)[-1] != 1 for sink in sinks):
            return False
        return same_rows and weights[-2] == scores[-2] and plan.shape(self.y)[:-2] == weights[:-2]

    def plan(self, plan: Planner) -> None:
        *heads, queries, keys = plan.shape(self.first.output)
        q = with_contiguous_rows(plan, self._by_head(plan, self.first, 0))
        k = _right(plan, self._by_head(plan, self.first, 1))
        v = _right(plan, self._by_head(plan, self.last, 1))
        head_size, value_size, lanes = q.shape[-1], v.shape[-1], self.machine.lanes
        y = laid_out_like(plan, q, (*heads, queries, value_size))
        steps = [_step(plan, step) for step in self.layer.steps]
        has_sink = any(step.op is ScoreOp.SOFTMAX and step.has_operand for step in steps)
        line = round_up(keys + has_sink, lanes)
        band, scratch = _score_band(line), ScratchLayout()
        facts = queries, k.strides[-2] == 1, v.strides[-1] == 1
        is_gemv, packs_keys, packs_values = _choose_attention(self.machine, *facts)
        # A template has one name for a step, so with a free number of queries it has the usual one.
        kernel = "attention_gemv" if is_gemv is True else "attention"
        layout = AttentionScratch(
            keys=scratch.add(head_size * line, FLOAT32),
            values=scratch.add(keys * round_up(value_size, lanes), FLOAT32),
            scores=scratch.add(band * line, FLOAT32),
            totals=scratch.add(band, FLOAT32),
        )
        args = AttentionArgs(
            y=matrix_of(y),
            q=matrix_of(q),
            k=matrix_of(k),
            v=matrix_of(v),
            loops=_batch_loops(y, q, k, v),
            step_count=len(steps),
            steps=steps,
            queries=queries,
            keys=keys,
            head_size=head_size,
            value_size=value_size,
            packs_keys=packs_keys,
            packs_values=packs_values,
            key_vectors=panel_width(keys, self.machine),
            value_vectors=panel_width(value_size, self.machine),
            band=band,
            line=line,
            scratch=layout,
        )
        if (
            self.machine.uses_int16
            and self.y not in self.machine.sensitive_tensors
            and is_gemv is not True
        ):
            kernel = "attention_int16"
            _round_to_int16(args, scratch, self.machine)
        cycles = prod(heads) * queries * keys * ((head_size + value_size) / 24 + 0.5)
        tiles = plan.tiles(cycles, prod(heads) * divide_up(queries, 32))
        plan.step(kernel, args, tiles, scratch.size)
        plan.store(self.y, plan.reshape(y, plan.shape(self.y)))

    def _by_head(self, plan: Planner, product: Node, side: int) -> View:
        """Return one of a matmul's operands, with the batch axes of the scores."""
        view = plan.view(product.operands[side])
        matrix, heads = view.shape[-2:], plan.shape(self.first.output)[:-2]
        view = view.broadcast(plan.shape(product.output)[:-2] + matrix)
        return plan.reshape(view, heads + matrix)


def _round_to_int16(args: AttentionArgs, scratch: ScratchLayout, machine: Machine) -> None:
    """Have the kernel multiply in int16, wherever that pays."""
    queries, keys = args.queries, args.keys
    args.rounds_keys = _pays_in_int16(machine, args.packs_keys, queries, keys, args.head_size)
    args.rounds_values = _pays_in_int16(machine, args.packs_values, queries, args.value_size, keys)
    # The int16 microkernel has fewer widths, and the float32 one serves any of them.
    args.key_vectors = _panel_vectors(args.keys, machine.lanes, machine.byte_rows)
    args.value_vectors = _panel_vectors(args.value_size, machine.lanes, machine.byte_rows)
    layouts, size = [], 0
    for k in (args.head_size, args.keys):
        fields, copy_bytes = int16.row_copies(k, args.band, machine)
        layouts.append(PanelLayout(microkernel=Microkernel.INT16, panel_rows=k, **fields))
        size = maximum(size, copy_bytes)
    args.key_layout, args.value_layout = layouts
    args.scratch.copies = scratch.add(size, np.uint8)


@recorded
def _pays_in_int16(machine: Machine, is_packed: bool, rows: int, columns: int, k: int) -> bool:
    """Return whether enough rows share the right side to repay rounding it in each run."""
    is_possible = is_packed and rows >= 48 and 16 <= k <= int16.MAX_K
    return is_possible and int16.speedup(machine, columns, k, k) > int16.WORTHWHILE


@recorded
def _score_band(line: int) -> int:
    return 24 if 24 * 4 * line <= _SCORE_BYTES else 16


def laid_out_like(plan: Planner, queries: View, shape: Sizes) -> View:
    """Return a new output with its heads where the queries had them, as the next layer wants."""
    last = len(shape) - 1
    order = [*sorted(range(last), key=lambda axis: -untraced(queries.strides[axis])), last]
    y = plan.new(tuple(shape[axis] for axis in order))
    return y.transposed([order.index(axis) for axis in range(len(shape))])


def _step(plan: Planner, step: ScoreStep) -> ScoreArgs:
    activation = Activation.of(step.activation) if step.activation else None
    args = ScoreArgs(op=step.op, number=step.number, activation=activation)
    if step.operand:
        view, shape = plan.view(step.operand), plan.shape(step.scores)
        if view.broadcast(shape).strides[-1] not in (0, 1):
            view = plan.dense(view)
        *strides, args.column_stride = view.broadcast(shape).strides
        args.has_operand, args.operand = True, view
        args.rows = Loops.of(*merge_axes(shape[:-1], [tuple(strides)]), least_rank=1)
    return args
