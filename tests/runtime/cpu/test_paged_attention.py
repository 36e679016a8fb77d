"""The kernels for a paged KV cache agree with the reference, and stay within their pools."""

import numpy as np
import pytest

import nncli
from nncli.runtime.network import constant
from nncli.runtime.network.layers.attention import BLOCK_TOKENS, PagedAppend, PagedAttention
from support.case_maker import Maker
from support.random_graphs import run

TABLE = [5, 2, 7, 0, 3, 6, 1, 4]
# Each is an item's offset and length: a piece of a prompt across two blocks, and three lone tokens.
ITEMS = [*((0, length) for length in range(90, 110)), (3, 1), (4, 48), (5, 144)]
BEAMS = [*[(0, 130)] * 5, (3, 7)]


def paged(layer, items, dtype=np.float32, size=64, group=1, has_bias=False, table=TABLE):
    m, count = Maker(0, "float32"), len(items)
    offsets, lengths, table = (m.given(np.array(x)) for x in (*zip(*items, strict=True), table))
    pools = [m.given(m.normal((2, 8, BLOCK_TOKENS, size)).astype(dtype)) for _ in range(2)]
    if layer.is_causal:
        new = (m.input((count, 2, 1, size)) for _ in pools)
        pools = [
            m.net.add(PagedAppend(), pool, x, lengths, offsets, table)
            for pool, x in zip(pools, new, strict=True)
        ]
    query, sinks = m.input((count, 2 * group, 1, size)), constant(m.normal(2 * group))
    bias = constant(m.normal((2 * group, 9))) if has_bias else None
    result = m.net.add(layer, query, *pools, lengths, sinks, offsets, table, bias)
    return m.net.finish([result]), m.feeds


def on(backend, graph, feeds):
    return run(graph, [x.copy() for x in feeds], (backend,))[0]


@pytest.mark.parametrize(
    ("layer", "items", "options"),
    [
        (PagedAttention(0.1), ITEMS, {"dtype": np.float16, "group": 5}),
        (PagedAttention(0.1, 2, 60), ITEMS, {"size": 20, "group": 3, "has_bias": True}),
        (PagedAttention(0.1, window=3), ITEMS, {"dtype": np.float16, "size": 6}),
        (PagedAttention(0.1, is_causal=False), BEAMS, {"dtype": np.float16, "size": 80}),
        (PagedAttention(0.1, is_causal=False), BEAMS * 2 + BEAMS[:1] * 30, {}),
    ],
)
def test_each_item_attends_to_its_own_blocks(layer, items, options, on_cpu):
    graph, feeds = paged(layer, items, **options)
    expected = on("reference", graph, feeds)
    for label, (found,) in on_cpu(graph, feeds):
        np.testing.assert_allclose(found, expected, atol=2e-5, err_msg=str(label))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("is_causal", [True, False])
@pytest.mark.parametrize(
    ("item", "table"), [((7, 49), TABLE), ((-1, 5), TABLE), ((0, -1), TABLE), ((0, 49), [0, 8])]
)
def test_blocks_outside_the_table_or_the_pool_are_refused(item, table, is_causal, backend):
    graph, feeds = paged(PagedAttention(1, is_causal=is_causal), [item], size=4, table=table)
    with pytest.raises(nncli.InputError, match="does not fit the cache"):
        on(backend, graph, feeds)
