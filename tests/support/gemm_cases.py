"""Property cases for the GEMMs on 16-bit weights, and for matrix-vector products."""

import numpy as np

from nncli.runtime.network import constant, layers
from support.case_maker import case


@case("float32")
def float16_weights(m):
    """Make weights that float16 holds, subnormal ones too, or all of them but the last."""
    depth = m.pick(256, 258, 521)
    shape = 2**17 // depth + m.pick(1, 8, 17, 50), depth
    weights = (m.normal(shape) * m.pick(1 / 16, 1e-5)).astype(np.float16).astype(np.float32)
    weights[-1, -1] = m.pick(0, 0, 0, 2.0**-25, 2.0**16, 1 + 2.0**-11)
    if m.pick(True, False):
        x = m.view((m.pick(1, 1, 2, 3, 5, 11, 37), depth))
        return m.add(layers.FullyConnected(), x, constant(weights))
    # Its stride keeps this convolution of one output pixel from being a plain GEMM.
    layer = layers.Conv(layers.Window((2, 2), (1, 1), layers.Same.UPPER))
    return m.add(layer, m.view((m.pick(1, 7), 2, 1, depth)), constant(weights[:, None, None]))


@case("float32")
def matmul_of_a_vector(m):
    depth, other, batch = m.pick(1, 7, 16, 45), m.pick(1, 15, 33, 130, 3100), m.pick((), (3,))
    rows, columns = m.pick((1, other), (other, 1))
    a, b = m.view((*batch, rows, depth)), m.view((*m.pick(batch, ()), depth, columns))
    return m.add(layers.MatMul(), a, b)


@case("float32", "uint8")
def conv_with_rows_far_apart(m):
    """Make rows so wide that a band is shorter than the dilation."""
    window = layers.Window((m.pick(1, 2), 1), (m.pick(3, 7, 20), 1), layers.Same.UPPER)
    x = m.input((1, m.pick(9, 23), m.pick(300, 700), 12))
    return m.add(layers.Conv(window), x, *m.filters(x, (5, m.pick(2, 3, 5), 1, 12)))
