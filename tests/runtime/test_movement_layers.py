"""Each of Arm NN's workloads that move, convert or make data is tested over dtypes and backends."""

import numpy as np
import pytest

from nncli.runtime.network import ints, layers
from nncli.runtime.network.layers import END, Coordinates, Interpolation, PadMode
from nncli.runtime.network.layers.indexing import Combine, GatherNd, ScatterNd
from support.layer_cases import FLOATS, NUMBERS, QUANTIZED, REALS, over, trial_for

MATRIX = [[1, 2, 3], [4, 5, 6]]
every_type = over(*NUMBERS)


@pytest.fixture
def t(request):
    return trial_for(request)


def real(values):
    return np.array(values, float)


def regroup(t, x, split, order):
    """Apply the first two layers of an operator that is a reshape, a transpose and a reshape."""
    return t.net.add(layers.Transpose(order), t.net.add(layers.Reshape(), x, ints(split)))


@every_type
def test_reshape(t):
    t.check(real([[1, 2], [3, 4], [5, 6]]), layers.Reshape(), t.input(MATRIX), ints([-1, 2]))


@every_type
def test_transpose(t):
    x = t.values(2, 3, 4)
    t.check(np.einsum("abc->cab", x), layers.Transpose((2, 0, 1)), t.input(x))


@every_type
def test_permute(t):
    x, destinations = t.values(2, 3, 4), (2, 0, 1)
    layer = layers.Transpose(tuple(map(destinations.index, range(3))))
    t.check(np.moveaxis(x, range(3), destinations), layer, t.input(x))


@every_type
def test_concat(t):
    expected = real([[1, 2, 3, 7], [4, 5, 6, 8]])
    t.check(expected, layers.Concat(-1), t.input(MATRIX), t.input([[7], [8]]))


@every_type
def test_splitter(t):
    expected = [real([[1], [4]]), real([[2, 3], [5, 6]])]
    t.check(expected, layers.Split(1, 2), t.input(MATRIX), ints([1, 2]))


@every_type
def test_stack(t):
    columns = [t.net.add(layers.Unsqueeze(), t.input(row), ints([1])) for row in MATRIX]
    t.check(real([[1, 4], [2, 5], [3, 6]]), layers.Concat(1), *columns)


@every_type
def test_slice(t):
    t.check(real([[5, 6]]), layers.Slice(), t.input(MATRIX), ints([1, 1]), ints([2, END]))


@every_type
def test_strided_slice(t):
    bounds = map(ints, ([-1, 0], [-END, 3], [0, 1], [-1, 2]))
    t.check(real([[4, 6], [1, 3]]), layers.Slice(), t.input(MATRIX), *bounds)


@every_type
@pytest.mark.parametrize(
    ("mode", "fill", "row"),
    [
        (PadMode.CONSTANT, None, [0, 0, 1, 2, 3, 0]),
        (PadMode.CONSTANT, -7, [-7, -7, 1, 2, 3, -7]),
        (PadMode.REFLECT, None, [3, 2, 1, 2, 3, 2]),
        (PadMode.SYMMETRIC, None, [2, 1, 1, 2, 3, 3]),
    ],
)
def test_pad(t, mode, fill, row):
    inputs = t.input(MATRIX[:1]), ints([[0, 0], [2, 1]]), fill and t.constant(fill)
    t.check(real([row]), layers.Pad(mode), *inputs)


@every_type
def test_tile(t):
    t.check(real([[1, 2, 1, 2]] * 3), layers.Tile(), t.input([[1, 2]]), ints([3, 2]))


@every_type
def test_broadcast_to(t):
    t.check(real([[[1, 1], [2, 2]]] * 3), layers.Broadcast(), t.input([[1], [2]]), ints([3, 2, 2]))


@every_type
def test_reverse_v2(t):
    bounds = map(ints, ([-1], [-END], [1], [-1]))
    t.check(real([[3, 2, 1], [6, 5, 4]]), layers.Slice(), t.input(MATRIX), *bounds)


@every_type
def test_channel_shuffle(t):
    moved = regroup(t, t.input([[1, 2, 3, 4, 5, 6]]), [1, 2, 3], (0, 2, 1))
    t.check(real([[1, 4, 2, 5, 3, 6]]), layers.Reshape(), moved, ints([1, 6]))


@every_type
def test_gather(t):
    t.check(real([[3, 1], [6, 4]]), layers.Gather(1), t.input(MATRIX), t.feed(np.int32([2, 0])))


@every_type
def test_gather_nd(t):
    t.check(real([6, 2]), GatherNd(), t.input(MATRIX), t.feed(np.int32([[1, 2], [0, 1]])))


@every_type
@pytest.mark.parametrize(
    ("combine", "row"),
    [
        (Combine.REPLACE, [2, 2, 4]),
        (Combine.ADD, [3, 2, 7]),
        (Combine.SUB, [-1, 2, -1]),
        (Combine.MAX, [2, 2, 4]),
        (Combine.MIN, [1, 2, 3]),
        (Combine.MUL, [2, 2, 12]),
    ],
)
def test_scatter_nd(t, combine, row):
    places = t.feed(np.int32([[2], [0]]))
    t.check(real(row), ScatterNd(combine), t.input([1, 2, 3]), places, t.input([4, 2]))


@over(*REALS)
@pytest.mark.parametrize(
    ("interpolation", "coordinates", "row"),
    [
        (Interpolation.LINEAR, Coordinates.ASYMMETRIC, [0, 6, 12, 12]),
        (Interpolation.LINEAR, Coordinates.ALIGN_CORNERS, [0, 4, 8, 12]),
        (Interpolation.LINEAR, Coordinates.HALF_PIXEL, [0, 3, 9, 12]),
        (Interpolation.NEAREST, Coordinates.ASYMMETRIC, [0, 0, 12, 12]),
        (Interpolation.NEAREST, Coordinates.ALIGN_CORNERS, [0, 0, 0, 12]),
        (Interpolation.NEAREST, Coordinates.TF_HALF_PIXEL, [0, 0, 12, 12]),
    ],
)
def test_resize(t, interpolation, coordinates, row):
    layer, x = layers.Resize((1, 2), interpolation, coordinates), t.input([[[[0], [12]]]])
    t.check(real([row] * 2).reshape(1, 2, 4, 1), layer, x, None, ints([2, 4]))


IMAGE = real([[1, 2, 3, 4], [5, 6, 7, 8]]).reshape(1, 2, 4, 1)
AS_DEPTH = real([[[[1, 2, 5, 6], [3, 4, 7, 8]]]])
AS_BATCH = real([[1, 3], [2, 4], [5, 7], [6, 8]]).reshape(4, 1, 2, 1)


@every_type
@pytest.mark.parametrize(
    ("x", "split", "order", "expected"),
    [
        pytest.param(IMAGE, (1, 1, 2, 2, 2, 1), (0, 1, 3, 2, 4, 5), AS_DEPTH, id="space_to_depth"),
        pytest.param(AS_DEPTH, (1, 1, 2, 2, 2, 1), (0, 1, 3, 2, 4, 5), IMAGE, id="depth_to_space"),
        pytest.param(IMAGE, (1, 1, 2, 2, 2, 1), (2, 4, 0, 1, 3, 5), AS_BATCH, id="space_to_batch"),
        pytest.param(AS_BATCH, (2, 2, 1, 1, 2, 1), (2, 3, 0, 4, 1, 5), IMAGE, id="batch_to_space"),
    ],
)
def test_blocks_of_space(t, x, split, order, expected):
    t.check(expected, layers.Reshape(), regroup(t, t.input(x), split, order), ints(expected.shape))


@every_type
@pytest.mark.parametrize("to", NUMBERS)
def test_cast(t, to):
    x = t.feed(np.array([0, 3, 100], t.dtype))
    t.compare([real([0, 3, 100])], [t.net.add(layers.Cast(np.dtype(to)), x)])


@over(*QUANTIZED)
def test_quantize(t):
    x = t.values(5, 7) / 3
    t.check(x, layers.Quantize(), t.feed(x.astype(np.float32)))


@over(*QUANTIZED)
def test_dequantize(t):
    x = t.values(5, 7) / 4
    t.compare([x], [t.net.add(layers.Dequantize(), t.input(x))])


@over(*FLOATS)
def test_convert_between_fp16_and_fp32(t):
    other = np.dtype(np.float16 if t.dtype == np.float32 else np.float32)
    t.check(real([2048, -0.5, 65504]), layers.Cast(other), t.input([2049, -0.5, 65504]))


@every_type
def test_constant(t):
    t.compare([real(MATRIX)], [t.constant(MATRIX)])


@every_type
def test_fill(t):
    t.check(real([[-3] * 3] * 2), layers.Broadcast(), t.input(-3), ints([2, 3]))


@every_type
def test_shape(t):
    t.check(np.array([2, 3]), layers.ShapeOf(), t.input(MATRIX))


@every_type
def test_rank(t):
    t.check(np.array([2]), layers.ShapeOf(), t.net.add(layers.ShapeOf(), t.input(MATRIX)))
