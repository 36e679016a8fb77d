"""Backends from other packages. The one that works is the example in docs/reference/backends.md."""

import re
import sys
from importlib import metadata

import numpy as np
import pytest

from nncli import load
from support.commands import DIGITS_ONNX, ROOT, nncli_json, refusal, write_model

ENTRY_POINTS = """[nncli.backends]
doubler = my_package:Doubler
misnamed = my_package:Doubler
broken = my_package:Missing
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "reference" / "backends.md").read_text("utf-8")
    (tmp_path / "my_package.py").write_text(re.findall("```python\n(.*?)```", page, re.S)[-1])
    info = tmp_path / "my_package-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    yield write_model(tmp_path, "(float[2] x) => (float[2] y) { a = Add(x, x)  y = Abs(a) }")
    sys.modules.pop("my_package", None)


def test_it_takes_its_share_of_a_network(model):
    support = nncli_json("validate-support", model, "--backend", "doubler,cpu")
    assert [layer["runs_on"] for layer in support["layers"]] == ["doubler", "cpu"]
    network = load(model, backends=["doubler", "cpu"])
    assert network.run({"x": np.float32([-1, 3])})["y"].tolist() == [2, 6]


def test_a_faulty_one_is_named_and_hides_no_other(model):
    listed = {entry["name"]: entry for entry in nncli_json("backends")["backends"]}
    assert listed["doubler"] == {"name": "doubler", "devices": ["the processor"], "error": None}
    assert "whose name is 'misnamed'" in listed["misnamed"]["error"]
    assert "my_package:Missing failed" in refusal("run", model, "--backend", "broken")


def test_built_in_names_do_not_look_for_entry_points(monkeypatch):
    monkeypatch.delattr(metadata, "entry_points")
    assert nncli_json("validate-support", DIGITS_ONNX, "--backend", "opencl,cpu")["supported"]
