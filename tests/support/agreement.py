"""This differential test holds a random graph, optimized and on cpu, to the same on reference.

The reference run is of the unoptimized graph, so the test covers the passes and the kernels.
"""

import numpy as np

from nncli.runtime.backends.reference import evaluate
from nncli.runtime.network import layers
from nncli.runtime.optimizer import optimize
from nncli.runtime.options import Options

from .freed_memory import overwriting_freed_memory
from .random_graphs import STYLES, random_graph, run

_FLOAT_TOLERANCE = 1e-5  # This is relative to each element's own value.
_MOST_DEVIATIONS = 4  # This multiplies the furthest that an element moves in any noisy run.
_FLOAT_ROUNDING = 4 * np.finfo(np.float32).eps
_NOISY_RUNS = 32
_ROUNDING_LAYERS = (
    *(layers.Binary, layers.Conv, layers.ConvTranspose, layers.FullyConnected, layers.MatMul),
    *(layers.Normalize, layers.Pool, layers.Quantize, layers.Reduce, layers.Resize),
    *(layers.Softmax, layers.Unary),
)


def check_graph(seed, spoil=lambda results: results):
    """Return "equal" or "rounding", or raise AssertionError.

    Arithmetic in another order moves a sum that cancels, or tips a value that lies on a tie, and
    later layers may magnify that. So results that are not equal may differ by as much as the
    reference differs from itself when each of its layers rounds at random: as a whole, and in
    each element.
    """
    style = STYLES[seed % len(STYLES)]
    graph, inputs = random_graph(seed, style, steps=16)
    expected = run(graph, inputs)
    optimized = optimize(graph, evaluate, Options())
    with overwriting_freed_memory():
        results = spoil(run(optimized, inputs, ("cpu", "reference"), threads=1 + seed % 2))
    label = f"{seed=} {style}\n{optimized}"
    assert [(a.shape, a.dtype) for a in results] == [(a.shape, a.dtype) for a in expected], label
    if all(map(_equal, results, expected)):
        return "equal"
    graph, _ = random_graph(seed, style, steps=16)  # The optimizer has changed the first one.
    rng = np.random.default_rng(seed)
    noisy = [_run_rounding_at_random(graph, inputs, rng) for _ in range(_NOISY_RUNS)]
    for got, wanted, *others in zip(results, expected, *noisy, strict=True):
        error, noise = _distance(got, wanted), max(_distance(other, wanted) for other in others)
        assert _equal(got, wanted) or error <= noise, f"{error=} {noise=} {label}"
        moves = np.max([np.abs(other.astype(float) - wanted) for other in others], axis=0)
        assert _equal(got, wanted, _MOST_DEVIATIONS * moves), f"an element is off; {label}"
    return "rounding"


def _equal(got, wanted, allowance=0):
    share = _FLOAT_TOLERANCE if got.dtype.kind == "f" else 0
    return np.isclose(got.astype(float), wanted, share, allowance, equal_nan=True).all()


def _distance(a, b):
    return np.linalg.norm(a.astype(float) - b)


def _run_rounding_at_random(graph, inputs, rng):
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        results = evaluate(
            node, [tensor and values.get(tensor, tensor.value) for tensor in node.inputs]
        )
        if isinstance(node.layer, _ROUNDING_LAYERS):
            sums = not isinstance(node.layer, layers.Elementwise)
            results = [_perturbed(np.asarray(result), rng, sums) for result in results]
        values.update(zip(node.outputs, results, strict=True))
    return [values[tensor] for tensor in graph.outputs]


def _perturbed(array, rng, sums):
    """Move each element up or down, or leave it: an integer by 1, and a float by a few ulps.

    A sum that cancels has the rounding of its terms, which are about as large as a usual result.
    """
    steps = rng.integers(-1, 2, array.shape)
    if array.dtype.kind == "f":
        size = np.abs(array) + sums * np.abs(array).mean()
        return np.asarray(array + size * steps * _FLOAT_ROUNDING, array.dtype)
    bounds = np.iinfo(array.dtype)
    return np.asarray(np.clip(array + steps, bounds.min, bounds.max), array.dtype)
