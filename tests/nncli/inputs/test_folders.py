"""Test folders as inputs: what is in them, saved rows as expectations, Ctrl-C, and `compare`."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nncli as library
from nncli._outputs import row_writers
from nncli._running.engines import WatchingEngine
from support.commands import (
    DIGITS_TFLITE,
    SEVEN,
    nncli,
    nncli_json,
    refusal,
    write_identity,
    write_model,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")
# It finds two boxes in a bright picture, and none in a dark one.
DETECTOR = """(float[1, 3, 8, 8] x) => (float[1, 2, 4] b, float[1, 2] classes, float[1, 2] scores)
    <float[1, 2] most = {0.9, 0.8}> {
    b = Constant <value = float[1, 2, 4] {0, 0, 0.5, 0.5, 0.5, 0.5, 1, 1}> ()
    classes = Constant <value = float[1, 2] {3, 4}> ()
    light = ReduceMean <keepdims = 0> (x) scores = Mul(light, most) }"""


def write_arrays(arrays, folder="data"):
    for name, array in arrays.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        np.save(Path(folder, name), np.float32(array))


def csv_rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_links_are_followed_or_reported_and_strays_passed_over(tmp_path):
    write_arrays({"a/1.npy": [1], "a/2.npy": [1], "../elsewhere/2.npy": [2]})
    os.symlink("../elsewhere", "data/b"), os.symlink("..", "data/a/up")
    os.symlink("gone.npy", "data/lost.npy"), os.mkfifo("data/pipe")
    Path("data/README").write_text("1")
    Path("data/notes.txt").write_text("Taken in May")
    Path("data/3.txt").write_text("3")
    model = write_identity(tmp_path, "float[1]")
    result = nncli("run", model, "-i", "data", "--format", "csv", code=2)
    assert [(row["file"], row["y[0]"]) for row in csv_rows(result.stdout)] == [
        ("data/3.txt", "3.0"),
        ("data/a/1.npy", "1.0"),
        ("data/a/2.npy", "1.0"),
        ("data/b/2.npy", "2.0"),
        ("data/lost.npy", ""),
    ]
    assert "not data: 'data/README', 'data/notes.txt', 'data/pipe'" in result.stderr
    assert "'data/a/up'" in result.stderr


def test_csv_has_a_column_for_every_value_of_any_row(tmp_path):
    write_arrays({"1.npy": [1], "2.npy": [2, 3]})
    run = "run", write_identity(tmp_path, "int32[n]"), "-i", "data"
    text = nncli(*run, "--format", "csv", "-o", "rows.csv").stdout
    assert [(row["y[0]"], row["y[1]"]) for row in csv_rows(text)] == [("1", ""), ("2", "3")]
    assert Path("rows.csv").read_text() == text


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("form", ["jsonl", "csv", "json"])
def test_saved_rows_are_the_expectation(tmp_path, form, size):
    write_arrays({"1.npy": [[0.1] * size], "=a/1.npy": [[np.nan, 2, *[3] * (size - 2)]]})
    model, gold = write_identity(tmp_path, f"float[1, {size}]"), f"gold.{form}"
    Path(gold).write_text(nncli("run", model, "-i", "data", "--format", form).stdout, "utf-16")
    Path("data").rename("moved")
    run = "run", model, "-i", tmp_path / "moved", "--expect", gold

    def passed(code):
        return [row["checks"][0]["passed"] for row in nncli_json(*run, code=code)["rows"]]

    assert passed(0) == [True, True]
    write_arrays({"1.npy": [[0.11] + [0.1] * (size - 1)]}, "moved")
    assert passed(1) == [False, True]
    Path("moved/1.npy").rename("moved/2.npy")
    result = nncli(*run, code=2)
    assert "has no row for '2.npy'" in result.stdout
    assert "1 of the 2 files" in result.stderr


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_saved_rows_of_a_quantized_classifier(form):
    Path("data").mkdir()
    picture, run = Image.open(SEVEN), ("run", DIGITS_TFLITE, "-i", "data")
    picture.save("data/1.png")
    nncli(*run, "-o", f"gold.{form}")
    assert "seven" in nncli(*run, "--expect", f"gold.{form}").stdout
    assert "Passed" in nncli(*run[:-1], "data/1.png", "--expect", f"gold.{form}").stdout
    picture.rotate(180).save("data/1.png")
    assert "Failed: 'scores' differs" in nncli(*run, "--expect", f"gold.{form}", code=1).stdout


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_saved_rows_from_a_system_that_splits_accents(tmp_path, form):
    write_arrays({"e\u0301.npy": [1]})
    write_arrays({"\u00e9.npy": [2]}, "other")
    run = "run", write_identity(tmp_path, "float[1]"), "-i"
    nncli(*run, "data", "-o", f"gold.{form}")
    assert "differs" in nncli(*run, "other", "--expect", f"gold.{form}", code=1).stdout


@pytest.mark.parametrize(
    "line", ['{"time_ms": 1', '{"time_ms": 1}', '{"time_ms": 1, "file": "1.npy", "outputs": [3]}']
)
def test_other_rows_are_refused(tmp_path, line):
    write_arrays({"1.npy": [1]})
    Path("gold.jsonl").write_text(line)
    run = "run", write_identity(tmp_path, "float[1]"), "-i", "data", "--expect", "gold.jsonl"
    assert "1 of 'gold.jsonl' is not" in refusal(*run)


def test_boxes_in_csv_and_drawn_for_each_picture(tmp_path):
    Path("data/more").mkdir(parents=True)
    for name, colour in {"1.png": "black", "1.bmp": "black", "more/2.jpg": "white"}.items():
        Image.new("RGB", (40, 40), colour).save(f"data/{name}")
    run = "run", write_model(tmp_path, DETECTOR), "-i", "data"
    dark, _, bright = csv_rows(
        nncli(*run, "--format", "csv", "--draw", "drawn", "-o", "r.csv").stdout
    )
    assert ",".join(bright).endswith("detections,index,label,score,left,top,right,bottom,boxes")
    assert [[box["index"] for box in json.loads(x["boxes"])] for x in (dark, bright)] == [
        [],
        [3, 4],
    ]
    drawn = sorted(str(path.relative_to("drawn")) for path in Path("drawn").rglob("*.png"))
    assert drawn == ["1.bmp.png", "1.png.png", "more/2.png"]
    assert len(Image.open("drawn/more/2.png").getcolors(2000)) > 2
    assert "needs a folder" in refusal(*run, "--draw", "one.png")
    assert "outside" in refusal(*run, "--draw", "data")
    nncli(*run, "--expect", "r.csv")
    assert "count is 1" in nncli(*run, "--expect", "r.csv", "--min-score", 0.85, code=1).stdout


@pytest.fixture
def interrupted(tmp_path):
    """Return the arguments of a run that Ctrl-C ends at its third file."""

    def copy(x):
        if x[0] == 2:
            raise KeyboardInterrupt
        return x

    library.register_operator("acme::Copy", copy)
    write_arrays({f"{at}.npy": [at] for at in range(4)})
    model = write_model(tmp_path, "(float[1] x) => (float[1] y) { y = acme.Copy(x) }")
    return "run", model, "-i", "data"


@pytest.mark.parametrize("form", ["table", "json", "csv", "jsonl"])
def test_ctrl_c_keeps_the_finished_rows(interrupted, form):
    stdout = nncli(*interrupted, "--format", form, code=130).stdout
    assert [f"data/{at}.npy" in stdout for at in range(3)] == [True, True, False]


def test_ctrl_c_keeps_the_finished_comparisons(interrupted):
    assert len(nncli_json("compare", *interrupted[1:], code=130)["rows"]) == 2


def test_ctrl_c_saves_beside_the_output(interrupted):
    Path("rows.csv").write_text("as it was")
    assert "'rows.partial.csv'" in nncli(*interrupted, "-o", "rows.csv", code=130).stderr
    assert Path("rows.csv").read_text() == "as it was"
    assert [row["y[0]"] for row in csv_rows(Path("rows.partial.csv").read_text())] == ["0.0", "1.0"]


def test_csv_rows_are_printed_before_the_next_file_runs(tmp_path, monkeypatch):
    events, run = [], WatchingEngine.run
    monkeypatch.setattr(WatchingEngine, "run", lambda *given: events.append("run") or run(*given))
    monkeypatch.setattr(row_writers, "emit", lambda text: events.append("line"))
    write_arrays({"1.npy": [1], "2.npy": [2]})
    nncli("run", write_identity(tmp_path, "float[1]"), "-i", "data", "--format", "csv")
    assert events == ["run", "line", "line", "run", "line"]


def test_compare_finds_the_file_on_which_two_models_differ(tmp_path):
    write_arrays({"1.npy": [1, 2], "2.npy": [-1, 2], "3.npy": [3, 4]})
    graph = "(float[2] x) => (float[2] y) {{ y = {}(x) }}"
    first = write_model(tmp_path, graph.format("Relu")).rename("first.onnx")
    compare = "compare", first, write_model(tmp_path, graph.format("Abs")), "-i", "data"
    report = nncli_json(*compare, code=1)
    assert [row["match"] for row in report["rows"]] == [True, False, True]
    assert (report["file"], report["match"], report["first_divergence"]) == (
        "data/2.npy",
        False,
        "y",
    )
    assert "They match on 2 of 3 samples" in nncli(*compare, code=1).stdout
    Path("data/2.npy").write_bytes(b"")
    assert "is empty" in nncli_json(*compare, code=2)["rows"][1]["error"]


def test_profile_takes_the_first_file(tmp_path):
    write_arrays({"1.npy": [1], "2.npy": [1, 2]})
    profile = nncli_json("profile", write_identity(tmp_path, "float[n]"), "-i", "data", "--runs", 1)
    assert profile["inputs"][0]["file"] == "data/1.npy"
