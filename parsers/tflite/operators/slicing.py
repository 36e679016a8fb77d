"""Converts slices and reversals into the Slice layer, which has starts, ends, axes and steps.

STRIDED_SLICE's masks are resolved at load. Its bounds may be computed, so they are edited by
layers, which fold away when the bounds are constants.
"""

from ....runtime.network import Tensor, Unknown, constant, ints, layers, require
from ....runtime.network.layers import END, Op
from ..operation import Operation
from .registry import builtin


@builtin("SLICE")
def slice_(op: Operation, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    begin, size = op.vector(begin), op.vector(size)
    ends = op.binary(Op.ADD, begin, size)
    if size.value is None and size.sizes is None:
        ends = op.add(layers.Select(), op.binary(Op.LESS, size, 0), ints(END), ends)
    else:
        require(len(ends.dims) == len(size.dims), "begin and size differ in length")
        rests = {at: END for at, count in enumerate(size.dims) if count == -1}
        ends = _pick(op, ends, list(range(len(size.dims))), rests)
    sliced = op.add(layers.Slice(), x, begin, ends)
    if size.value is not None and begin.value is not None and sliced.info.shape is not None:
        for wanted, found in zip(size.ints, sliced.shape, strict=False):
            require(wanted in (-1, found) or not isinstance(found, int), "it reaches past the end")
    return sliced


def _pick(op: Operation, values: Tensor, positions: list[int], fixed: dict[int, int]) -> Tensor:
    """Return the elements at these positions, but with `fixed` values for some positions."""
    if values.value is not None:
        return ints([fixed.get(at, values.ints[at]) for at in positions])
    if all(at in fixed for at in positions):
        return ints([fixed[at] for at in positions])
    count = len(values.dims)
    table = op.concat([values, ints([fixed.get(at, 0) for at in range(count)])])
    return op.add(layers.Gather(), table, ints([at + count * (at in fixed) for at in positions]))


def _bits(mask: int, count: int) -> set[int]:
    return {at for at in range(count) if mask >> at & 1}


@builtin("STRIDED_SLICE")
def strided_slice(
    op: Operation,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    begin, end, strides = op.vector(begin), op.vector(end), op.vector(strides)
    count = len(begin.dims)
    require(count == len(end.dims) == len(strides.dims), "begin, end and strides differ in length")
    ellipses = _bits(ellipsis_mask, count)
    new = _bits(new_axis_mask, count) - ellipses
    shrunk = _bits(shrink_axis_mask, count) - ellipses - new
    cut = [at for at in range(count) if at not in ellipses | new]
    require(len(ellipses) <= 1, "it has more than one ellipsis")
    skipped = x.rank - len(cut) if ellipses else 0
    require(skipped >= 0, "it cuts more axes than the input has")

    def axis(at: int, absent: set[int]) -> int:
        """Return the axis of entry `at`, in a tensor that has none for the `absent` entries."""
        return sum(skipped if i in ellipses else i not in absent for i in range(at))

    def open_ends(mask: int, forward: int, backward: int) -> dict[int, int]:
        return {at: forward if strides.ints[at] > 0 else backward for at in _bits(mask, count)}

    starts = _pick(op, begin, cut, open_ends(begin_mask, 0, -1))
    ends = _pick(op, end, cut, open_ends(end_mask, END, -END))
    if offset and cut:
        sizes = op.join([op.size(x, axis(at, new)) for at in cut])
        found = _ends_by_length(
            op, starts, _pick(op, end, cut, {}), sizes, [strides.ints[at] for at in cut]
        )
        ends = op.net.where(constant([bool(end_mask >> at & 1) for at in cut]), ends, found)
    if shrunk:
        ends = _one_past(op, starts, ends, [at in shrunk for at in cut])
    steps = _pick(op, strides, cut, dict.fromkeys(shrunk, 1))
    if cut:
        x = op.add(layers.Slice(), x, starts, ends, ints([axis(at, new) for at in cut]), steps)
    x = op.squeeze(x, *(axis(at, new) for at in sorted(shrunk)))
    return op.unsqueeze(x, *(axis(at, shrunk) for at in sorted(new)))


def _ends_by_length(
    op: Operation, starts: Tensor, lengths: Tensor, sizes: Tensor, steps: list[int]
) -> Tensor:
    """Return ends that count each length from its start, wrapped and clamped to its axis."""
    net, lowest = op.net, ints([-(step < 0) for step in steps])
    starts = net.where(net.binary(Op.LESS, starts, 0), net.plus(starts, sizes), starts)
    starts = net.binary(Op.MIN, net.binary(Op.MAX, starts, lowest), net.plus(sizes, lowest))
    ends = net.plus(starts, lengths)
    return net.where(net.binary(Op.LESS, ends, 0), ints(-END), ends)


def _one_past(op: Operation, starts: Tensor, ends: Tensor, single: list[bool]) -> Tensor:
    """Return the ends, moved to take just one element where `single` says so."""
    is_last = op.binary(Op.EQUAL, starts, -1)
    following = op.add(layers.Select(), is_last, ints(END), op.binary(Op.ADD, starts, 1))
    return op.add(layers.Select(), constant(single), following, ends)


@builtin("REVERSE_V2")
def reverse(op: Operation, x: Tensor, axes: Tensor) -> Tensor:
    axes = op.vector(axes)
    count = axes.shape[0]
    if not isinstance(count, int):
        raise Unknown
    backwards = ints([-1] * count)
    return op.add(layers.Slice(), x, backwards, ints([-END] * count), axes, backwards)
