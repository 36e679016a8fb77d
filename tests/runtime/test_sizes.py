"""Kernels meet windows far larger than their tensors, and work too long for one tile."""

from itertools import product

import numpy as np
import pytest
from onnx.helper import make_node

import nncli
from support.devices import skip_without_device
from support.onnx_models import Fixed, make_model, normal, run_peer, save, single_node

SIZES = [2**10, 2**16 + 1, 2**23 - 1, 2**24, 2**31 - 1, 2**32 + 1, 2**62]
X = normal(1, 3, 4, 5)


def windows(size):
    """Taps, stride, dilation and pad, along the height and along the width."""
    plain = (2, 1, 1, 0)
    for wild in [(2, size, 1, 0), (1, 1, size, 0), (3, 1, size, size), (2, size, 1, size)]:
        yield from [(wild, plain), (plain, wild), (wild, wild)]


def seen(axis, size):
    """For each output position, the taps that meet the input, and where."""
    taps, stride, dilation, pad = axis
    for start in range(-pad, size + pad - (taps - 1) * dilation, stride):
        places = [(tap, start + tap * dilation) for tap in range(taps)]
        yield [(tap, at) for tap, at in places if 0 <= at < size]


def convolve(weights, down, across):
    rows, columns = list(seen(down, 4)), list(seen(across, 5))
    result = np.zeros((1, 3, len(rows), len(columns)))
    for row, column in np.ndindex(result.shape[2:]):
        for (i, y), (j, x) in product(rows[row], columns[column]):
            result[0, :, row, column] += weights[:, :, i, j] @ X[0, :, y, x]
    return result


def attempt(model, feeds, backend, folder):
    """None for a refusal."""
    try:
        limits = {"tensor_bytes": 2**24, "arena_bytes": 2**24}
        return nncli.load(save(model, folder), backends=[backend], limits=limits).run(feeds)["out0"]
    except nncli.Error:
        return None


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize("kind", ["dense", "depthwise", "pool", "transposed"])
def test_a_wild_window_is_right_or_refused(tmp_path, kind, backend):
    skip_without_device(backend)
    answered = 0
    for down, across in (window for size in SIZES for window in windows(size)):
        taps, strides, dilations, pads = map(list, zip(down, across, strict=True))
        window = {"strides": strides, "dilations": dilations, "pads": pads * 2}
        weights, x = normal(3, 3, *taps), X
        if kind == "dense":
            case = single_node("Conv", x, Fixed(weights), **window)
        elif kind == "transposed":
            x = X[..., :1, :1]
            case = single_node("ConvTranspose", x, Fixed(weights), **window)
        elif kind == "depthwise":
            case = single_node("Conv", x, Fixed(weights[:1].swapaxes(0, 1)), group=3, **window)
            weights = weights[:1] * np.eye(3)[..., None, None]
        else:
            case = single_node("AveragePool", x, kernel_shape=taps, count_include_pad=1, **window)
            weights = np.ones(taps) / np.prod(taps) * np.eye(3)[..., None, None]
        y = attempt(*case, backend, tmp_path)
        if y is None:
            continue
        answered += 1
        if kind == "transposed":
            expected = np.zeros(y.shape)
            for i, j in np.ndindex(*taps):
                row, column = i * dilations[0] - pads[0], j * dilations[1] - pads[1]
                if 0 <= row < y.shape[2] and 0 <= column < y.shape[3]:
                    expected[0, :, row, column] = x.ravel() @ weights[..., i, j]
        else:
            expected = convolve(weights, down, across)
        np.testing.assert_allclose(y, expected, atol=1e-5, err_msg=str(window))
    assert answered >= 6


def test_a_pool_far_wider_than_its_input(tmp_path):
    window = {"kernel_shape": [2**24] * 2, "auto_pad": "SAME_UPPER"}
    y = attempt(*single_node("AveragePool", X, **window), "cpu", tmp_path)
    np.testing.assert_allclose(y, np.broadcast_to(X.mean((2, 3), keepdims=True), X.shape), 1e-5)


def test_opencl_refuses_a_view_that_it_cannot_index(tmp_path):
    skip_without_device("opencl")
    nodes = [
        make_node("Expand", ["x", "n"], ["e"]),
        make_node("Split", ["e"], ["a", "y"], num_outputs=2),
    ]
    nodes.append(make_node("ReduceMax", ["y"], ["z"]))
    feeds = {"x": normal(1)}
    path = save(make_model(nodes, feeds, ["z"], {"n": np.array([2**33])}), tmp_path)
    with pytest.raises(nncli.InputError, match=r"32 bits|cannot index"):
        nncli.load(path, backends=["opencl"], limits={"tensor_bytes": 2**40}).run(feeds)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_long_sequence_runs_in_spans(tmp_path, operator, gates, direction):
    weights = Fixed(normal(1, gates * 256, 2)), Fixed(normal(1, gates * 256, 256) / 64)
    x = normal(1001, 2, 2)
    case = single_node(operator, x, *weights, hidden_size=256, direction=direction)
    network = nncli.load(save(case[0], tmp_path), backends=["cpu"])
    np.testing.assert_allclose(network.run(case[1])["out0"], run_peer(*case)[0], atol=1e-5)
    (plan,) = network._loaded.program.sole_executable._plans.values()
    assert sum(label.kernel == operator.lower() for label in plan.template.steps.labels) > 1
