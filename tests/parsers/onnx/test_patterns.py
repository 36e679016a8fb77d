"""RegexFullMatch accepts the patterns that ONNX Runtime accepts, and matches the same strings."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import nncli
from support.onnx_models import run_peer, save, single_node

SHORT = ["".join(one) for n in range(4) for one in itertools.product("abB1 \n", repeat=n)]
STRINGS = np.array([*SHORT, "é", "É", "λόγος", "٣", "日本", "😀", "a.b", "a" * 200], object)


def run(pattern, strings, folder):
    model, feeds = single_node("RegexFullMatch", strings, pattern=pattern)
    return nncli.load(save(model, folder)).run(feeds)["out0"]


@pytest.mark.parametrize(
    "pattern",
    [
        *("", ".", "a*b?", "(a|ab)(b|)", "(a+)+b", "[^a]{2,3}", "(?s:.)a|.{3,}", "(?P<name>a)b"),
        # Python's `re` gives each of these another meaning, or refuses it.
        *(r"\w+", r"\d", r"\pL+", r"\p{Greek}+", "[[:upper:]]+", r"\Qa.b\E", r"a\z", "a$\n"),
        *("a{,2}", r"\x{1F600}", "a(?i)b|é"),
    ],
)
def test_a_pattern_matches_what_onnx_runtime_matches(pattern, tmp_path):
    (expected,) = run_peer(*single_node("RegexFullMatch", STRINGS, pattern=pattern))
    np.testing.assert_array_equal(run(pattern, STRINGS, tmp_path), expected, strict=True)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(", r"missing \)"),
        (r"(a)\1", "invalid escape sequence"),
        ("a(?=b)", "invalid perl operator"),
        ("((){999}){999}", "invalid repetition size"),
        (r"\pL{999}", "pattern too large"),
        (b"\xff", "invalid UTF-8"),
    ],
)
def test_a_bad_pattern_is_an_error_that_logs_nothing(pattern, cause, tmp_path, capfd):
    with pytest.raises(nncli.Error, match=f"RegexFullMatch.*the pattern cannot be read: {cause}"):
        run(pattern, STRINGS, tmp_path)
    assert capfd.readouterr().err == ""


def test_a_lone_surrogate_is_one_character(tmp_path):
    assert run(".", np.array(["\ud800", "a\udcff"], object), tmp_path).tolist() == [True, False]


def test_re2_is_not_imported_for_other_string_operators(tmp_path):
    model, _ = single_node("StringNormalizer", STRINGS[:1])
    path, name = str(save(model, tmp_path)), model.graph.input[0].name
    script = f"""
import sys, numpy, nncli
nncli.load({path!r}).run({{{name!r}: numpy.array(["a"])}})
assert "nncli.runtime.backends.reference.text" in sys.modules and "re2" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
