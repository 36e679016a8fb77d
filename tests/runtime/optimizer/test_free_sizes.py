"""Rewrites must see through free sizes, 16-bit constants and quantized fills."""

import numpy as np
import onnx
import pytest

import nncli
from nncli.runtime.network import Symbol, layers
from support.commands import write_model
from support.onnx_models import normal, run_peer


def kinds_left(folder, graph, *feeds, atol=1e-5, **weights):
    path = write_model(folder, graph)
    model = onnx.load(path)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)
    network = nncli.load(path)
    for one in feeds:
        np.testing.assert_allclose(network.run(one)["y"], run_peer(model, one)[0], atol=atol)
    nodes = network._loaded.model.graph.nodes
    return [node.kind for node in nodes if node.output.dtype.kind != "i"]


def test_a_product_of_sizes_is_one_symbol_in_any_order():
    a, b = Symbol(), Symbol()
    assert (a * 6) * b is (b * 2) * (3 * a)
    assert a * 6 // 3 is a * 2 and a * 6 // 4 is not a
    assert a * b is not a * a
    assert layers.reshaping._quotient((a, a * b, 12), [b, a, 4]) is a * 3


def test_tokens_become_an_image_of_free_size_without_a_transpose(tmp_path):
    graph = """(float[n, 4, h, w] x) => (y) <int64[3] flat = {0, 0, -1}, int64[1] rest = {-1}> {
        a = Conv<strides=[2, 2]>(x, down)  b = Shape<end=1>(a)  sides = Shape<start=2>(a)
        f = Reshape(a, flat)  t = Transpose<perm=[0, 2, 1]>(f)  m = MatMul(t, mix)
        u = Transpose<perm=[0, 2, 1]>(m)  target = Concat<axis=0>(b, rest, sides)
        i = Reshape(u, target)  full = Shape<start=2>(x)
        r = Resize<mode="linear", axes=[2, 3]>(i, , , full)  y = Conv(r, head) }"""
    weights = {"down": normal(8, 4, 2, 2), "mix": normal(8, 40) / 9, "head": normal(5, 40, 1, 1)}
    feeds = ({"x": normal(*shape)} for shape in [(1, 4, 6, 10), (2, 4, 9, 4)])
    kinds = kinds_left(tmp_path, graph, *feeds, **weights)
    assert kinds == ["Transpose", "Conv", "FullyConnected", "Conv", "Resize", "Transpose"]


@pytest.mark.parametrize(("root", "is_gelu"), [(2**0.5, True), (1.416, False)])
def test_a_gelu_with_a_16_bit_root_is_recognized(tmp_path, root, is_gelu):
    graph = """(float16[50] x) => (y) {
        d = Div(x, root)  e = Erf(d)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, half) }"""
    numbers = {"root": root, "one": 1, "half": 0.5}
    constants = {name: np.array(number, np.float16) for name, number in numbers.items()}
    feeds = {"x": normal(50).astype(np.float16)}
    assert ("Gelu" in kinds_left(tmp_path, graph, feeds, atol=2e-3, **constants)) == is_gelu


@pytest.mark.parametrize(("fill", "stays_quantized"), [(128, True), (130, False)])
def test_a_quantized_pad_of_real_zeros_needs_no_floats(tmp_path, fill, stays_quantized):
    graph = f"""(uint8[3] x) => (y)
        <float s = {{0.5}}, uint8 z = {{128}}, uint8 c = {{{fill}}}, int64[2] pads = {{1, 2}}> {{
        r = DequantizeLinear(x, s, z)  f = DequantizeLinear(c, s, z)  p = Pad(r, pads, f)
        y = QuantizeLinear(p, s, z) }}"""
    kinds = kinds_left(tmp_path, graph, {"x": np.uint8([0, 7, 255])})
    assert ("Dequantize" not in kinds) == stays_quantized
