"""Test `nncli evaluate`: its figures, its gate, and the forms of labelled data."""

import shutil
from pathlib import Path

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
from support.text_models import write_sentiment

pytestmark = pytest.mark.usefixtures("in_tmp_path")
LABELS = "ant\nbig bee\ncat, kitty\nd\ne\nf"


def write_items(items):
    """Write inputs for an identity model, which rank the classes in the order of their digits."""
    for name, ranking in items.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        np.save(name, -np.float32([[ranking.index(str(at)) for at in range(6)]]))


def correct(*arguments, code=0):
    (model,) = nncli_json("evaluate", *arguments, code=code)["models"]
    return model["top1"]["correct"], model["top5"]["correct"]


@pytest.fixture
def model(tmp_path):
    write_items(
        {
            "data/ant/1.npy": "012345",
            "data/ant/2.npy": "201345",
            "data/Big_Bee/deep/1.npy": "102345",
            "data/kitty/1.npy": "013452",
            "data/kitty/2.npy": "021345",
        }
    )
    return write_identity(tmp_path, "float[1, 6]", labels=LABELS)


def test_accuracy_with_its_interval_and_confusions(model):
    Path("data/README.md").write_text("About")
    report = nncli_json("evaluate", model, "--data", "data")
    (found,) = report["models"]
    assert (report["items"], found["top1"]["accuracy"], found["top5"]["accuracy"]) == (5, 0.4, 0.8)
    assert found["top1"]["interval"] == pytest.approx([0.1176, 0.7693], abs=1e-4)
    assert [tuple(one.values()) for one in found["confusions"]] == [
        ("kitty", "ant", 2, 2),
        ("ant", "kitty", 1, 2),
    ]
    assert found["file_bytes"] == model.stat().st_size
    assert "11.8% to 76.9%" in nncli("evaluate", model, "--data", "data").stdout


@pytest.mark.parametrize(("least", "code"), [("40%", 0), ("0.4", 0), ("40.1%", 1), ("40", 2)])
def test_the_gate(model, least, code):
    result = nncli("evaluate", model, "--data", "data", "--min-accuracy", least, code=code)
    assert ["Passed", "Failed", "as in 10%"][code] in result.output


def test_the_items_on_which_two_models_differ(model, tmp_path):
    first = model.rename("first.onnx")
    graph = """(float[1, 6] x) => (float[1, 6] y)
        <float[6] bias = {0, 0, 1.5, 0, 0, 0}> { y = Add(x, bias) }"""
    second = write_model(tmp_path, graph, labels=LABELS)
    report = nncli_json("evaluate", first, second, "--data", "data")
    (one,) = report["differences"]
    assert (one["item"], one["label"]) == ("data/kitty/2.npy", "kitty")
    assert [guess["label"] for guess in one["predictions"]] == ["ant", "kitty"]
    assert "kitty (0.50)" in nncli("evaluate", first, second, "--data", "data").stdout


def test_a_bad_item_is_listed_and_does_not_lose_the_rest(model):
    Path("data/ant/0.npy").write_bytes(b"")
    np.save("data/ant/3.npy", np.full((1, 6), np.nan))
    report = nncli_json("evaluate", model, "--data", "data", code=2)
    assert [one["item"] for one in report["errors"]] == ["data/ant/0.npy"]
    assert (report["items"], report["models"][0]["top1"]["correct"]) == (6, 2)


@pytest.mark.parametrize(
    "table",
    [
        b"file,label\ndata/ant/1.npy,ant\ndata/ant/2.npy,ant\n",
        "Label;File Name\r\n ant ;data\\ant\\1.npy\r\n;\r\nANT;data/ant/2.npy\r\n".encode("utf-16"),
        b"\xef\xbb\xbfMy test set\n\n,photo,class\n0,data/ant/1.npy,0.0\n1,data/ant/2.npy,0.0",
        b'"data/ant/1.npy"\t0\ndata/ant/2.npy\t0\n',
        b"animal,photo\nant,data/ant/1.npy\nant,data/ant/2.npy\n",
    ],
)
def test_tables_as_users_save_them(model, table):
    Path("t.csv").write_bytes(table)
    assert correct(model, "--data", "t.csv") == (1, 2)
    assert nncli_json("evaluate", model, "--data", "t.csv")["classes"] == 1


def test_classes_that_differ_in_case_stay_apart(tmp_path):
    write_items({"1.npy": "102345"})
    Path("t.csv").write_text("file,label\n1.npy,a\n1.npy,A\n")
    model = write_identity(tmp_path, "float[1, 6]", labels="\n".join("aAbBcC"))
    assert correct(model, "--data", "t.csv") == (1, 2)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("file,label\n", "no rows"),
        ("file,label\ndata/ant/1.npy,\n", "line 2 of 't.csv' has no label"),
        ("file,label\ndata/ant/1.npy,ant,bee\n", "line 2 of 't.csv' has 3 cells"),
        ('file,label\n"data/ant/1.npy,ant\nb,c\n', "line 3"),
        ("file,a,b\ndata/ant/1.npy,ant,d\n", "--label-column"),
        ("file,label\ndata/ant/1.npy,dog\n", "no class 'dog'"),
        ("file,label\ndata/ant/1.npy,6\n", "from 0 to 5"),
        ("file,label\nlost.npy,ant\n", "cannot read"),
        ("data/ant/1.npy\n", "a column of files or texts and one of labels"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(model, table, cause):
    Path("t.csv").write_text(table)
    assert cause in refusal("evaluate", model, "--data", "t.csv")


def test_classes_without_names(tmp_path):
    model = write_identity(tmp_path, "float[1, 6]")
    write_items({f"data/{name}/1.npy": "102345" for name in "fedcb"})
    assert "--labels" in refusal("evaluate", model, "--data", "data")
    Path("names.txt").write_text("\n".join(f"n0000000{at} {x}" for at, x in enumerate("bacdef")))
    assert correct(model, "--data", "data", "--labels", "names.txt") == (0, 4)
    write_items({"data/a/1.npy": "012345"})
    assert correct(model, "--data", "data") == (2, 5)
    assert "subfolder" in refusal("evaluate", model, "--data", "data/a")


def test_one_probability_stands_for_two_classes(tmp_path):
    Path("t.csv").write_text("file,y\nlow.txt,0\nhigh.txt,1\nlow.txt,1\n")
    Path("low.txt").write_text("0.2"), Path("high.txt").write_text("0.7")
    assert correct(write_identity(tmp_path, "float[1, 1]"), "--data", "t.csv") == (2, 3)


def test_texts_in_a_table_and_in_folders(tmp_path):
    model = write_sentiment(tmp_path)
    Path("t.csv").write_text('id,said,mood,x\n1,"good,\ngood",positive,\n2,bad,positive,\n')
    columns = "--data-column", "said", "--label-column", "mood"
    assert correct(model, "--data", "t.csv", *columns) == (1, 2)
    Path("data/negative").mkdir(parents=True)
    Path("data/negative/1.txt").write_text("good film\nbad\nbad")
    assert correct(model, "--data", "data") == (1, 1)


def test_the_sample_models_on_folders_named_by_index():
    for name in ("7", "1"):
        Path("digits", name).mkdir(parents=True)
        shutil.copy(SEVEN, Path("digits", name))
    report = nncli_json("evaluate", DIGITS_ONNX, DIGITS_TFLITE, "--data", "digits")
    assert [model["top1"]["accuracy"] for model in report["models"]] == [0.5, 0.5]
    assert report["models"][1]["confusions"][0]["predicted"] == "7"
