"""`nncli exec`, on small programs."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from support.commands import DIGITS_ONNX, DIGITS_TFLITE, nncli, nncli_json, refusal

CALLS = f"""
import numpy as np, onnxruntime
from tflite_runtime.interpreter import Interpreter
session = onnxruntime.InferenceSession(open({str(DIGITS_ONNX)!r}, "rb").read())
for level in range(20):
    session.run(None, {{session.get_inputs()[0].name: np.full((1, 1, 16, 16), level, "f")}})
interpreter = Interpreter({str(DIGITS_TFLITE)!r})
interpreter.allocate_tensors()
interpreter.invoke()
print("done")
"""


def execute(folder, source, *arguments, **keywords):
    (folder / "app.py").write_text(source)
    command = [sys.executable, "-m", "nncli", "exec", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **keywords)


@pytest.mark.parametrize("target", [["app.py"], ["-m", "app"]])
def test_the_arguments_streams_and_status_are_the_programs(tmp_path, target):
    source = (
        "import sys; print(__name__, sys.argv[1:], input()); sys.stderr.write('e'); sys.exit(9)"
    )
    done = execute(tmp_path, source, *target, "--profile", "-m", "--", "-h", input="typed")
    assert (done.returncode, done.stderr) == (9, "e")
    assert done.stdout == "__main__ ['--profile', '-m', '--', '-h'] typed\n"


def test_a_signal_ends_it_as_it_would_the_program(tmp_path):
    done = execute(tmp_path, "import signal; signal.raise_signal(signal.SIGTERM)", "app.py")
    assert done.returncode == -signal.SIGTERM


def test_each_name_leads_to_nncli_in_subprocesses_too(tmp_path):
    source = """
import subprocess, sys
from importlib.metadata import version
from importlib.util import find_spec
assert find_spec("onnxruntime") and find_spec("tflite_runtime")
import ai_edge_litert.interpreter, onnxruntime, tflite_runtime.interpreter as tflite
from ai_edge_litert import interpreter
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
import nncli.litert, nncli.onnxruntime
assert ai_edge_litert.interpreter is tflite is interpreter is nncli.litert
assert onnxruntime is nncli.onnxruntime and Fail is onnxruntime.Fail
assert version("onnxruntime") == onnxruntime.__version__ and find_spec("onnxruntime")
subprocess.run([sys.executable, "-c", "import onnxruntime as o; print(o.get_build_info())"])
"""
    done = execute(tmp_path, source, "app.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert "nncli" in done.stdout


def test_an_installed_command_is_found(tmp_path):
    command = tmp_path / "bin" / "speak"
    command.parent.mkdir()
    command.write_text("#!/usr/bin/python\nimport onnxruntime; print(onnxruntime.__name__)")
    command.chmod(0o755)
    done = execute(tmp_path, "", "speak", env=os.environ | {"PATH": str(command.parent)})
    assert done.stdout == "nncli.onnxruntime\n"
    assert "there is no file or command 'absent.py'" in refusal("exec", "absent.py")
    assert "is not a Python program" in refusal("exec", "sh")


def test_a_profile_lists_calls_and_layers_even_after_a_failure(tmp_path):
    done = execute(tmp_path, CALLS + "raise KeyError", "--profile", "app.py")
    assert (done.returncode, done.stdout) == (1, "done\n")
    assert "<bytes>: 20 calls in" in done.stderr
    assert "digits_int8.tflite: 1 call in" in done.stderr
    assert "conv2" in done.stderr


def test_recorded_inputs_are_read_back_and_never_overwritten(tmp_path):
    for _ in range(2):
        done = execute(tmp_path, CALLS, "--record", "saved", "app.py")
        assert (done.returncode, done.stdout) == (0, "done\n")
    saved = tmp_path / "saved"
    names = ["digits_int8", "digits_int8-2", "model", "model-2", "model-2.onnx", "model.onnx"]
    assert sorted(path.name for path in saved.iterdir()) == names
    calls = sorted((saved / "model").iterdir())
    assert [next(iter(np.load(path).values())).max() for path in calls] == [0, 1, 3, 15]
    assert str(calls[-1].name) in done.stderr
    rows = nncli("run", saved / "model.onnx", "-i", saved / "model", "--format", "jsonl").stdout
    assert len(rows.splitlines()) == 4
    first = saved / "digits_int8" / "call-001.npz"
    assert nncli_json("profile", DIGITS_TFLITE, "-i", first, "--runs", 1)["inputs"][0]["file"]
    nncli("compare", DIGITS_TFLITE, "-i", first)


def test_a_failure_to_record_does_not_stop_the_program(tmp_path):
    source = "import os; os.rmdir('saved'); open('saved', 'w').close()" + CALLS
    done = execute(tmp_path, source, "--record", "saved", "app.py")
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert done.stderr.count("Warning: cannot record") == 2


def test_nncli_is_never_its_own_baseline(tmp_path):
    done = execute(tmp_path, "", "-m", "nncli", "compare", DIGITS_ONNX, "--against", "onnxruntime")
    assert (done.returncode, "is nncli itself" in done.stderr) == (2, True)


def test_the_peers_tools_are_visible_and_their_engines_are_not(tmp_path):
    source = """
import re, sys, pytest
from ai_edge_litert import schema_py_generated
from onnxruntime.backend.backend import OnnxRuntimeBackend
from onnxruntime.datasets import get_example
from onnxruntime.quantization import calibrate
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime import tools
from onnxruntime.capi import onnxruntime_validation
assert tools is sys.modules["onnxruntime.tools"]
assert calibrate.onnxruntime.__name__ == "nncli.onnxruntime"
assert OnnxRuntimeBackend.__module__ == "nncli.onnxruntime.backend"
with pytest.raises(ImportError, match="without `nncli exec`"):
    import ai_edge_litert._pywrap_litert_interpreter_wrapper
files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
print([file for file in files if re.search("(onnxruntime|litert).*[.]so$", file)])
"""
    done = execute(tmp_path, source, "app.py")
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr


def test_a_program_keeps_its_own_modules_of_the_formats_names(tmp_path):
    (tmp_path / "onnx.py").write_text("import onnxruntime\nmine = True")
    (tmp_path / "tflite").mkdir()
    (tmp_path / "tflite" / "__init__.py").write_text("mine = True")
    source = f"import onnx{CALLS}import onnx as again, tflite; print(again is onnx, tflite.mine)"
    done = execute(tmp_path, source, "app.py")
    assert (done.returncode, done.stdout) == (0, "done\nTrue True\n"), done.stderr


def test_tensorflow_gets_the_interpreter_and_is_otherwise_itself(tmp_path):
    (lite := tmp_path / "site" / "tensorflow" / "lite").mkdir(parents=True)
    (lite.parent / "__init__.py").write_text("from . import lite\nkeras = 'real'")
    (lite / "__init__.py").write_text("Interpreter = TFLiteConverter = 'real'")
    (lite.parent.parent / "sitecustomize.py").write_text("print('customized')")
    source = (
        "import tensorflow as tf; print(tf.keras, tf.lite.TFLiteConverter, tf.lite.Interpreter)"
    )
    done = execute(tmp_path, source, "app.py", env=os.environ | {"PYTHONPATH": "site"})
    assert done.stdout.endswith(
        "customized\nreal real <class 'nncli.litert._interpreter.Interpreter'>\n"
    )


@pytest.mark.skipif(bool(find_spec("tensorflow")), reason="TensorFlow is installed")
def test_a_missing_tensorflow_is_found_only_by_who_wants_the_interpreter(tmp_path):
    (tmp_path / "probe.py").write_text(
        "import importlib.util as u; print(u.find_spec('tensorflow'))"
    )
    source = """
import probe, tensorflow as tf
from tensorflow.lite.python.interpreter import Interpreter
print(tf.lite.Interpreter is Interpreter, Interpreter.__module__)
tf.keras
"""
    done = execute(tmp_path, source, "app.py")
    assert done.stdout == "None\nTrue nncli.litert._interpreter\n"
    assert "supplies only tf.lite, not tf.keras" in done.stderr
