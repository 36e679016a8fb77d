"""Tests hash tables, skip-grams, audio features and LiteRT's other custom operators against it."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

import nncli
from support.tflite_models import (
    Graph,
    Op,
    check,
    codes,
    const,
    fed,
    floats,
    handle,
    load,
    options,
    result,
    run,
    save,
)

AUTO = OpResolverType.AUTO
WORDS, NUMBERS = np.array(["red", "grün", "blue", "red"], object), np.int64([4, 5, 6, 7])


def table(keys, values):
    key, value = (
        schema.TensorType.STRING if x.dtype.hasobject else schema.TensorType.INT64
        for x in (keys, values)
    )
    settings = options("Hashtable", table_id=3, key_dtype=key, value_dtype=value)
    made = handle()
    made.shape = (1,)
    return Op("HASHTABLE", [], made, settings)


def queries(opened, wanted, default):
    found, size = result(default.dtype), result(np.int64)
    ops = [
        Op("HASHTABLE_FIND", [*opened.outputs, fed(wanted), default], found),
        Op("HASHTABLE_SIZE", opened.outputs, size),
    ]
    return ops, [found, size]


@pytest.mark.parametrize(
    ("keys", "values", "wanted", "default"),
    [
        (WORDS, NUMBERS, np.array([["grün", "mauve"], ["red", ""]], object), np.int64([-1])),
        (NUMBERS, WORDS, np.int64([7, 0, 5]), np.array(["?"], object)),
    ],
)
def test_a_vocabulary_is_known_at_load(keys, values, wanted, default):
    opened, filled = table(keys, values), table(keys, values)
    ops, outputs = queries(opened, wanted, default)
    once = Op("CALL_ONCE", [], [], options("CallOnce", init_subgraph_index=1))
    main = Graph(once, opened, *ops, outputs=outputs)
    filling = Graph(filled, Op("HASHTABLE_IMPORT", [*filled.outputs, keys, values], []))
    check(main, filling, kernels=AUTO)
    assert not load(save(main, filling)).stateful


def test_a_table_keeps_the_inputs_that_first_filled_it():
    opened = table(WORDS, NUMBERS)
    ops, outputs = queries(opened, np.array(["blue", "red"], object), np.int64([-1]))
    pairs = fed(WORDS), fed(NUMBERS, name="numbers")
    filling = Op("HASHTABLE_IMPORT", [*opened.outputs, *pairs], [])
    main = Graph(opened, filling, *ops, outputs=outputs)
    check(main, feeds=[main.feeds, main.feeds | {"numbers": -NUMBERS}], kernels=AUTO)


@pytest.mark.parametrize(
    ("size", "skips", "shorter"), [(1, 0, False), (2, 1, False), (3, 2, True), (9, 0, True)]
)
def test_skip_grams(size, skips, shorter):
    settings = options("SkipGram", ngram_size=size, max_skip_size=skips, include_all_ngrams=shorter)
    sentence = fed(np.array(["The quick  brown\tfox's café "], object))
    check(Graph(Op("SKIP_GRAM", [sentence], result(object), settings)), kernels=AUTO)


@pytest.mark.parametrize(("samples", "squared"), [(100, False), (100, True), (10, True)])
def test_audio_spectrogram(samples, squared):
    settings = {"window_size": 24, "stride": 10, "magnitude_squared": squared}
    check(Graph(Op("AudioSpectrogram", [fed(floats(samples, 2))], None, settings)), kernels=AUTO)


@pytest.mark.parametrize("rate", [const(np.int32([16000])), fed(np.int32([22050]))])
def test_mfcc(rate):
    settings = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20}
    settings |= {"filterbank_channel_count": 20, "dct_coefficient_count": 13}
    check(Graph(Op("Mfcc", [fed(floats(2, 3, 257) ** 2), rate], None, settings)), kernels=AUTO)


@pytest.mark.parametrize(("shape", "size"), [((2, 8), 2), ((2, 3, 96), 32), ((1, 1024), 512)])
def test_hadamard_rotation(shape, size):
    signs = np.sign(floats(size)).astype(int).tolist()
    settings = {"hadamard_size": size, "random_binary_vector": signs}
    op = Op("aeq.hadamard_rotation", [fed(floats(*shape))], result(shape=shape), settings)
    check(Graph(op), kernels=AUTO)


def verifying(error, log):
    stored = codes(2, 3)
    inputs = [fed(stored, 0.5, 1), fed(((stored - 1.0) * 0.5 + error).astype(np.float32))]
    return Graph(Op("NumericVerify", inputs, None, {"tolerance": 2.0, "log_if_failed": log}))


def test_numeric_verify_gives_the_error_and_may_stop_the_run():
    check(verifying(0.9, True), kernels=AUTO)
    check(verifying(1.1, False), kernels=AUTO)
    with pytest.raises(nncli.Error, match="more than 2 steps"):
        run(verifying(1.1, True))


def test_multinomial_draws_each_class_by_its_share():
    shares = np.float32([[0.1, 0, 0.9], [0, 0.5, 0.5]])
    with np.errstate(divide="ignore"):
        inputs = [fed(np.log(shares) + 3), np.int32(4000)]
    (drawn,) = run(Graph(Op("MULTINOMIAL", inputs, result(np.int64), options("Random", seed=1))))
    found = np.array([np.bincount(row, minlength=3) for row in drawn]) / 4000
    assert drawn.dtype == np.int64
    np.testing.assert_allclose(found, shares, rtol=0.15)
