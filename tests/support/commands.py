"""Runs the command line in this process, on small ONNX models written as text."""

import json
from pathlib import Path

import onnx
import onnx.parser
from click.testing import CliRunner

from nncli.cli import main

ROOT = Path(__file__).parents[2]
DIGITS_TFLITE = ROOT / "models" / "digits_int8.tflite"
DIGITS_ONNX = ROOT / "models" / "digits_float.onnx"
SEVEN = ROOT / "models" / "seven.png"


def nncli(*arguments, code=0, columns=None):
    """An exception that escapes the command fails the test, as a traceback would a user."""
    runner = CliRunner(env={"COLUMNS": columns and str(columns), "FORCE_COLOR": None})
    result = runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def nncli_json(*arguments, code=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    stdout = nncli(*arguments, "--format", "json", code=code).stdout
    return json.loads(stdout, parse_constant=refuse)


def refusal(*arguments, code=2):
    """The one error message of a command that prints no result."""
    result = nncli(*arguments, code=code)
    assert result.stdout == ""
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
    return result.stderr.partition("Error: ")[2]


def write_model(folder, graph, rename=None, **metadata):
    """`rename` gives nodes and tensors names that the text syntax cannot hold."""
    header = '<ir_version: 10, opset_import: ["": 21, "acme": 1]>'
    model = onnx.parser.parse_model(f"{header} test {graph}")
    rename = rename or {}
    for node in model.graph.node:
        node.input[:] = [rename.get(name, name) for name in node.input]
        node.output[:] = [rename.get(name, name) for name in node.output]
        node.name = node.output[0]
    for port in (*model.graph.input, *model.graph.output):
        port.name = rename.get(port.name, port.name)
    onnx.helper.set_model_props(model, metadata)
    path = folder / "model.onnx"
    onnx.save(model, path)
    return path


def write_identity(folder, tensor, **keywords):
    """A model whose output shows what its input was given."""
    return write_model(folder, f"({tensor} x) => ({tensor} y) {{ y = Identity(x) }}", **keywords)


def without_times(document):
    if isinstance(document, dict):
        kept = document.keys() - {"time_ms", "latency_ms"}
        return {key: without_times(value) for key, value in document.items() if key in kept}
    return list(map(without_times, document)) if isinstance(document, list) else document
