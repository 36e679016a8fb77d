"""Test how a table feeds a model that has an input for each column."""

import json

import pytest

from support.commands import nncli, nncli_json, refusal, write_model

GRAPH = """(float[N, 1] net_weight__kg_, int64[N] count, string[N, 1] city)
    => (float[N, 1] a, int64[N] b, string[N, 1] c)
    { a = Identity(net_weight__kg_)  b = Identity(count)  c = Identity(city) }"""
HEADINGS = "city,count,net_weight__kg_\n"


def arguments(folder, table):
    (folder / "rows.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    return "run", write_model(folder, GRAPH), "-i", folder / "rows.csv"


def read_back(folder, table):
    nncli(*arguments(folder, table), "-o", folder / "out.json")
    return json.loads((folder / "out.json").read_text())


@pytest.mark.parametrize(
    "table",
    [
        HEADINGS + '"Köln, DE",3,1.5\n007,4,-2\n',
        ',Net weight (kg),count,other,city\r\n0,1.5,3,x,"Köln, DE"\r\n1,-2,4.0,y,007\r\n,,,,\r\n',
        "\ufeffsep=;\ncity;count;net_weight__kg_;\nKöln, DE;3;1,5;\n007;4;\N{MINUS SIGN}2;\n",
        "Orders\n\ncity\tcount\tnet_weight__kg_\nKöln, DE\t3\t1.5\n007\t4\t-2".encode("utf-16"),
    ],
)
def test_headings_choose_the_inputs(tmp_path, table):
    assert read_back(tmp_path, table) == {
        "a": [[1.5], [-2]],
        "b": [3, 4],
        "c": [["Köln, DE"], ["007"]],
    }


def test_an_empty_cell_is_missing_and_that_is_said(tmp_path):
    done = nncli(*arguments(tmp_path, HEADINGS + "NA,1,\nb,2,NA\nc,3,1"), "-o", tmp_path / "o.npz")
    assert "took 2 of 3 cells as missing" in done.stderr
    assert nncli_json(*arguments(tmp_path, HEADINGS + "a,1,2"))["inputs"][0]["shape"] == [1, 1]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("city,cuont,net_weight__kg_\na,1,2", "has no column for 'count'"),
        ("city,count,count,net_weight__kg_\na,1,2,3", "two columns for the input 'count'"),
        (HEADINGS, "no rows"),
        (HEADINGS + "a,1,2\nb,1,2,5", "line 3 of"),
        (HEADINGS + "a,,2", "'' under 'count' is not a number"),
        (HEADINGS + "a,1.5,2", "does not fit int64"),
        (HEADINGS + 'a,1,"1,234"', "thousands without a mark"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, table, cause):
    assert cause in refusal(*arguments(tmp_path, table))
