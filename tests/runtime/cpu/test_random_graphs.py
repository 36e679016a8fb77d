import numpy as np
import pytest

from support.agreement import check_graph
from support.edge_graphs import check_edge_graph


@pytest.mark.parametrize("first_seed", range(1000, 1300, 100))
def test_optimized_cpu_agrees_with_unoptimized_reference(first_seed):
    verdicts = {check_graph(seed) for seed in range(first_seed, first_seed + 100)}
    assert verdicts == {"equal", "rounding"}


@pytest.mark.parametrize("first_seed", [0, 500])
def test_no_rewrite_shows_at_the_edges(first_seed):
    for seed in range(first_seed, first_seed + 500):
        check_edge_graph(seed)


@pytest.mark.parametrize("seed", range(0, 18, 3))
def test_one_element_that_is_off_in_its_fourth_digit_does_not_pass_as_rounding(seed):
    def spoil(results):
        results[0].flat[np.abs(results[0]).argmax()] *= 1.0005
        return results

    with pytest.raises(AssertionError):
        check_graph(seed, spoil)


@pytest.mark.parametrize("seed", range(6))
def test_results_that_are_a_tenth_too_small_do_not_pass_as_rounding(seed):
    with pytest.raises(AssertionError, match="noise="):
        check_graph(seed, lambda results: [(0.9 * array).astype(array.dtype) for array in results])
