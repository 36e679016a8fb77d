"""`nncli extract`: writes some of a model's layers as a new model, with their real values.

The inputs at the cut are computed by cutting out and running the layers before it. So the rest of
the model need not run on nncli.
"""

import shlex
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from .._extraction.cut import Cut, SourceGraph, cut_between, names_in
from .._inputs import InputRequest
from .._inputs.names import type_name
from .._model_folder import ModelFolder
from .._outputs.saving import save
from .._pipeline import Preparation
from .._writing.files import check_output, check_writable, is_stream, writing
from .._writing.terminal import note
from .._writing.text import Document, byte_size, counted, print_report
from ..parsers import Request, parse
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.loading.preparation import prepare
from ..runtime.network import Array, Error, InputError, Model
from ..runtime.options import Options
from .headings import CommandWithHeadings
from .options import (
    CardOptions,
    Loader,
    card_options,
    format_option,
    input_options,
    loader_options,
    model_argument,
)


@click.command(cls=CommandWithHeadings)
@model_argument
@click.option(
    "--from",
    "starts",
    multiple=True,
    metavar="TENSORS",
    help="The new model's inputs, with commas between; by default, the model's own. Repeatable.",
)
@click.option(
    "--to",
    "ends",
    multiple=True,
    metavar="TENSORS",
    help="The new model's outputs; by default, the model's own. Repeatable.",
)
@click.option(
    "--output",
    "-o",
    "target",
    required=True,
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="The new model. FILE's name with .inputs.npz and .outputs.npz gets its values.",
)
@input_options
@card_options
@loader_options
@format_option
def extract(
    model: str,
    starts: Sequence[str],
    ends: Sequence[str],
    target: Path,
    request: InputRequest,
    described: CardOptions,
    loader: Loader,
    form: str,
) -> None:
    """Cut some layers out of a model, with their real inputs, as for a bug report.

    The new model has the format and the operators of MODEL. Its inputs are the values that MODEL
    computes from --input. `nncli run MODEL --dump '*'` lists the tensors' names.
    """
    folder = ModelFolder(model)
    source, options = loader.request(folder.model), loader.options
    parsed = prepare(partial(parse, source), replace(options, optimize=False))
    inputs = Preparation(described.card(parsed, folder), note).first_inputs(request)
    beside, graph = _value_files(target, parsed.format), _graph(source, parsed)
    fed = list(dict.fromkeys([*parsed.input_names, *inputs.feeds]))
    known = dict.fromkeys([*fed, *(name for one in graph.operators for name in one.outputs)])
    first, last = names_in(starts, known), names_in(ends, known) or parsed.output_names
    cut = cut_between(graph.operators, fed, first or fed, last)
    for name in (name for name in first if name not in cut.inputs):
        raise InputError(f"'{name}' is not needed to compute {', '.join(map(repr, last))}")
    if first and (added := [name for name in cut.inputs if name not in first]):
        note(f"These layers also read {', '.join(map(repr, added))}, so those are inputs too.")

    def run(part: Cut, feeds: Mapping[str, Any]) -> dict[str, Array]:
        feeds = {name: feeds[name] for name in part.inputs if name in feeds}
        return _run(source, graph.write(part, _arrays(feeds), False), options, feeds)

    values = {name: inputs.feeds[name] for name in cut.inputs if name in inputs.feeds}
    if computed := [name for name in cut.inputs if name not in fed]:
        with inputs.explaining_guesses():
            values |= run(cut_between(graph.operators, fed, fed, computed), inputs.feeds)
    for name in values.keys() - _arrays(values).keys():
        raise InputError(f"'{name}' is a sequence, which cannot be saved; cut at another tensor")
    # The model is saved before these layers run, since they may be the ones that fail.
    size = _save_model(target, graph.write(cut, values, True))
    save(beside["inputs"], ".npz", values)
    try:
        results = _arrays(run(cut, values))
    except Error as error:
        note(f"Warning: nncli cannot run these layers, so there are no outputs to save: {error}")
        results = {}
        del beside["outputs"]
    else:
        size = _save_model(target, graph.write(cut, values | results, True))
        save(beside["outputs"], ".npz", results)
    document: Document = {"model": str(target), "file_bytes": size, "operators": len(cut.operators)}
    for role, names in (("inputs", cut.inputs), ("outputs", cut.outputs)):
        document[role] = [_port(name, (values | results).get(name)) for name in names]
        document[f"{role}_file"] = str(beside[role]) if role in beside else None
    print_report(document, form, _show)


def _value_files(target: Path, model_format: str) -> dict[str, Path]:
    """Return the paths of the files that go beside the new model."""
    if is_stream(target):
        raise InputError(f"'{target}' must be a file, since its values are saved beside it")
    check_output(target, [f".{model_format}"])
    paths = {role: target.with_suffix(f".{role}.npz") for role in ("inputs", "outputs")}
    for path in paths.values():
        check_writable(path)
    return paths


def _graph(source: Request, parsed: Model) -> SourceGraph:
    if parsed.format == "tflite":
        from .._extraction.tflite_graph import TfliteGraph

        return TfliteGraph(source, parsed)
    from .._extraction.onnx_graph import OnnxGraph

    return OnnxGraph(source.files)


def _run(
    source: Request, model: bytes, options: Options, feeds: Mapping[str, Any]
) -> dict[str, Any]:
    request = copy(source)
    request.files, request.signature = source.files.with_model(model), None
    return LoadedNetwork(partial(parse, request), options).run(feeds)


def _arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _save_model(path: Path, contents: bytes) -> int:
    with writing(path) as file:
        return file.write(contents)


def _port(name: str, value: Array | None) -> Document:
    if value is None:
        return {"name": name, "dtype": None, "shape": None}
    return {"name": name, "dtype": type_name(value.dtype), "shape": list(value.shape)}


def _show(report: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    page = Page()
    for role in ("Input", "Output"):
        rows = [[x["name"], x["dtype"] or "?", x["shape"]] for x in report[f"{role.lower()}s"]]
        page.table({role: ColumnKind.NAME, "Type": ColumnKind.WORD, "Shape": ColumnKind.WORD}, rows)
    operators, size = counted(report["operators"], "operator"), byte_size(report["file_bytes"])
    command = ["nncli", "run", report["model"], "--input", report["inputs_file"]]
    command += ["--expect", report["outputs_file"]] if report["outputs_file"] else []
    page.lines(
        f"Saved {operators} in '{report['model']}', of {size}. To run them:", shlex.join(command)
    )
