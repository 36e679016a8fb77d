"""Starts the fuzzer's corpora: `python tests/fuzz/seeds.py FOLDER`.

FOLDER/onnx and FOLDER/tflite get the small models that the parsers' tests open.
"""

import copy
import hashlib
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import pytest

from nncli.parsers import files

TESTS = Path(__file__).parents[1]
LARGEST = 16_384


def keep(folder, data):
    if 0 < len(data) <= LARGEST:
        path = folder / ("tflite" if data[4:8] == b"TFL3" else "onnx")
        path.mkdir(parents=True, exist_ok=True)
        (path / hashlib.sha1(data).hexdigest()).write_bytes(data)


def keep_opened_models(folder):
    original = files.ModelFiles.__init__

    def spy(self, path, contents=None):
        if path.is_file() and path.stat().st_size <= LARGEST:
            keep(folder, path.read_bytes())
        original(self, path, contents)

    with patch.object(files.ModelFiles, "__init__", spy):
        pytest.main(["-q", str(TESTS / "parsers"), "-k", "not node_suite"])


def keep_node_suite(folder):
    """Keep the cases of ONNX's node suite, most with constants for all inputs but the first.

    Random axes and sizes would get nowhere.
    """
    from onnx.backend.test.loader import load_model_tests

    sys.path.insert(0, str(TESTS / "parsers" / "onnx"))
    from test_node_suite import to_value, with_constants, with_free_sizes

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for index, case in enumerate(cases):
        model = copy.deepcopy(case.model)
        values = map(to_value, case.data_sets[0][0])
        feeds = {i.name: value for i, value in zip(model.graph.input, values, strict=True)}
        if index % 8:
            with_constants(model.graph, feeds)
        if index % 8 == 1:
            with_free_sizes(model.graph, feeds)
        keep(folder, model.SerializeToString())


if __name__ == "__main__":
    keep_opened_models(Path(sys.argv[1]))
    keep_node_suite(Path(sys.argv[1]))
