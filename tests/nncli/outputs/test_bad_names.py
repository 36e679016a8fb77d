"""Names, labels and metadata from a model, and the names of files, stay text in every output."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from nncli._inputs.names import member_names
from nncli.cli import main
from support import tflite_models as tflite
from support.commands import SEVEN, nncli, nncli_json, refusal, write_model

BAD = (
    "=1+1;@SUM(A1)\x1b[31m\x1b]0;title\x07\x9b2J\r\nError: forged\u202e\u2028\x7f\t"
    '[bold red]x[/nothing]:smile:<img src=x>&lt;"];n9[label="\\N\\"/../$title{0}%s'
)
FILE = BAD.replace("/", "|")
GRAPH = """(float[batch, 1, 16, 16] x) => (float[batch, 2] y, float[batch, 1, 16, 16] mask)
    <float[2, 1, 1, 1] w = {1, -1}> {
    mask = Sigmoid(x)
    product = Conv(mask, w)
    pooled = GlobalAveragePool(product)
    y = Flatten(pooled)
}"""


def write_onnx(folder, graph=GRAPH):
    names = ("x", "y", "mask", "product", "pooled")
    metadata = {"labels": json.dumps([BAD + "\udc80", BAD]), BAD: BAD}
    path = write_model(folder, graph, {name: BAD + name for name in names}, **metadata)
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = BAD
    for node in model.graph.node:
        node.op_type = BAD if node.domain else node.op_type
    return model.SerializeToString()


def write_tflite(name):
    x = tflite.fed(tflite.floats(1, 16, 16, 1), name=name + b"x")
    y = tflite.result(shape=x.shape, name=name + b"y")
    graph = tflite.Graph(tflite.Op("LOGISTIC", [x], [y]))
    signatures = {name: (0, [name + b"in"], [name + b"out"])}
    return tflite.pack(tflite.assemble(graph, signatures=signatures, metadata={name: name}))


MODELS = {
    "onnx": write_onnx,
    "tflite": lambda _: write_tflite(BAD.encode() + b"\0\xed\xb2\x80\xff"),
}
COMMANDS = [
    "inspect --graph graph.dot",
    "inspect --graph graph.dot --optimized",
    "run --dump * -o all.npz -o all.json --check-finite",
    "run -i IMAGE --draw drawn.png",
    "run -i FOLDER",
    "run -i FOLDER -o rows.csv -o rows.jsonl",
    "profile --runs 1 --html page.html --trace trace.json",
    "profile --runs 1 --details",
    "compare --channels",
    "compare MODEL",
    "compare -i FOLDER",
    "validate-support",
    "validate-support MODEL",
]
FORMS = {"run": ["csv", "jsonl"], "profile": ["csv"]}


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def save(contents):
    """The file's name is not UTF-8 either, where the file system allows that."""
    try:
        return save_as(FILE + "\udcff", contents)
    except OSError:
        return save_as(FILE, contents)


def save_as(name, contents):
    Path(name).write_bytes(contents)
    return name


def assert_inert(text):
    assert text.replace("\n", "").isprintable()
    assert not re.search("^Error: forged", text, re.M)
    assert "\N{SMILING FACE WITH OPEN MOUTH AND SMILING EYES}" not in text


def assert_no_formulas(text):
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(text), delimiter=delimiter):
            assert not any(re.match(r"\s*([=+@]|-[^0-9])", cell) for cell in row)


def assert_no_markup(text):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(text)
    assert ("img" in tags, tags.count("script")) == (False, 1)
    assert "&lt;img src=x&gt;&amp;lt;" in text


def assert_only_labels(text):
    assert not re.search('["$%]', re.sub(r'"(\\[\\"n]|[^"\\])*"', "", text))
    if shutil.which("dot"):
        done = subprocess.run(["dot", "-Tsvg"], input=text, text=True, capture_output=True)
        assert (done.returncode, done.stderr) == (0, "")


def assert_json_lines(text):
    assert all(map(json.loads, text.splitlines()))


CHECKS = {
    "table": assert_inert,
    "csv": assert_no_formulas,
    "json": json.loads,
    "jsonl": assert_json_lines,
    "html": assert_no_markup,
    "dot": assert_only_labels,
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", MODELS)
def test_every_command_and_format(tmp_path, kind, command):
    model = save(MODELS[kind](tmp_path))
    os.mkdir(f"{FILE}s")
    image = shutil.copy(SEVEN, f"{FILE}s/{model}")
    files = {"MODEL": model, "FOLDER": f"{FILE}s", "IMAGE": image}
    name, *more = (files.get(word, word) for word in command.split())
    for form in ["table", "json", *FORMS.get(name, [])]:
        result = nncli(name, model, *more, "--format", form)
        assert_inert(result.output)
        CHECKS[form](result.stdout)
    for word in command.split():
        if check := CHECKS.get(word.partition(".")[2]):
            text = Path(word).read_bytes().decode()
            assert_inert(text)
            check(text)


def test_names_are_shown_as_they_are(tmp_path):
    model = save(write_onnx(tmp_path))
    shown = nncli("run", model, columns=999).stdout
    assert r"\x9b2J\r\nError: forged\u202e\u2028\x7f\t[bold red]x[/nothing]:smile:" in shown
    assert nncli_json("run", model)["outputs"][0]["name"] == BAD + "y"


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "-i", "a=b"],
        ["run", "--dump", "absent"],
        ["run", "--dim", "a=1"],
        ["run", "--shape", "1,2"],
        ["run", "-o", "y.npy"],
        ["run", "-o", f"{FILE}/y.npz"],
        ["run", "--labels", f"{FILE}.txt"],
        ["inspect", FILE],
        ["inspect", f"--{FILE}"],
        ["compare", f"{FILE}.onnx"],
    ],
    ids=lambda arguments: ascii(" ".join(arguments)[:16]),
)
def test_errors(tmp_path, arguments):
    assert_inert(refusal(arguments[0], save(write_onnx(tmp_path)), *arguments[1:]))


@pytest.mark.parametrize("command", ["inspect --graph graph.dot", "run", "validate-support"])
def test_each_text_may_be_other_than_utf_8(tmp_path, command):
    contents = write_onnx(tmp_path)
    for found in re.finditer(b"title", contents):
        model = save_as("m", contents[: found.start()] + b"\xff" + contents[found.start() + 1 :])
        result = CliRunner().invoke(main, [*command.split(), model], catch_exceptions=False)
        assert_inert(result.output)


def test_an_unknown_operator(tmp_path):
    model = save(write_onnx(tmp_path, GRAPH.replace("Sigmoid", "acme.Unknown")))
    for command, code in {"inspect": 0, "run": 1, "validate-support": 1}.items():
        assert_inert(nncli(command, model, code=code).output)


def test_completion_neither_reads_nor_writes(tmp_path):
    line = f"nncli run {save_as('m', write_onnx(tmp_path))} --draw absent/x.png --stop-at "
    words = {"COMP_WORDS": line, "COMP_CWORD": "6", "_NNCLI_COMPLETE": "bash_complete"}
    assert CliRunner(env=words).invoke(main, prog_name="nncli").output.strip() == ""


def test_a_very_long_name_loses_its_middle(tmp_path):
    long = "n" * 10**5
    model = write_model(tmp_path, GRAPH, {"x": long}, labels=f"{long}\nb")
    assert len(nncli("run", model).output) < 10**4


@pytest.mark.parametrize(
    "members",
    [
        {"/conv/Conv_output_0": "/conv/Conv_output_0", "a:0;b": "a:0;b", "猫": "猫", "..": ".."},
        {"../a": "__/a~2", "__/a": "__/a", "a\\..\\b": "a\\__\\b"},
        {"a\0": "a_", "a\n": "a_~2", "\udc80": "_"},
        {"a": "a", "a.npy": "a_npy"},
        {"猫" * 100: "猫" * 80, "猫" * 101: "猫" * 80 + "~2", "a/" * 40000: "a/" * 450},
    ],
    ids=["kept", "outside", "unprintable", "suffix", "long"],
)
def test_the_keys_of_an_archive(members):
    assert member_names(members) == members


def test_every_dumped_tensor_unpacks_and_reads_back(tmp_path):
    names = {"mask": "../" + "n" * 70000, "product": "../" + "n" * 70001, "pooled": "y.npy"}
    run = "run", write_model(tmp_path, GRAPH, names), "--dump", "*"
    nncli(*run, "-o", "all.npz")
    assert len(nncli_json(*run, "--expect", "all.npz")["checks"]) == len(np.load("all.npz")) == 4
    zipfile.ZipFile("all.npz").extractall("out")
    assert len(list(Path("out").rglob("*.npy"))) == 4


def test_an_item_of_a_sequence_does_not_hide_an_output(tmp_path):
    graph = "(float[1] x) => (seq(float[1]) s, float[1] y) {s = SequenceConstruct(x) y = Neg(x)}"
    outputs = nncli_json("run", write_model(tmp_path, graph, {"y": "s.0"}))["outputs"]
    assert [(one["name"], one["min"] < 0) for one in outputs] == [("s.0~2", False), ("s.0", True)]
