"""Test what `nncli run` saves, dumps and checks, on one input or a folder."""

import csv
import io
import json
import shutil
import zipfile

import numpy as np
import pytest

from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    SEVEN,
    nncli,
    nncli_json,
    refusal,
    write_identity,
    write_model,
)

CHAIN = """(float[2] x) => (float[2] y) {
    negative = Neg(x)
    root = Sqrt(negative)
    y = Relu(root)
}"""


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def text(folder, name, contents):
    (folder / name).write_text(contents)
    return name


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".json", ".txt", ".csv", ".bin"])
@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        ("float", np.float32([0.1, -0.0, 1e-45, np.nan, -np.inf, 7.038531e-26])),
        ("float", np.uint32([0x15AE43FD, 0x15AE43FE, 1, 2, 3, 4]).view(np.float32)),
        ("float16", np.float16([0.1, 65504, 6e-8, 1, 2, 3])),
        ("double", np.float64([0.1, 1 / 3, -2.2250738585072014e-308, 1, 2, 3])),
        ("int64", np.int64([2**63 - 1, -(2**63), 2**53 + 1, 1, 2, 3])),
        ("bool", np.array([1, 0, 0, 1, 1, 0], bool)),
    ],
)
def test_what_is_saved_reads_back_exactly(tmp_path, tensor, values, suffix):
    model = write_identity(tmp_path, f"{tensor}[3, 2]")
    np.save("x.npy", values.reshape(3, 2))
    nncli("run", model, "-i", "x.npy", "-o", f"y{suffix}")
    exactly = "--expect", f"y{suffix}", "--atol", 0, "--rtol", 0
    nncli("run", model, "-i", f"y{suffix}", "-o", "again.npy", *exactly)
    assert np.load("again.npy").tobytes() == values.tobytes()


def test_quantized_outputs_are_saved_and_expected_either_way():
    run = "run", DIGITS_TFLITE, "-i", SEVEN
    nncli(*run, "-o", "stored.txt")
    nncli(*run, "-o", "real.txt", "--dequantize")
    stored = np.loadtxt("stored.txt", int)
    np.testing.assert_array_equal(np.loadtxt("real.txt"), (stored + 128) / 256)
    nncli(*run, "--expect", "real.txt", "--atol", 0)
    for steps, code in ((1, 0), (2, 1)):
        np.save("off.npy", stored + steps)
        nncli(*run, "--expect", "off.npy", code=code)


def test_a_file_for_one_tensor_needs_a_name(tmp_path):
    model = write_model(
        tmp_path, "(float[1] x) => (float[1] a, float[1] b) {a = Neg(x) b = Abs(x)}"
    )
    assert "--output NAME=y.npy" in refusal("run", model, "-o", "y.npy")
    assert "no output 'c'" in refusal("run", model, "-o", "c=y.npy")
    nncli("run", model, "-i", text(tmp_path, "x.txt", "2"), "-o", "a=a.txt", "-o", "b=b.txt")
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["-2.0\n", "2.0\n"]


@pytest.mark.parametrize(
    ("expected", "tolerances", "finding"),
    [
        ("1.0005 nan inf", [], None),
        ("1.1 nan inf", [], "1 of 3 values; the worst, at [0], is 1.0 where 1.1 is expected"),
        ("1.1 nan inf", ["--atol", 0.2], None),
        ("1.1 nan inf", ["--rtol", 0.1], None),
        ("1.1 nan inf", ["--atol", "nan"], "1 of 3"),
        ("1 0 inf", ["--atol", 9], "at [1]"),
        ("nan nan inf", [], "at [0]"),
        ("inf nan -inf", [], "2 of 3"),
        ("[[1], [2], [3]]", [], "is [3], but 'y.txt' is [3, 1]"),
    ],
)
def test_expect_is_a_gate(tmp_path, expected, tolerances, finding):
    files = (
        "-i",
        text(tmp_path, "x.txt", "1 nan inf"),
        "--expect",
        text(tmp_path, "y.txt", expected),
    )
    model = write_identity(tmp_path, "float[3]")
    (check,) = nncli_json("run", model, *files, *tolerances, code=int(bool(finding)))["checks"]
    assert (finding or "matches") in check["message"]


def test_integers_must_be_equal(tmp_path):
    x, y = text(tmp_path, "x.txt", str(2**60)), text(tmp_path, "y.txt", str(2**60 + 1))
    result = nncli_json("run", write_identity(tmp_path, "int64[1]"), "-i", x, "--expect", y, code=1)
    assert result["checks"][0]["max_error"] == 1


def test_max_ms_is_a_gate():
    assert "Passed: the median" in nncli("run", DIGITS_TFLITE, "--max-ms", 1e4).stdout
    assert "Failed: the median" in nncli("run", DIGITS_TFLITE, "--max-ms", 0, code=1).stdout


def test_dumps_are_saved_by_name(tmp_path):
    model = write_model(tmp_path, CHAIN, {"root": "../a/root:0"})
    run = "run", model, "-i", text(tmp_path, "x.txt", "-4 -9")
    assert "negative" in nncli(*run, "--dump", "neg*").stdout
    assert {name: one.tolist() for name, one in np.load("dump.npz").items()} == {
        "y": [2, 3],
        "negative": [4, 9],
    }
    nncli(*run, "--dump", "*", "-o", "all.npz", "-o", "negative=n.txt", "--check-finite")
    assert "__/a/root:0.npy" in zipfile.ZipFile("all.npz").namelist()
    assert (tmp_path / "n.txt").read_text() == "4.0 9.0\n"
    assert "'negative'" in refusal(*run, "--dump", "negtive")


def test_a_run_stops_early(tmp_path):
    run = "run", write_model(tmp_path, CHAIN), "-i", text(tmp_path, "x.txt", "4 9")
    (output,) = nncli_json(*run, "--stop-at", "negative", "--check-finite")["outputs"]
    assert (output["name"], output["first"]) == ("negative", [-4, -9])


@pytest.mark.parametrize(
    ("x", "code", "layer", "words"),
    [
        ("-4 -9", 0, None, "no layer makes a NaN"),
        ("-4 9", 1, "root", "'root' (Sqrt) is the first to make NaN"),
        ("-4 nan", 1, None, "the input 'x' already holds NaN"),
        ("-4 -inf", 1, None, "already holds an infinity"),
    ],
)
def test_the_first_layer_that_makes_a_nan_is_named(tmp_path, x, code, layer, words):
    run = "run", write_model(tmp_path, CHAIN), "-i", text(tmp_path, "x.txt", x)
    (check,) = nncli_json(*run, "--check-finite", code=code)["checks"]
    assert check["layer"] == layer
    assert words in check["message"]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos" / "more").mkdir(parents=True)
    for name in ("2.png", "10.png", "long_name.png", "more/a=b.png", ".hidden.png"):
        shutil.copy(SEVEN, tmp_path / "photos" / name)
    (tmp_path / "photos" / "3.png").write_bytes(SEVEN.read_bytes()[:100])
    return "photos"


def test_a_bad_file_does_not_lose_the_rest(photos):
    result = nncli("run", DIGITS_ONNX, "-i", photos, "--format", "csv", "-o", "r.jsonl", code=2)
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [(row["file"], row["scores.label"], bool(row["error"])) for row in rows] == [
        ("photos/2.png", "seven", False),
        ("photos/3.png", "", True),
        ("photos/10.png", "seven", False),
        ("photos/long_name.png", "seven", False),
        ("photos/more/a=b.png", "seven", False),
    ]
    assert result.stderr.count("resized") == 1
    assert "Ran 4 of 5 inputs" in result.stderr
    with open("r.jsonl") as file:
        first, bad, *_ = map(json.loads, file)
    assert np.argmax(first["outputs"][0]["values"]) == 7
    assert first.keys() == bad.keys()
    assert nncli("run", DIGITS_ONNX, "-i", photos, code=2).stdout.count("seven (") == 4


def test_a_folder_is_checked_against_files_of_the_same_names(tmp_path):
    for name, contents in {
        "x/a.txt": "1",
        "x/b.txt": "2",
        "y/a.json": "[1]",
        "y/b.csv": "3",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        text(tmp_path, name, contents)
    model = write_identity(tmp_path, "float[1]", rename={"y": "=cmd()"})
    stdout = nncli("run", model, "-i", "x=x", "--expect", "y", "--format", "csv", code=1).stdout
    rows = list(csv.DictReader(io.StringIO(stdout)))
    assert [(row["passed"], row["'=cmd()[0]"]) for row in rows] == [
        ("True", "1.0"),
        ("False", "2.0"),
    ]


def test_dumped_tensors_join_a_row(tmp_path):
    run = "run", write_model(tmp_path, CHAIN), "-i", text(tmp_path, "x.txt", "-4 -9")
    stdout = nncli(*run, "--dump", "negative", "--format", "csv").stdout
    (row,) = csv.DictReader(io.StringIO(stdout))
    assert (row["negative[1]"], row["y[1]"]) == ("9.0", "3.0")
