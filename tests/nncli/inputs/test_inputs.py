"""Test arrays, sizes and random data, as the model receives them."""

import numpy as np
import pytest

from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    nncli,
    nncli_json,
    refusal,
    write_identity,
    write_model,
)

SUBTRACT = "(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    five, two = np.float32([5]), np.float32([2])
    np.save("five.npy", five)
    np.save("k=2.npy", two)
    np.savez("named.npz", b=two, a=five, y=two)
    np.savez("positional.npz", five, two)
    np.savez("single.npz", anything=five)
    np.savez("strangers.npz", p=five, q=two)
    return tmp_path


def given(*files):
    return [word for file in files for word in ("--input", file)]


def shapes(*arguments):
    return [port["shape"] for port in nncli_json("run", *arguments)["inputs"]]


@pytest.mark.parametrize(
    "files",
    [
        ["five.npy", "k=2.npy"],
        ["b=k=2.npy", "a=five.npy"],
        ["k=2.npy", "a=five.npy"],
        ["named.npz"],
        ["a=five.npy", "b=named.npz"],
        ["positional.npz"],
        ["single.npz", "k=2.npy"],
    ],
    ids=" ".join,
)
def test_files_find_their_inputs(folder, files):
    result = nncli_json("run", write_model(folder, SUBTRACT), *given(*files))
    assert result["outputs"][0]["first"] == [3]


def test_a_name_may_hold_any_sign(folder):
    model = write_identity(folder, "float[1]", rename={"x": "a/b=c:0"})
    assert nncli_json("run", model, "-i", "a/b=c:0=five.npy")["outputs"][0]["first"] == [5]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (given("c=five.npy"), "no input 'c'; it takes 'a', 'b'"),
        (given("a=five.npy", "named.npz"), "'a' is given twice"),
        (given("five.npy", "five.npy", "k=2.npy"), "no input is left for 'k=2.npy'"),
        (given("strangers.npz"), "holds the arrays ['p', 'q']"),
        (given(".", "."), "only one --input may be a folder"),
        (given(""), "is empty"),
        ([*given("five.npy"), "--shape", "a=2"], "is [1], but --shape says [2]"),
        ([*given("five.npy"), "--dim", "n=2"], "is [1], but --dim says n=2"),
        (["--shape", "2"], "say which input"),
        (["--dim", "m=2"], "no free size named 'm'; it has n"),
        (["--shape", "a=2000000000,2000000000,2000000000"], "the limit tensor_bytes"),
    ],
)
def test_a_mix_up_is_named(folder, arguments, cause):
    assert cause in refusal("run", write_model(folder, SUBTRACT), *arguments)


@pytest.mark.parametrize("source", ["five.npy", "named.npz"])
def test_every_cut_of_a_numpy_file_is_refused(folder, source):
    model, whole = write_model(folder, SUBTRACT), (folder / source).read_bytes()
    for length in range(0, len(whole), len(whole) // 7):
        (folder / "cut").write_bytes(whole[:length])
        assert "'cut'" in refusal("run", model, "-i", "cut")


def test_pickles_are_not_loaded(folder):
    np.save("objects.npy", np.array([{}], object))
    assert "pickled objects" in refusal("run", write_model(folder, SUBTRACT), "-i", "objects.npy")


def test_another_precision_byte_order_and_a_missing_batch_axis(folder):
    np.save("x.npy", np.array([1, 2], ">f8"))
    result = nncli_json("run", write_identity(folder, "float[1, 2]"), "-i", "x.npy")
    assert (result["outputs"][0]["shape"], result["outputs"][0]["first"]) == ([1, 2], [1, 2])


def test_real_values_are_quantized_and_clipping_is_reported(folder):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 1))
    pixels[0, 0, 0] = 255
    np.save("stored.npy", (pixels - 128).astype(np.int8))
    real = pixels / 255
    real[0, 0, 0] = 9
    np.save("real.npy", real)
    stored, reals = (nncli("run", DIGITS_TFLITE, "-i", file) for file in ("stored.npy", "real.npy"))
    assert stored.stdout == reals.stdout
    assert stored.stderr == ""
    assert "clips 1 of 256" in reals.stderr


def test_random_data_is_seeded_and_announced(folder):
    model = write_identity(folder, "float[4]")
    first, again, other = (nncli("run", model, "--seed", seed) for seed in (0, 0, 1))
    assert first.stdout == again.stdout != other.stdout
    assert "random data (seed 0)" in first.stderr


def test_free_sizes_come_from_options_files_or_a_stated_default(folder):
    assert shapes(DIGITS_ONNX, "--dim", "batch=4") == [[4, 1, 16, 16]]
    assert shapes(DIGITS_ONNX, "--shape", "image=3,1,16,16") == [[3, 1, 16, 16]]
    assert shapes(DIGITS_ONNX, "--shape", "2x1x16x16") == [[2, 1, 16, 16]]
    assert "chose 1 for batch" in nncli("run", DIGITS_ONNX).stderr
    model = write_model(folder, SUBTRACT)
    assert shapes(model, "-i", "b=five.npy", "-i", "a=random") == [[1], [1]]
    assert "also needs 'a' float32[n]" in refusal("run", model, "-i", "b=five.npy")
    assert shapes(model, "--shape", "b=7") == [[7], [7]]
    assert shapes(write_identity(folder, "float[n, 3, h, w]")) == [[1, 3, 224, 224]]


def test_a_failure_after_a_guess_says_how_to_set_sizes(folder):
    graph = "(float[n] x) => (float[3] y) <int64[1] s = {3}> { y = Reshape(x, s) }"
    assert "--shape or --dim" in refusal("run", write_model(folder, graph))


def test_random_indices_stay_in_range_and_masks_hide_nothing(folder):
    graph = """(int32[batch, seq] ids, int64[batch, seq] attention_mask, int64 rate)
        => (float[n] y, int64[batch, seq] mask, bool usual)
        <float[3] table = {10, 20, 30}, int64[1] flat = {-1}, int64 expected = {16000}> {
        wide = Cast<to = 7>(ids)
        row = Reshape(wide, flat)
        y = Gather(table, row)
        mask = Identity(attention_mask)
        usual = Equal(rate, expected)
    }"""
    y, mask, usual = nncli_json("run", write_model(folder, graph))["outputs"]
    assert (y["shape"], y["min"], y["max"]) == ([128], 10, 30)
    assert (mask["min"], mask["max"]) == (1, 1)
    assert usual["first"] == [True]


def test_an_input_with_a_default_keeps_it(folder):
    graph = "(float[1] a, float[1] b) => (float[1] y) <float[1] b = {2}> { y = Sub(a, b) }"
    result = nncli_json("run", write_model(folder, graph), "-i", "five.npy")
    assert result["outputs"][0]["first"] == [3]
