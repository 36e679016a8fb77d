"""These seeded chains of exactly specified layers run on values at which a moved rounding shows.

Each chain ends in a floor, a comparison, a root or their like, so no rewrite may change its result.
"""

import numpy as np

from nncli.runtime.backends.reference import evaluate
from nncli.runtime.network import FLOAT32, Builder, TensorInfo, constant, layers
from nncli.runtime.network.layers import Function, Op, Window
from nncli.runtime.optimizer import optimize
from nncli.runtime.options import Options

from .random_graphs import run

_SHAPE = (1, 8, 4, 8)
_FACTORS = (255, 41, 127.5, 3, 6, 0.1, 1 / 255, 1 / 41, 2, -1, 1, 0, 3e38, np.inf)
_OFFSETS = (1, 1, 0.5, 3, 255, 1e-8, 1e-8, 1e6, 2**24, 0.1, np.inf)
_ENDINGS = (
    Function.FLOOR,
    Function.CEIL,
    Function.ROUND,
    Function.SIGN,
    Function.SQRT,
    Function.LOG,
)


def _values(rng):
    counts = np.arange(np.prod(_SHAPE), dtype=np.float32).reshape(_SHAPE)
    kinds = [counts, counts * 41, counts / 255, counts - 128, counts + 1e6, counts % 2]
    values = kinds[rng.integers(len(kinds))]
    if rng.random() < 0.2:
        values.flat[rng.integers(0, values.size, 3)] = np.inf, -np.inf, np.nan
    return values


def _constant(rng, choices):
    """Return one number, or one for each channel, of which some may be zero."""
    if rng.random() < 0.7:
        return constant(rng.choice(choices), FLOAT32)
    return constant(
        rng.choice([*rng.choice(choices, 2), 0], _SHAPE[-1], p=[0.6, 0.3, 0.1]), FLOAT32
    )


def _step(net, x, rng):
    match rng.choice(["scale", "scale", "shift", "shift", "product", "clamp", "transpose"]):
        case "scale":
            return net.binary(rng.choice([Op.MUL, Op.DIV]), x, _constant(rng, _FACTORS))
        case "shift":
            sides = [x, _constant(rng, _OFFSETS)]
            return net.binary(rng.choice([Op.ADD, Op.SUB]), *sides[:: rng.choice([1, -1])])
        case "product":  # Each sum has one term, so that no order of summing matters.
            weights = rng.permutation(np.eye(_SHAPE[-1], dtype=np.float32)) * int(
                rng.choice([1, 3])
            )
            if rng.random() < 0.5:
                return net.add(layers.MatMul(), x, constant(weights))
            return net.add(layers.Conv(Window.plain(2)), x, constant(weights[:, None, None]))
        case "clamp":
            return net.unary(Function.CLAMP, x, 0, float(rng.choice([6, np.inf])))
    return net.transpose(x, (0, 2, 1, 3))


def edge_graph(seed, ends=True):
    rng, net = np.random.default_rng(seed), Builder(evaluate)
    x = net.input("x", TensorInfo(FLOAT32, _SHAPE))
    for _ in range(rng.integers(2, 7)):
        x = _step(net, x, rng)
    if ends and rng.random() < 0.2:
        x = net.binary(Op.GREATER, x, float(rng.choice([0, 1])))
    elif ends:
        x = net.unary(rng.choice(_ENDINGS), x)
    return net.finish([x]), [_values(rng)]


def check_edge_graph(seed):
    """Require that optimizing changes no result of one chain.

    Every other seed gets exact precision, with which a chain needs no sensitive ending.
    """
    exact = seed % 2 == 1
    graph, inputs = edge_graph(seed, ends=not exact)
    before = str(graph)
    with np.errstate(all="ignore"):
        # The unoptimized graph runs on cpu too, since that flushes denormals to zero.
        (expected,) = run(graph, inputs, ("cpu", "reference"), exact=True)
        optimized = optimize(graph, evaluate, Options(exact=exact))
        (got,) = run(optimized, inputs, ("cpu", "reference"), exact=exact)
    np.testing.assert_array_equal(got, expected, f"{seed=}\n{before}\n{optimized}", strict=True)
