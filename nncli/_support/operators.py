"""List the operators that the parsers know, and the layers that each backend supports.

Both lists come from the code that loads a model, so they cannot go out of date.
"""

from collections.abc import Sequence

from .._writing.text import Document
from ..parsers import tflite
from ..parsers.onnx import operator_names
from ..runtime.backends import Backend
from .probes import TYPES, probes

EXPLANATION = (
    "Operators become layers, and each layer runs on the first backend that supports it. The table "
    f"has the common layers, in each of {', '.join(TYPES)} that has a meaning for them; the 8- and "
    "16-bit integers are quantized. Support "
    "can also depend on a layer's parameters: `nncli validate-support MODEL` answers for a model."
)


def describe(backends: Sequence[Backend]) -> Document:
    layers = []
    for probe in probes():
        nodes = {name: probe.node(name) for name in probe.types}
        types = {
            backend.name: [name for name, node in nodes.items() if backend.refusal(node) is None]
            for backend in backends
        }
        layers.append({"type": probe.name, "family": probe.family, "dtypes": types})
    return {
        "backends": [backend.name for backend in backends],
        "operators": {
            "onnx": operator_names(),
            "tflite": tflite.operator_names(),
            "tflite_custom": tflite.operator_names(custom=True),
        },
        "layers": layers,
    }


def layer_rows(listing: Document) -> list[list[str]]:
    """Make one row for the layers of a family that get the same answers."""
    families: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for layer in listing["layers"]:
        answers = tuple(", ".join(types) or "-" for types in layer["dtypes"].values())
        families.setdefault(layer["family"], {}).setdefault(answers, []).append(layer["type"])
    return [
        [family, ", ".join(names), *answers]
        for family, groups in families.items()
        for answers, names in groups.items()
    ]


def operator_groups(listing: Document) -> dict[str, list[str]]:
    """Group the operators' names under a heading for each format and domain."""
    operators = listing["operators"]
    groups = {"TFLite builtin": operators["tflite"], "TFLite custom": operators["tflite_custom"]}
    for qualified in operators["onnx"]:
        domain, _, name = qualified.rpartition("::")
        groups.setdefault(f"ONNX {domain}".strip(), []).append(name)
    return groups


def show(listing: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    page = Page()
    for heading, names in operator_groups(listing).items():
        page.lines(f"{heading} operators ({len(names)}):", ", ".join(names))
    page.lines(EXPLANATION)
    columns = dict.fromkeys(["Layers", *listing["backends"]], ColumnKind.PROSE)
    page.table({"Family": ColumnKind.WORD, **columns}, layer_rows(listing))
