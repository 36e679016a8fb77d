"""Test `--resume`, which must end with the rows of a run that was never interrupted."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

import nncli as library
from nncli._writing.row_files import RowFile
from support.commands import nncli, nncli_json, refusal, without_times, write_model
from support.text_models import write_sentiment

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Operator:
    """It copies its input, notes the first values, and presses Ctrl-C at one of them."""

    def __init__(self):
        self.seen, self.stop_at = [], None

    def __call__(self, x):
        if x.flat[0] == self.stop_at:
            self.seen, self.stop_at = [], None
            raise KeyboardInterrupt
        self.seen.append(int(x.flat[0]))
        return x


@pytest.fixture
def operator():
    library.register_operator("acme::Copy", copy := Operator())
    copy.stop_at = 3
    return copy


@pytest.fixture
def run(tmp_path, operator):
    """Each file is longer than the last, and so adds a column to a CSV."""
    Path("data").mkdir()
    for at in range(6):
        np.save(f"data/{at}.npy", np.float32([at, *[-1] * at]))
    model = write_model(tmp_path, "(float[n] x) => (float[n] y) { y = acme.Copy(x) }")
    return "run", model, "-i", "data"


def rows_in(name):
    with open(name) as file:
        read = csv.DictReader(file) if name.endswith("csv") else map(json.loads, file)
        return without_times(list(read))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_only_the_rest_runs(run, operator, monkeypatch, suffix, is_killed):
    Path("data/1.npy").write_bytes(b"")
    with monkeypatch.context() as patch:
        if is_killed:
            patch.setattr(RowFile, "finish", lambda *_: None)
        nncli(*run, "-o", f"rows.{suffix}", "--resume", code=130)
    if is_killed:
        with open(f"rows.partial.{suffix}", "ab") as file:
            file.write(b"half a line \xc3")
    resumed = nncli(*run, "-o", f"rows.{suffix}", "--resume", code=2)
    assert operator.seen == [3, 4, 5]
    assert "Ran 5 of 6 inputs; 1 gave an error" in resumed.stderr
    assert set(os.listdir()) == {"data", "model.onnx", f"rows.{suffix}"}
    nncli(*run, "-o", f"whole.{suffix}", code=2)
    assert rows_in(f"rows.{suffix}") == rows_in(f"whole.{suffix}")


def test_a_gate_counts_the_saved_rows(run, operator):
    operator.stop_at = None
    nncli(*run, "-o", "expected.jsonl")
    gated, operator.stop_at = (*run, "--expect", "expected.jsonl", "-o", "rows.csv"), 3
    nncli(*gated, code=130)
    nncli(*gated, "--resume")
    np.save("data/0.npy", np.float32([9]))
    operator.stop_at = 3
    nncli(*gated, code=130)
    assert "1 failed a check" in nncli(*gated, "--resume", code=1).stderr


def test_the_rows_of_another_job_are_refused_and_kept(tmp_path, run):
    saving = *run, "-o", "rows.csv"
    nncli(*saving, code=130)
    saved = Path("rows.partial.csv").read_bytes()
    assert "other options" in refusal(*saving, "--resume", "--top", 1)
    Path("data/1.npy").unlink()
    assert "row 2 of 'rows.partial.csv' is for 'data/1.npy'" in refusal(*saving, "--resume")
    write_model(tmp_path, "(float[n] x) => (float[n] y) { y = Neg(x) }")
    assert "another model" in refusal(*saving, "--resume")
    assert "'rows.partial.csv.old'" in nncli(*saving).stderr
    assert Path("rows.partial.csv.old").read_bytes() == saved
    assert "--output" in refusal(*run, "--resume")


@pytest.mark.parametrize(("source", "suffix"), [("data/a.txt", "jsonl"), ("data", "csv")])
def test_texts_go_on_after_the_last_whole_pool(tmp_path, source, suffix):
    Path("data").mkdir()
    Path("data/a.txt").write_text("=good, film\nbad book\n" * 20)
    Path("data/b.txt").write_text("bad film\ngood book\n")
    name, partial = f"rows.{suffix}", Path(f"rows.partial.{suffix}")
    run = "run", write_sentiment(tmp_path), "-i", source, "-o", name
    nncli(*run)
    whole, saved = rows_in(name), "\r\n".join([*Path(name).read_text().splitlines()[:36], ""])
    partial.write_text(saved, "utf-8-sig")
    assert "after the 32 rows" in nncli(*run, "--resume").stderr
    assert rows_in(name) == whole
    partial.write_text(saved.replace("bad book", "other"))
    assert "row 2 of" in refusal(*run, "--resume")


def test_evaluate_goes_on(tmp_path, operator):
    for at in range(6):
        Path(f"data/{at // 3}").mkdir(parents=True, exist_ok=True)
        np.save(f"data/{at // 3}/{at}.npy", np.float32([[at, 3.5]]))
    model = write_model(tmp_path, "(float[1, 2] x) => (float[1, 2] y) { y = acme.Copy(x) }")
    evaluate = "evaluate", model, "--data", "data", "-o"
    nncli(*evaluate, "rows.jsonl", code=130)
    resumed = nncli_json(*evaluate, "rows.jsonl", "--resume")
    assert operator.seen == [3, 4, 5]
    assert without_times(resumed) == without_times(nncli_json(*evaluate, "whole.jsonl"))
    assert rows_in("rows.jsonl") == rows_in("whole.jsonl")
    assert [row["predictions"][0]["predicted"] for row in rows_in("rows.jsonl")] == list("111100")


def test_a_further_output_does_not_cost_the_saved_rows(run):
    nncli(*run, "-o", "rows.jsonl", code=130)
    refused = refusal(*run, "-o", "rows.jsonl", "-o", "rows.csv", "--resume")
    assert "'rows.partial.jsonl' has 3 rows, and 'rows.partial.csv' has 0" in refused
    assert len(rows_in("rows.partial.jsonl")) == 3


def test_texts_go_on_after_a_bad_first_file_with_the_rows_among_the_inputs(tmp_path):
    Path("data").mkdir()
    Path("data/a.txt").touch()
    Path("data/b.txt").write_text("good film\nbad book\n" * 20)
    run = "run", write_sentiment(tmp_path), "-i", "data", "-o"
    nncli(*run, "whole.jsonl", code=2)
    lines = Path("whole.jsonl").read_text().splitlines(keepends=True)
    Path("data/rows.partial.jsonl").write_text("".join(lines[:36]))
    assert "after the 33 rows" in nncli(*run, "data/rows.jsonl", "--resume", code=2).stderr
    assert rows_in("data/rows.jsonl") == rows_in("whole.jsonl")
