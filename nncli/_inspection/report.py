"""The report of what a model takes, gives and holds."""

import shlex
from collections import Counter
from contextlib import suppress

from .._card import Fact, ModelCard
from .._inputs.names import type_name
from .._pipeline import Preparation
from .._writing.text import Document, abbreviated, byte_size, counted
from ..parsers import operator_counts
from ..parsers.accelerators import accelerator_of
from ..parsers.files import ModelFiles
from ..runtime.network import Array, Graph, Layer, Model, ModelError, Node, Tensor, Unknown, layers
from .layers import cells
from .parameters import count_parameters

_LONGEST_METADATA = 300


def describe(model: Model, sized: Graph, card: ModelCard, files: ModelFiles) -> Document:
    """Describe a model as it is parsed. MACs come from `sized`, whose sizes are all static."""
    aliases, facts = model.input_aliases, list(Preparation(card).facts())
    normalization = {n: x.normalization for n, x in model.input_metadata.items() if x.normalization}
    inputs = [
        {
            **_port(name, tensor),
            "aliases": [alias for alias in aliases if aliases[alias] == name],
            "optional": name in model.defaults,
            "normalization": dict(zip(("mean", "std"), normalization[name], strict=True))
            if name in normalization
            else None,
        }
        for name, tensor in zip(model.input_names, model.graph.inputs, strict=True)
    ]
    outputs = [
        {**_port(name, tensor), "labels": _labels(card, name)}
        for name, tensor in zip(model.output_names, model.graph.outputs, strict=True)
    ]
    operators = Counter(dict(sorted(operator_counts(files).items())))
    parameters = count_parameters(model.graph)
    macs = [_macs(node) for node in sized.nodes]
    return {
        "file_bytes": files.model.size,
        "member": files.member or None,
        "format": model.format,
        "compiled_for": next(filter(None, map(accelerator_of, operators)), None),
        "inputs": inputs,
        "outputs": outputs,
        "card": [fact._asdict() for fact in facts if isinstance(fact, Fact)],
        "refusals": list(dict.fromkeys(str(x) for x in facts if not isinstance(x, Fact))),
        "signatures": model.signatures,
        "metadata": model.metadata,
        "parameters": parameters.total(),
        "parameters_by_dtype": dict(parameters.most_common()),
        "macs": sum(filter(None, macs)),
        "macs_complete": None not in macs,
        "operators": dict(operators.most_common()),
    }


def _labels(card: ModelCard, output: str) -> list[str]:
    try:
        labels = card.labels(output)
    except ModelError:  # the report's refusals have it
        return []
    return labels.names if labels else []


def _port(name: str, tensor: Tensor) -> Document:
    dtype, shape, quantization, sequence = tensor.info
    return {
        "name": name,
        "dtype": "sequence of " * sequence + type_name(dtype),
        "shape": None if shape is None else [n if isinstance(n, int) else n.label for n in shape],
        "quantization": quantization
        and {"scale": quantization.scale, "zero_point": quantization.zero_point},
    }


def _macs(node: Node) -> int | None:
    """Return the node's multiply-accumulates, or None if only a run can tell."""
    layer = node.layer
    if isinstance(layer, layers.Foreign):
        return None
    if any(_macs(inner) != 0 for graph in node.subgraphs for inner in graph.nodes):
        return None
    if type(layer).macs is Layer.macs:
        return 0
    with suppress(Unknown):
        if isinstance(macs := layer.macs(node.inputs, node.output.shape), int):
            return macs
    return None


def show(report: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    page = Page()
    for role in ("Input", "Output"):
        rows = [
            (port["name"], port["dtype"], _shape(port["shape"]), "; ".join(_remarks(port)))
            for port in report[f"{role.lower()}s"]
        ]
        columns = {role: ColumnKind.NAME, "Type": ColumnKind.WORD, "Shape": ColumnKind.PROSE}
        if any(row[3] for row in rows):
            columns["Notes"] = ColumnKind.PROSE
        page.table(columns, [row[: len(columns)] for row in rows])
    page.table(
        {
            "Card": ColumnKind.PROSE,
            "Of": ColumnKind.NAME,
            "Value": ColumnKind.PROSE,
            "Source": ColumnKind.PROSE,
        },
        [(one["name"], one["port"] or "", one["value"], one["source"]) for one in report["card"]],
    )
    if report["refusals"]:
        page.lines(*(f"Refused: {refusal}" for refusal in report["refusals"]))
    page.table(
        {"Operator": ColumnKind.NAME, "Count": ColumnKind.NUMBER}, report["operators"].items()
    )
    if "layers" in report:
        columns = {"Layer": ColumnKind.NAME} | dict.fromkeys(
            ["Type", "Reads", "Gives"], ColumnKind.PROSE
        )
        if any("runs_on" in row for row in report["layers"]):
            columns |= {"Runs on": ColumnKind.WORD, "Segment": ColumnKind.NUMBER}
        page.table(columns, map(cells, report["layers"]))
    by_type = (f"{abbreviated(n)} {name}" for name, n in report["parameters_by_dtype"].items())
    packed = f", packed as '{report['member']}'" if report["member"] else ""
    facts = {
        "File": f"{report['format']}, {byte_size(report['file_bytes'])}{packed}",
        "Parameters": f"{abbreviated(report['parameters'])} ({', '.join(by_type) or 'none'})",
        "MACs": _macs_in_words(report),
        "Signatures": ", ".join(report["signatures"]) or "none",
    }
    if report["compiled_for"]:
        facts["Compiled"] = f"for {report['compiled_for']}"
    page.lines(*(f"{key:<12}{text}" for key, text in facts.items()))
    if report["metadata"]:
        rows = [
            (key, text[:_LONGEST_METADATA] + "..." * (len(text) > _LONGEST_METADATA))
            for key, text in report["metadata"].items()
        ]
        page.table({"Metadata": ColumnKind.NAME, "Value": ColumnKind.PROSE}, rows)


def show_choices(report: Document) -> None:
    """Print the models of a container that has several."""
    from .._writing.tables import ColumnKind, Page

    page, names = Page(), report["models"]
    page.table({"Model": ColumnKind.NAME}, [[name] for name in names])
    example = shlex.join(["nncli", "inspect", f"{report['model']}/{names[0]}"])
    page.lines(f"The file holds {len(names)} models. Name one after its path, as in:", example)


def _macs_in_words(report: Document) -> str:
    text = abbreviated(report["macs"])
    if not report["macs_complete"]:
        text = f"at least {text}; `nncli profile` counts those that only a run can tell"
    sized = [f"'{name}' {_shape(shape)}" for name, shape in report["macs_shapes"].items()]
    return f"{text}, with {', '.join(sized)}" if sized else text


def _shape(shape: list[int | str] | None) -> str:
    return "any" if shape is None else f"[{', '.join(map(str, shape))}]"


def _remarks(port: Document) -> list[str]:
    remarks = [f"also '{alias}'" for alias in port.get("aliases", ())]
    for figures in (port["quantization"], port.get("normalization")):
        if figures:
            listed = (f"{key.replace('_', ' ')} {_figures(one)}" for key, one in figures.items())
            remarks.append(", ".join(listed))
    if port.get("optional"):
        remarks.append("optional")
    if port.get("labels"):
        remarks.append(counted(len(port["labels"]), "label"))
    return remarks


def _figures(array: Array) -> str:
    if array.size > 4:
        return f"{array.min():g} to {array.max():g} by channel"
    return "/".join(f"{number:g}" for number in array.flat)
