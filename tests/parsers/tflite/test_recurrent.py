"""Tests recurrent cells against LiteRT, over several runs so that their state shows."""

import numpy as np
import pytest

import nncli
from support.tflite_models import (
    RELU,
    TANH,
    Graph,
    Op,
    assert_same,
    check,
    check_against_tflite_micro,
    codes,
    const,
    fed,
    floats,
    load,
    options,
    result,
    save,
    state,
)

BATCH, STEPS, FEATURES, UNITS, PROJECTED = 2, 3, 5, 6, 4
FEATURE_SETS = ["", "coupled", "peephole", "projection", "norm", "coupled peephole projection norm"]
ACTIVATED = {"fused_activation_function": TANH}


def sequence(time_major, features=FEATURES):
    return fed(floats(*((STEPS, BATCH) if time_major else (BATCH, STEPS)), features))


def cell(features, weights, vector, bias, make_states):
    """Return the inputs of an LSTM after the first."""
    projected = "projection" in features
    outputs = PROJECTED if projected else UNITS

    def gates(make, count=4, wanted=True):
        absent = 1 if "coupled" in features else 0
        return [make() if wanted and gate >= absent else None for gate in range(count)]

    projection = [weights(outputs, UNITS), bias(outputs)] if projected else [None, None]
    return [
        *gates(lambda: weights(UNITS, FEATURES)),
        *gates(lambda: weights(UNITS, outputs)),
        *gates(vector, 3, "peephole" in features),
        *gates(lambda: bias(UNITS)),
        *projection,
        *make_states(outputs),
        *gates(vector, 4, "norm" in features),
    ]


def float_cell(features=""):
    def states(outputs):
        return state((BATCH, outputs)), state((BATCH, UNITS))

    return cell(features, floats, lambda: floats(UNITS), floats, states)


def integer_lstm(name, features, x, settings):
    """Return an int8 LSTM whose hidden state has a zero point, which it must start at."""
    hidden = (0.0071, 9)

    def weights(*shape):
        return const(codes(*shape), 0.004 + abs(floats(1)[0]) / 100)

    def states(outputs):
        return state((BATCH, outputs), np.int8, *hidden), state((BATCH, UNITS), np.int16, 2**-11)

    def vector():
        return const(codes(UNITS, dtype=np.int16), 5e-5)

    def bias(size):
        return const(codes(size, dtype=np.int16).astype(np.int32) // 4, 1e-4)

    inner = [result(np.int16, scale, shape=(0,)) for scale in (4e-4, 5e-4, 6e-4, 7e-4)]
    inner.append(
        result(np.int8, *((0.003, 40) if "projection" in features else hidden), shape=(0,))
    )
    inputs = [fed(x, 0.03, -20), *cell(features, weights, vector, bias, states)]
    return Op(name, inputs, result(np.int8, *hidden), settings, inner)


@pytest.mark.parametrize("features", FEATURE_SETS)
def test_lstm(features):
    settings = options("LSTM", cell_clip=0.8, proj_clip=0.9, **ACTIVATED)
    check(
        Graph(Op("LSTM", [fed(floats(BATCH, FEATURES)), *float_cell(features)], settings=settings))
    )


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("features", FEATURE_SETS[::5])
def test_sequence_lstm(features, time_major):
    settings = options("UnidirectionalSequenceLSTM", time_major=time_major, **ACTIVATED)
    inputs = [sequence(time_major), *float_cell(features)]
    check(Graph(Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, settings=settings)))


def test_diagonal_recurrent_weights():
    settings = options("UnidirectionalSequenceLSTM", diagonal_recurrent_tensors=True, **ACTIVATED)
    inputs = [sequence(False), *float_cell()]
    inputs[5:9] = floats(4, UNITS)
    check(Graph(Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, settings=settings)))


@pytest.mark.parametrize("features", FEATURE_SETS)
def test_integer_lstm_is_exact(features):
    settings = options("LSTM", cell_clip=1.5, proj_clip=0.6, **ACTIVATED)
    graph = Graph(integer_lstm("LSTM", features, codes(BATCH, FEATURES), settings))
    check(graph, feeds=[{"t0": codes(BATCH, FEATURES)} for _ in range(8)])


@pytest.mark.parametrize(
    ("dtype", "gates"), [("float16", [1, 2, 3, 4]), ("float32", [5, 6, 7, 8]), ("uint8", [2])]
)
def test_an_integer_lstm_refuses_weights_of_another_type(dtype, gates):
    op = integer_lstm("LSTM", "", codes(BATCH, FEATURES), options("LSTM", **ACTIVATED))
    for at in gates:
        op.inputs[at] = const(np.ones((UNITS, FEATURES if at < 5 else UNITS), dtype), 0.01)
    with pytest.raises(nncli.Error, match="integers of one type"):
        load(save(Graph(op)))


def integer_sequence_lstm(steps=STEPS):
    settings = options("UnidirectionalSequenceLSTM", **ACTIVATED)
    x = codes(BATCH, steps, FEATURES)
    return Graph(integer_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", "", x, settings))


def test_integer_sequence_lstm_is_exact():
    check(integer_sequence_lstm())


def test_micro_lstm_is_close_to_litert():
    check(integer_sequence_lstm(steps=1), steps=1, micro=True)


def test_micro_lstm_matches_tflite_micro():
    check_against_tflite_micro(integer_sequence_lstm(steps=200))


@pytest.mark.parametrize("optimize", [False, True])
def test_reset_after_a_warm_up_gives_the_first_result_again(optimize):
    graph = integer_sequence_lstm()
    network = load(save(graph), optimize)
    first, second = (list(network.run(graph.feeds).values()) for _ in range(2))
    assert not np.array_equal(first[0], second[0])
    network.reset()
    assert_same(network.run(graph.feeds).values(), first)


def auxiliary_inputs(mode, time_major, weight_count):
    weights = [floats(UNITS, FEATURES) if mode == "weighted" else None for _ in range(weight_count)]
    return [sequence(time_major) if mode else None, *weights]


BOTH_WAYS = pytest.mark.parametrize(
    ("time_major", "merge", "auxiliary"),
    [(False, False, None), (True, True, "weighted"), (True, False, "backward")],
)


@BOTH_WAYS
def test_bidirectional_lstm(time_major, merge, auxiliary):
    forward, backward = float_cell("projection"), float_cell("projection")
    inputs = [
        sequence(time_major),
        *forward[:17],
        *backward[:17],
        *forward[17:19],
        *backward[17:19],
    ]
    inputs += auxiliary_inputs(auxiliary, time_major, 8)
    settings = options(
        "BidirectionalSequenceLSTM", time_major=time_major, merge_outputs=merge, **ACTIVATED
    )
    outputs = [result() for _ in range(2 - merge)]
    check(Graph(Op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, settings)))


def rnn_cell():
    return [floats(UNITS, FEATURES), floats(UNITS, UNITS) / 3, floats(UNITS), state((BATCH, UNITS))]


def test_rnn():
    settings = options("RNN", fused_activation_function=RELU)
    check(Graph(Op("RNN", [fed(floats(BATCH, FEATURES)), *rnn_cell()], settings=settings)))


@pytest.mark.parametrize("time_major", [False, True])
def test_sequence_rnn(time_major):
    settings = options("SequenceRNN", time_major=time_major, **ACTIVATED)
    inputs = [sequence(time_major), *rnn_cell()]
    check(Graph(Op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, settings=settings)))


@BOTH_WAYS
def test_bidirectional_rnn(time_major, merge, auxiliary):
    inputs = [sequence(time_major), *rnn_cell(), *rnn_cell()]
    inputs += auxiliary_inputs(auxiliary, time_major, 2)
    settings = options(
        "BidirectionalSequenceRNN", time_major=time_major, merge_outputs=merge, **ACTIVATED
    )
    outputs = [result() for _ in range(2 - merge)]
    check(Graph(Op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, outputs, settings)))


def test_svdf():
    inputs = [fed(floats(BATCH, FEATURES)), floats(6, FEATURES), floats(6, 4), floats(3)]
    settings = options("SVDF", rank=2, fused_activation_function=RELU)
    graph = Graph(Op("SVDF", [*inputs, state((BATCH, 24))], settings=settings))
    check(graph, feeds=[{"t0": floats(BATCH, FEATURES)} for _ in range(6)])


def test_integer_svdf():
    inputs = [
        fed(codes(BATCH, FEATURES), 0.02, 5),
        const(codes(6, FEATURES), 0.01),
        const(codes(6, 4, dtype=np.int16) // 4, 1e-4),
        const(np.int32([5000, -90000, 0]), 1e-7),
        state((BATCH, 24), np.int16, 1e-3),
    ]
    settings = options("SVDF", rank=2, fused_activation_function=RELU)
    graph = Graph(Op("SVDF", inputs, result(np.int8, 0.05, -3), settings))
    feeds = [{"t0": codes(BATCH, FEATURES)} for _ in range(6)]
    check(graph, feeds=feeds, steps=1)


@pytest.mark.parametrize("quantized", [False, True])
def test_the_basic_lstm_kernel(quantized):
    x, weights, bias = fed(floats(2, 3)), floats(16, 7), floats(16)
    hidden, memory, outputs = state((2, 4)), state((2, 4)), [result() for _ in range(4)]
    if quantized:
        unit, cell = (np.uint8, 2**-7, 128), (np.int16, 2**-11)
        # LiteRT starts a uint8 state at 0 and not at its zero point, so this one is fed.
        x, hidden = (fed(codes(2, size, dtype=np.uint8), *unit[1:]) for size in (3, 4))
        memory = state((2, 4), *cell)
        weights = const(codes(16, 7, dtype=np.uint8), 2**-8, 128)
        bias = const(codes(16, dtype=np.int16).astype(np.int32), 2**-15)
        outputs = [result(*unit), result(*cell), result(*unit), result(np.int16, 2**-12)]
    settings = options("LSTM", kernel_type=1, fused_activation_function=TANH)
    op = Op("LSTM", [x, hidden, weights, bias, memory], outputs, settings)
    check(Graph(op, outputs=outputs[:1]), steps=1)
