"""Layers refuse inputs that parsers never give them, and that their kernels could not survive."""

import numpy as np
import pytest

from nncli.runtime.network import LayerError, constant, ints
from nncli.runtime.network.layers import Reduction, Transpose
from nncli.runtime.network.layers.attention import Append
from nncli.runtime.network.layers.tabular import CouplePairs, Trees


def ones(*shape, dtype=np.float32):
    return constant(np.ones(shape, dtype))


TREE = Trees(1, 1, 1, Reduction.SUM)
LEAF = ones(1, dtype=np.int32), ones(1)


@pytest.mark.parametrize(
    ("layer", "inputs", "cause"),
    [
        (TREE, [ones(2, 1), ones(1, 3, dtype=np.uint8), ones(1), *LEAF], "must be int32"),
        (TREE, [ones(2, 1), ones(2, 3, dtype=np.int32), ones(1), *LEAF], "differ in length"),
        (CouplePairs(3), [ones(5, 2)], "rows of pairs"),
        (Append(), [ones(1, 1, 2, 4), ones(1, dtype=np.int8), ints(2), None], "a length for each"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(layer, inputs, cause):
    with pytest.raises(LayerError, match=cause):
        layer.infer(*inputs)


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [((), {}, "needs its parameter"), (((0,), 1), {}, "takes only"), (((0,),), {"x": 1}, "only")],
)
def test_a_layer_takes_exactly_its_parameters(arguments, keywords, cause):
    with pytest.raises(TypeError, match=cause):
        Transpose(*arguments, **keywords)
