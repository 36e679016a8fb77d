"""Runs one layer in one dtype on one backend, and compares it with an expected result.

The cpu and reference backends must run every case. On any other, a case is an expected failure
exactly when that backend's support rule refuses one of its nodes, so no list needs upkeep.
"""

import numpy as np
import pytest

from nncli.runtime import backends
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.network import (
    Builder,
    Encoding,
    Model,
    Quantization,
    TensorInfo,
    UnsupportedError,
    constant,
)
from nncli.runtime.options import Options
from support.devices import skip_without_device

# The scale and zero point of the dtypes that are quantized. Each holds the whole numbers to 30.
_QUANTIZED = {"uint8": (0.25, 130), "int8": (0.25, -3), "int16": (1 / 1024, 0)}
QUANTIZED = tuple(_QUANTIZED)
FLOATS = ("float32", "float16")
REALS = (*FLOATS, *QUANTIZED)
NUMBERS = (*REALS, "int32")
_COMPLETE_BACKENDS = ("cpu", "reference")


def over(*types):
    """Give the test a Trial `t` for each of these dtypes and each backend."""
    pairs = [(dtype, backend) for dtype in types for backend in backends.NAMES]
    return pytest.mark.parametrize("t", pairs, ids="-".join, indirect=True)


def trial_for(request):
    return Trial(*request.param, request.applymarker)


class Trial:
    """A trial's methods take real values, and store them in its dtype."""

    def __init__(self, dtype, backend, mark):
        self.dtype, self.backend, self._mark = np.dtype(dtype), backend, mark
        self.quantization = Quantization.of(*_QUANTIZED[dtype]) if dtype in _QUANTIZED else None
        self.net = Builder(evaluate)
        self._feeds = {}
        self._random = np.random.default_rng(0)

    def values(self, *shape, low=-4, high=4):
        """Return whole numbers, which every dtype holds exactly."""
        return self._random.integers(low, high + 1, shape).astype(np.float64)

    def _stored(self, real):
        if self.quantization is None:
            return np.asarray(real, self.dtype)
        scale, zero_point = self.quantization.scale, self.quantization.zero_point
        return np.rint(np.asarray(real) / scale + zero_point).astype(self.dtype)

    def feed(self, array, quantization=None):
        """Add an input of the array's own dtype."""
        name = f"x{len(self._feeds)}"
        self._feeds[name] = array
        return self.net.input(name, TensorInfo(array.dtype, array.shape, quantization))

    def input(self, real):
        return self.feed(self._stored(real), self.quantization)

    def constant(self, real):
        return constant(self._stored(real), None, self.quantization)

    def parameters(self, weights, bias):
        """Store weights and a bias as converters do: signed data gets int8, scaled by channel."""
        if self.quantization is None:
            return self.constant(weights), self.constant(bias)
        scales = np.resize([0.25, 0.5, 0.125], len(weights))
        quantized = (weights.T / scales).T.astype(np.int8)
        stored = constant(quantized, None, Quantization.of(scales, 0, 0))
        if self.dtype == np.uint8:
            stored = self.constant(weights)
        unit = stored.quantization.scale * self.quantization.scale
        wide = np.int64 if self.dtype == np.int16 else np.int32
        return stored, constant(bias / unit, wide, Quantization.of(unit, 0, 0))

    def _encoding(self, expected):
        """Return an encoding that the expected values just fit."""
        if self.quantization is None or expected.dtype.kind != "f":
            return None
        steps = 30000 if self.dtype == np.int16 else 120
        scale = max(np.abs(expected).max(), 1) / steps
        return Encoding(self.dtype, Quantization.of(scale, self.quantization.zero_point))

    def check(self, expected, layer, *inputs):
        """Add the last layer. `expected` is an array, or a list for its leading outputs."""
        wanted = expected if isinstance(expected, list) else [expected]
        encodings = [] if layer.moves_data else list(map(self._encoding, wanted))
        self.compare(wanted, self.net.add_many(layer, *inputs, encodings=encodings)[: len(wanted)])

    def compare(self, wanted, outputs):
        results = self._run(outputs)
        for got, tensor, expected in zip(results, outputs, wanted, strict=True):
            assert (got.dtype, got.shape) == (tensor.dtype, expected.shape)
            relative = absolute = {"float16": 2e-3, "float32": 1e-5}.get(got.dtype.name, 0)
            if tensor.quantization is not None:
                absolute = float(tensor.quantization.scale)
                got = (got.astype(np.float64) - tensor.quantization.zero_point) * absolute
            np.testing.assert_allclose(got.astype(np.float64), expected, relative, absolute)

    def _run(self, outputs):
        options = Options(backends=(self.backend,), optimize=False)
        names = [f"y{index}" for index in range(len(outputs))]
        model = Model(self.net.finish(outputs), "test", list(self._feeds), names)
        self._expect_refusal(model.graph, options)
        skip_without_device(self.backend)
        return list(LoadedNetwork(lambda _: model, options).run(self._feeds).values())

    def _expect_refusal(self, graph, options):
        """Mark the test as one that must fail to load, if the support rule refuses a node."""
        if self.backend in _COMPLETE_BACKENDS:
            return
        refusals = map(backends.create(self.backend, options).refusal, graph.nodes)
        if reason := next(filter(None, refusals), None):
            self._mark(pytest.mark.xfail(reason=reason, raises=UnsupportedError, strict=True))
