"""Tests the StableHLO builtins against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import nncli
from support.tflite_models import (
    Graph,
    Op,
    assert_same,
    check,
    const,
    fed,
    floats,
    options,
    result,
    run,
    save,
)

AUTO = OpResolverType.AUTO


def body(name, dtype=np.float32):
    old, new = (fed(np.zeros((), dtype)) for _ in range(2))
    if name is None:
        return Graph(inputs=[old, new], outputs=[new])
    return Graph(Op(name, [old, new], result(dtype)))


def indices(*shape, low=-2, high=8):
    return fed(np.random.default_rng(1).integers(low, high, shape).astype(np.int32))


# Each has the indices' shape, and then the options in the schema's order.
GATHERS = {
    "rows": ((4, 1), [1, 2], [0], [0], 1, [1, 5, 4]),
    "implied index axis": ((2, 3), [2, 3], [0], [0], 2, [1, 3, 4]),
    "windows": ((2, 3, 2), [2, 3], [0], [1, 0], 2, [1, 2, 2]),
    "index axis first": ((2, 3), [0, 1, 3], [], [2, 0], 0, [3, 5, 2]),
    "one start": ((3,), [0, 1, 2], [], [0, 1, 2], 0, [2, 2, 2]),
}


def gathered(x, starts, offset_dims, collapsed, index_map, index_axis, sizes):
    """Compute a gather as StableHLO's specification defines it, one window at a time."""
    starts = starts[..., None] if index_axis == starts.ndim else np.moveaxis(starts, index_axis, -1)
    windows = []
    for start in starts.reshape(-1, len(index_map)):
        corner = np.zeros(x.ndim, int)
        corner[index_map] = start
        corner = corner.clip(0, np.subtract(x.shape, sizes))
        windows.append(x[tuple(map(slice, corner, corner + sizes))].squeeze(tuple(collapsed)))
    y = np.reshape(windows, starts.shape[:-1] + windows[0].shape)
    return np.moveaxis(y, range(starts.ndim - 1, y.ndim), offset_dims)


@pytest.mark.parametrize("name", GATHERS)
def test_gather_clamps_its_starts(name):
    """LiteRT reads outside its input for a negative start, so it checks only starts that fit."""
    shape, *values = GATHERS[name]
    fields = "offset_dims collapsed_slice_dims start_index_map index_vector_dim slice_sizes"
    settings = options("StablehloGather", **dict(zip(fields.split(), values, strict=True)))
    x, starts = fed(floats(6, 5, 4)), indices(*shape)
    expected = gathered(x.value, starts.value, *values)
    graph = Graph(Op("STABLEHLO_GATHER", [x, starts], result(shape=expected.shape), settings))
    assert_same(run(graph), [expected])
    if name in ("rows", "windows"):
        starts.value = starts.value.clip(0, 3)
        check(graph, kernels=AUTO)


# Each has the shapes of the indices and the updates, and then the options in the schema's order.
SCATTERS = {
    "rows": ((4, 1), (4, 5, 4), [1, 2], [0], [0], 1),
    "a cache's positions": ((3,), (6, 3, 4), [0, 2], [1], [1], 1),
    "windows": ((2, 3, 2), (2, 3, 2, 2), [2, 3], [0], [1, 0], 2),
    "elements": ((3, 9), (9,), [], [0, 1, 2], [2, 0, 1], 0),
}


@pytest.mark.parametrize("combine", [None, "ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("name", SCATTERS)
def test_scatter_drops_what_falls_outside(name, combine):
    shape, updates, *values = SCATTERS[name]
    fields = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim"
    settings = options("StablehloScatter", **dict(zip(fields.split(), values, strict=True)))
    settings.updateComputationSubgraphIndex = 1
    inputs = [fed(floats(6, 5, 4)), indices(*shape, low=-1, high=6), fed(floats(*updates))]
    main = Graph(Op("STABLEHLO_SCATTER", inputs, None, settings))
    check(main, body(combine and f"STABLEHLO_{combine}"), kernels=AUTO)


def test_a_scatter_with_another_body_is_refused():
    settings = options("StablehloScatter", update_computation_subgraph_index=1)
    main = Graph(Op("STABLEHLO_SCATTER", [fed(floats(2)), [0], floats(1)], None, settings))
    with pytest.raises(nncli.UnsupportedError, match="its body must be one sum"):
        nncli.load(save(main, body("SUB")))


@pytest.mark.parametrize(
    ("low", "high", "interior"), [([1, 2], [0, 3], [0, 0]), ([-1, 2], [2, -3], [2, 1])]
)
def test_pad(low, high, interior):
    settings = options(
        "StablehloPad", edge_padding_low=low, edge_padding_high=high, interior_padding=interior
    )
    inputs = [fed(floats(3, 4)), fed(np.float32(7))]
    check(Graph(Op("STABLEHLO_PAD", inputs, None, settings)), kernels=AUTO)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("STABLEHLO_ADD", np.float32), ("STABLEHLO_MAXIMUM", np.int32), ("LOGICAL_OR", bool)],
)
def test_reduce_window(name, dtype):
    settings = options(
        "StablehloReduceWindow",
        window_dimensions=[2, 3],
        window_strides=[2, 1],
        base_dilations=[1, 2],
        window_dilations=[3, 1],
        padding=[2, 1, -1, 2],
        body_subgraph_index=1,
    )
    x = (floats(6, 5) * 3).clip(0).astype(dtype)
    inputs = [fed(x), const(np.array(dtype is not bool, dtype))]
    main = Graph(Op("STABLEHLO_REDUCE_WINDOW", inputs, result(dtype), settings))
    check(main, body(name, dtype), kernels=AUTO)


def test_case_takes_the_last_branch_for_an_index_out_of_range():
    settings = options("StablehloCase", branch_subgraph_indices=[1, 2, 3])
    index, x = fed(np.int32(0), name="index"), fed(floats(3), name="x")
    main = Graph(Op("STABLEHLO_CASE", [index, x], result(shape=(3,)), settings))
    branches = [Graph(Op(n, [fed(floats(3))], result(shape=(3,)))) for n in ("NEG", "ABS", "EXP")]
    feeds = [{"index": np.array(n, np.int32), "x": x.value} for n in (0, 1, 2, 3, -1)]
    check(main, *branches, feeds=feeds, kernels=AUTO)


@pytest.mark.parametrize(("algorithm", "size"), [(0, 2), (1, 3), (2, 2)])
@pytest.mark.parametrize("dtype", [np.uint32, np.int64])
def test_random_bits(algorithm, size, dtype):
    state = fed(np.uint64([2**62 + 12345, 2**32 - 2, 99][:size]))
    outputs = [result(np.uint64, shape=(size,)), result(dtype, shape=(3, 5))]
    settings = options("StablehloRngBitGenerator", algorithm=algorithm)
    check(Graph(Op("STABLEHLO_RNG_BIT_GENERATOR", [state], outputs, settings)), kernels=AUTO)
