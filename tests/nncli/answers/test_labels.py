"""Test label files, as people save them."""

import numpy as np
import pytest

from nncli._card.labels import read_labels
from support.commands import DIGITS_TFLITE, SEVEN, nncli_json, refusal, write_identity

NAMES = ["café", "bow tie, bowtie", "3 wheeler"]
FORMS = {
    "plain": "café\nbow tie, bowtie\n3 wheeler\n",
    "loose": " café \r\n bow tie, bowtie\t\r\n3 wheeler\r\n\r\n",
    "old Mac": "café\rbow tie, bowtie\r3 wheeler",
    "numbered": "0  café\n1  bow tie, bowtie\n\n2  3 wheeler\n",
    "colons": "2:3 wheeler\n0:café\n1: bow tie, bowtie\n",
    "tabs": "0\tcafé\n1\tbow tie, bowtie\n2\t3 wheeler\n",
    "CSV": 'index,id,name\n0,/m/0,café\n1,/m/1,"bow tie, bowtie"\n2,/m/2,3 wheeler\n,,\n',
    "spreadsheet": "Title;;\nClass name;Index;\ncafé;0.0;x\nbow tie, bowtie;1;\n3 wheeler;2;\n",
    "semicolons": "0;café\n1;bow tie, bowtie\n2;3 wheeler\n",
    "JSON list": '["café", "bow tie, bowtie", "3 wheeler"]',
    "config": '{"id2label": {"0": "café", "1": "bow tie, bowtie", "2": "3 wheeler"}}',
    "noted": '{"note": "x", "0": " café\\u0000", "1": "bow\xa0tie, bowtie", "2": "3 wheeler"}',
    "Keras": '{"0": ["n0", "café"], "1": ["n1", "bow tie, bowtie"], "2": ["n2", "3 wheeler"]}',
    "reversed": '{"3 wheeler": 2, "café": 0, "bow tie, bowtie": 1}',
    "Python": "{0: 'café',\n 1: 'bow tie, bowtie',\n 2: '3 wheeler'}",
}


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
        return tmp_path / "labels.txt"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_names(file, form, encoding):
    assert read_labels(file(FORMS[form], encoding)) == NAMES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0\n1\n2\n", ["0", "1", "2"]),
        ("1 euro\n5 euros\n10 euros\n", ["1 euro", "5 euros", "10 euros"]),
        ("[unk]\nyes\n", ["[unk]", "yes"]),
        ('["a", null, "c"]', ["a", "", "c"]),
        ('{"0": 5, "1": 10}', ["5", "10"]),
        ("a\n\nc\n", ["a", "", "c"]),
        ("0 a\n3 d\n", ["a", "", "", "d"]),
    ],
)
def test_names_keep_their_places(file, text, expected):
    assert read_labels(file(text)) == expected


@pytest.mark.parametrize(
    ("text", "classes", "expected"),
    [
        ("a\nb\nc", 3, "c"),
        ("background\na\nb\nc", 3, "c"),
        ("1 a\n2 b\n3 c", 3, "c"),
        ("1 a\n2 b\n3 c", 4, "c"),
        ("\n".join(f"c{index}" for index in range(1000)), 1001, "c999"),
    ],
    ids=["same", "extra background", "from 1", "from 1 with a background", "ImageNet"],
)
def test_the_last_class_gets_the_last_name(tmp_path, file, text, classes, expected):
    np.save(tmp_path / "x.npy", np.arange(classes, dtype=np.float32))
    model = write_identity(tmp_path, f"float[1, {classes}]")
    result = nncli_json("run", model, "-i", tmp_path / "x.npy", "--labels", file(text))
    assert result["outputs"][0]["top"][0]["label"] == expected


def test_a_file_replaces_the_packed_labels(file):
    result = nncli_json(
        "run", DIGITS_TFLITE, "-i", SEVEN, "--labels", file("\n".join("abcdefghij"))
    )
    assert result["outputs"][0]["top"][0]["label"] == "h"


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("a\nb\n", "utf-8", "there are 2 labels, but the model scores 10 classes"),
        ("title\n" + "a\n" * 10, "utf-8", "there are 11 labels"),
        (" \n", "utf-8", "holds no labels"),
        ("café\n", "cp1252", "UTF-8"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(file, text, encoding, cause):
    assert cause in refusal("run", DIGITS_TFLITE, "--labels", file(text, encoding))


@pytest.mark.parametrize("text", ['// saved today\n["a", "b"]', '{"model_type": "bert"}'])
def test_bad_json_is_not_read_as_lines(tmp_path, text):
    (tmp_path / "labels.json").write_text(text)
    assert "not valid JSON" in refusal("run", DIGITS_TFLITE, "--labels", tmp_path / "labels.json")
