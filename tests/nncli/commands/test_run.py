"""Test `nncli run`: its results, its files and its refusals."""

import errno
import os
import re
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    ROOT,
    SEVEN,
    nncli,
    nncli_json,
    refusal,
    write_identity,
    write_model,
)

CUSTOM = "(float[2] x) => (float[2] y) { y = acme.Scale<factor = 3.0>(x) }"


def saved(folder, values, dtype=np.float32):
    np.save(folder / "x.npy", np.array(values, dtype))
    return folder / "x.npy"


@pytest.mark.parametrize("backends", ["cpu,reference", "reference"])
@pytest.mark.parametrize("model", [DIGITS_TFLITE, DIGITS_ONNX], ids=["tflite", "onnx"])
def test_the_samples_read_the_digit(model, backends):
    (output,) = nncli_json("run", model, "--input", SEVEN, "--backend", backends)["outputs"]
    assert len(output["top"]) == 5
    best = output["top"][0]
    assert (best["index"], best["label"]) == (7, "seven")
    assert 0.9 < best["score"] <= 1


def test_results_go_to_stdout_and_messages_to_stderr():
    result = nncli("run", DIGITS_TFLITE, "-i", SEVEN, "--rounding", "tflite-micro", "--top", 1)
    lines = result.stdout.splitlines()
    assert lines[2].split()[-1] == "seven"
    assert lines[6].split()[:4] == ["scores", "int8", "[1,", "10]"]
    assert "resized it to 16x16" in result.stderr
    assert "resized" not in result.stdout
    assert "resize: to the input's size" in lines[-1]


@pytest.mark.parametrize(
    ("inputs", "unneeded"),
    [
        ([], {"PIL", "nncli._card.images", "nncli._tasks.classes"}),
        (["-i", SEVEN], {"nncli._inputs.random_data"}),
    ],
    ids=["random", "image"],
)
def test_a_tflite_run_imports_only_what_it_needs(inputs, unneeded):
    # -X importtime would miss the modules that `import_module` loads.
    command = [sys.executable, "-v", "-m", "nncli", "run", DIGITS_TFLITE, *inputs]
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    imported = set(re.findall(r"^import '([\w.]+)'", done.stderr, re.MULTILINE))
    assert {"numpy", "nncli.cli.run"} <= imported
    assert not imported & {"onnx", "rich", "ml_dtypes", "nncli.cli.profile", *unneeded}
    assert not imported & {
        "nncli._card.texts",
        "nncli._outputs.row_writers",
        "nncli._running.targets",
    }


def test_version():
    assert nncli("--version").stdout == f"nncli {metadata.version('nncli')}\n"


def test_help_lists_the_commands():
    assert all(name in nncli("-h").stdout for name in ("run", "profile", "validate-support"))


def test_the_summary_is_of_finite_values_and_the_json_is_valid(tmp_path):
    model = write_identity(tmp_path, "float[5]")
    arguments = "run", model, "-i", saved(tmp_path, [np.nan, 1, -np.inf, 4, 1])
    (output,) = nncli_json(*arguments)["outputs"]
    assert [output[key] for key in ("min", "max", "mean", "non_finite")] == [1, 4, 2, 2]
    assert output["first"] == ["NaN", 1, "-Infinity", 4, 1]
    assert [entry["index"] for entry in output["top"]] == [3, 1, 4, 2, 0]
    assert "min 1, max 4, mean 2, 2 not finite" in nncli(*arguments).stdout


def test_each_item_of_a_batch_has_its_best_classes(tmp_path):
    model = write_identity(tmp_path, "float[n, 3]", labels='["a", "b", "c"]')
    x = saved(tmp_path, [[0, 1, 0], [0, 0, 1]])
    (output,) = nncli_json("run", model, "-i", x, "--top", 1)["outputs"]
    assert [(entry["item"], entry["label"]) for entry in output["top"]] == [(0, "b"), (1, "c")]


@pytest.mark.parametrize("tensor", ["float[1, 4, 4]", "int64[1, 9]", "float[0, 3]", "float"])
def test_other_outputs_have_no_best_classes(tmp_path, tensor):
    model = write_identity(tmp_path, tensor)
    assert nncli_json("run", model)["outputs"][0]["top"] == []
    assert "Score" not in nncli("run", model).stdout


@pytest.mark.parametrize("tensor", ["string[6]", "bool[6]", "bfloat16[6]", "int4[6]", "float16[6]"])
def test_every_type_is_shown_and_saved(tmp_path, tensor):
    model = write_identity(tmp_path, tensor)
    nncli("run", model, "--output", tmp_path / "out.npz")
    (output,) = nncli_json("run", model)["outputs"]
    assert output["dtype"] == tensor.removesuffix("[6]")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == output["first"]


def test_a_sequence_is_shown_and_saved_by_item(tmp_path):
    graph = "(float[2] x) => (seq(float[2]) y) { n = Neg(x) y = SequenceConstruct(x, n) }"
    arguments = "-i", saved(tmp_path, [1, 2]), "-o", tmp_path / "out.npz"
    outputs = nncli_json("run", write_model(tmp_path, graph), *arguments)["outputs"]
    assert [output["name"] for output in outputs] == ["y.0", "y.1"]
    assert np.load(tmp_path / "out.npz")["y.1"].tolist() == [-1, -2]


@pytest.mark.parametrize("command", ["run", "profile", "validate-support"])
def test_names_stay_text(tmp_path, command):
    name = "[red]a[/b]\x1b[2J:smile:"
    graph = "(float[1, 2] x) => (float[1, 2] y) { y = Exp(x) }"
    labels = '["[/x]", "\\u001b]0;t\\u0007"]'
    model = write_model(tmp_path, graph, {"x": "\x1b[1m", "y": name}, labels=labels)
    result = nncli(command, model, *["--runs", 1] * (command == "profile"))
    assert "[red]a[/b]\\x1b[2J:smile:" in result.stdout
    assert ("[/x]" in result.stdout) == (command == "run")
    assert "\x1b" not in result.output


def test_quantized_outputs_are_saved_as_integers(tmp_path):
    result = nncli_json("run", DIGITS_TFLITE, "-i", SEVEN, "--output", tmp_path / "out.npz")
    assert result["outputs"][0]["quantization"] == {"scale": 1 / 256, "zero_point": -128}
    scores = np.load(tmp_path / "out.npz")["scores"]
    assert (scores.dtype, scores.argmax()) == (np.int8, 7)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "a/b:0"])
def test_any_name_can_be_saved(tmp_path, name):
    model = write_identity(tmp_path, "float[2]", rename={"y": name})
    nncli("run", model, "-i", saved(tmp_path, [1, 2]), "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")[name].tolist() == [1, 2]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    (tmp_path / "out.npz").write_text("old")
    assert "No space left" in refusal("run", DIGITS_TFLITE, "-o", tmp_path / "out.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--backend", "cpu,gpu"], "expected a list of cpu, opencl, reference"),
        (["cat.jpg"], "write --input cat.jpg"),
        (["--threads", "0"], "--threads"),
        (["--rounding", "up"], "tflite-micro"),
        (["--signature", "absent"], "absent"),
        (["--output", "out.xls"], "must end in .json, .npz, .npy, .txt, .csv, .bin or .wav"),
        (["--output", "absent/out.npz"], "no folder 'absent'"),
        (["--shape", "image=1,two"], "image=1,3,224,224"),
        (["--shape", "image=1,-1"], "image=1,3,224,224"),
        (["--shape", "picture=1"], "no input 'picture'; it takes 'image'"),
        (["--dim", "batch"], "batch=4"),
        (["--dim", "batch=2"], "no free size named 'batch'; use --shape"),
        (["--mean", "1"], "apply to images"),
        (["--input", "absent.npy"], "cannot read 'absent.npy'"),
        (["--labels", "absent.txt"], "absent.txt"),
        (["--plugin", "absent.py"], "absent.py"),
    ],
)
def test_bad_usage_names_the_cause(arguments, cause):
    assert cause in refusal("run", DIGITS_TFLITE, *arguments)


@pytest.mark.parametrize("command", ["run", "profile", "validate-support"])
@pytest.mark.parametrize(
    "contents",
    [
        None,
        b"",
        b"version https://git-lfs.github.com/spec/v1\n",
        SEVEN.read_bytes(),
        DIGITS_TFLITE.read_bytes()[:3000],
        DIGITS_ONNX.read_bytes()[:3000],
    ],
    ids=["absent", "empty", "text", "picture", "cut tflite", "cut onnx"],
)
def test_a_bad_model_gets_one_message(tmp_path, command, contents):
    if contents is not None:
        (tmp_path / "bad.model").write_bytes(contents)
    assert "bad.model" in refusal(command, tmp_path / "bad.model")


def test_a_wrong_shape_names_both_shapes(tmp_path):
    message = refusal("run", DIGITS_TFLITE, "-i", saved(tmp_path, np.ones((1, 16, 16, 3)), np.int8))
    assert "[1, 16, 16, 3]" in message
    assert "[1, 16, 16, 1]" in message


def test_an_unsupported_operator_exits_with_1(tmp_path):
    assert "Scale" in refusal("run", write_model(tmp_path, CUSTOM), code=1)


def test_a_plugin_supplies_an_operator(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "import nncli\nnncli.register_operator('Scale', lambda x, factor: x * factor)"
    )
    arguments = write_model(tmp_path, CUSTOM), "--plugin", plugin
    result = nncli_json("run", *arguments, "-i", saved(tmp_path, [1, 2]))
    assert result["outputs"][0]["first"] == [3, 6]
    assert nncli_json("validate-support", *arguments)["supported"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def", "SyntaxError"),
        ("import absent_package", "No module named 'absent_package'"),
        ("import nncli\nnncli.register_operator('Scale', lambda x, factor: 1 / 0)", "by zero"),
    ],
)
def test_a_faulty_plugin_gets_one_message(tmp_path, code, cause):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(code)
    assert cause in refusal("run", write_model(tmp_path, CUSTOM), "--plugin", plugin)


def test_an_unknown_command_lists_the_known_ones():
    assert "choose from inspect, run, generate" in refusal("prof")
