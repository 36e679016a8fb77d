"""Optimizing a random graph keeps its results, its inputs and a valid running order."""

import numpy as np
import pytest

from nncli.runtime.backends.reference import evaluate
from nncli.runtime.optimizer import optimize
from nncli.runtime.options import Options
from support.random_graphs import STYLES, random_graph, run

# Tolerances are shares of the output's range. Integer accumulation rounds a tie differently from
# float, by one step of 255, and later layers may magnify that. Tensors that were quantized from the
# start must not change.
TOLERANCES = {"float": 1e-5, "qdq": 0.03, "quantized": 0}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_results_and_structure_hold(style, first_seed):
    removed = 0
    for seed in range(first_seed, first_seed + 50):
        graph, inputs = random_graph(seed, style, steps=16)
        expected, ports, count = run(graph, inputs), list(graph.inputs), len(graph.nodes)
        graph = optimize(graph, evaluate, Options())
        removed += count - len(graph.nodes)
        assert graph.inputs == ports
        available = set(ports)
        for node in graph.nodes:
            assert all(t in available or t.value is not None for t in node.operands), seed
            assert all(t.producer is node and t.value is None for t in node.outputs), seed
            available.update(node.outputs)
        for tensor, result, wanted in zip(graph.outputs, run(graph, inputs), expected, strict=True):
            sizes = zip(tensor.shape, result.shape, strict=True)
            assert all(a == b for a, b in sizes if isinstance(a, int)), seed
            limit = TOLERANCES[style] * max(np.abs(wanted.astype(float)).max(), 1)
            np.testing.assert_allclose(result, wanted, 0, limit, err_msg=f"{seed=}", strict=True)
    assert removed > 0
