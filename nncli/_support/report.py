"""Report which backend takes each layer, and why the others do not.

The answers come from the same assignment that loading makes, so what is shown is what runs.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from .._writing.text import Document, counted
from ..parsers import accelerators
from ..runtime.backends import Backend
from ..runtime.loading.assignment import ENGINE, PLANNER, where_nodes_run
from ..runtime.network import Graph, Node, layers
from ..runtime.options import Rounding

# Shape arithmetic is folded into each plan, and the engine runs state and some control flow.
_WITHOUT_BACKEND = PLANNER, ENGINE


def describe(checked: Mapping[str, list[Document] | str], backends: Sequence[Backend]) -> Document:
    """Build the report. `checked` has each model's rows of layers, or why it cannot be read."""
    names = [backend.name for backend in backends]
    models, rows = [], []
    groups: dict[tuple[object, ...], Document] = {}
    for model, found in checked.items():
        error, model_rows = (found, []) if isinstance(found, str) else (None, found)
        supported = error is None and all(row["runs_on"] for row in model_rows)
        models.append({"model": model, "supported": supported, "error": error})
        rows += [{"model": model, **row} for row in model_rows]
    for row in rows:
        if row["reasons"]:
            shared = {key: row[key] for key in ("type", "runs_on", "reasons", "remedy")}
            key = (row["type"], row["runs_on"], row["remedy"], *row["reasons"].items())
            group = groups.setdefault(key, {**shared, "layers": [], "models": []})
            group["layers"].append(row["name"])
            if row["model"] not in group["models"]:
                group["models"].append(row["model"])
    return {
        "backends": names,
        "supported": all(model["supported"] for model in models),
        "models": models,
        "layers": rows,
        "problems": sorted(groups.values(), key=lambda group: group["runs_on"] is None),
    }


def layer_rows(
    graph: Graph, backends: Sequence[Backend], within: tuple[str, ...]
) -> Iterator[Document]:
    return _rows(graph, backends, within, where_nodes_run(graph, backends))


def _rows(
    graph: Graph, backends: Sequence[Backend], within: tuple[str, ...], places: Mapping[Node, str]
) -> Iterator[Document]:
    for node in graph.nodes:
        place = places.get(node)
        asked = [] if place == PLANNER or isinstance(node.layer, layers.Control) else backends
        reasons = {backend.name: backend.refusal(node) for backend in asked}
        if isinstance(node.layer, layers.Unsupported):  # The parser's reason holds for all.
            reasons = dict.fromkeys(reasons, node.layer.reason)
        refusals = {name: reason for name, reason in reasons.items() if reason is not None}
        yield {
            "name": node.name,
            "type": node.kind,
            "sources": [source._asdict() for source in node.sources],
            "within": within,
            "runs_on": place,
            "reasons": refusals,
            "remedy": _remedy(node, place, backends) if refusals else None,
        }
        for subgraph in node.subgraphs:
            yield from _rows(subgraph, backends, (*within, node.name), places)


def _remedy(node: Node, place: str | None, backends: Sequence[Backend]) -> str:
    if isinstance(node.layer, layers.Unsupported):
        if node.layer.reason.endswith(accelerators.REMEDY):
            return accelerators.REMEDY
        return (
            "Convert the model without the operator, or supply it in NumPy: --plugin FILE.py, "
            'where FILE.py calls nncli.register_operator("OPERATOR", function).'
        )
    if place is None and all(backend.name != "reference" for backend in backends):
        return "Add the reference backend, as in --backend cpu,reference."
    if place is None:
        return "Convert the model with other types or settings for this layer."
    if backends[0].options.rounding is not Rounding.FLOAT and any(
        tensor.quantization for tensor in (*node.operands, *node.outputs)
    ):
        return f"It runs on {place}. For speed, leave out --rounding."
    return (
        f"It runs on {place} instead, which can be many times slower. `nncli profile` shows what "
        "that costs. To avoid it, use a layer and type from `nncli validate-support --list`."
    )


def show(report: Document) -> None:
    """Print one model's layers or a line for each of several, then the problems and the verdict."""
    from .._writing.tables import ColumnKind, Page

    rows, backends, models = report["layers"], report["backends"], report["models"]
    page = Page()
    if len(models) == 1:
        page.table(
            {"Layer": ColumnKind.NAME}
            | dict.fromkeys(["Type", *backends, "Runs on"], ColumnKind.WORD),
            [
                [
                    "  " * len(row["within"]) + row["name"],
                    row["type"],
                    *(_answer(row, backend) for backend in backends),
                    _place(row["runs_on"]),
                ]
                for row in rows
            ],
        )
    else:
        verdicts = [
            f"Cannot be read: {one['error']}"
            if one["error"]
            else _verdict([row for row in rows if row["model"] == one["model"]], backends)
            for one in models
        ]
        names = [one["model"] for one in models]
        page.table(
            {"Model": ColumnKind.NAME, "Result": ColumnKind.PROSE},
            zip(names, verdicts, strict=True),
        )
    by_remedy: dict[str, list[Document]] = {}
    for problem in report["problems"]:
        by_remedy.setdefault(problem["remedy"], []).append(problem)
    columns = {"Type": ColumnKind.WORD, "Layers": ColumnKind.NUMBER, "Why not": ColumnKind.PROSE}
    if len(models) > 1:
        columns["In"] = ColumnKind.NAME
    for remedy, problems in by_remedy.items():
        cells = [
            (one["type"], len(one["layers"]), _why(one["reasons"]), _where(one["models"]))
            for one in problems
        ]
        page.table(columns, [row[: len(columns)] for row in cells])
        page.lines(remedy if problems[0]["runs_on"] else f"Remedy: {remedy}")
    if len(models) == 1:
        page.lines(_verdict(rows, backends))
    else:
        supported = sum(one["supported"] for one in models)
        page.lines(f"Supported: {supported} of {len(models)} models.")


def _verdict(rows: list[Document], backends: list[str]) -> str:
    counts = Counter(row["runs_on"] for row in rows)
    total = counted(len(rows), "layer")
    if None not in counts:
        without_backend = sum(counts.pop(backend, 0) for backend in _WITHOUT_BACKEND)
        shares = [f"{count} on {backend}" for backend, count in counts.most_common()]
        shares += [f"{without_backend} for sizes or control flow, without a backend"] * bool(
            without_backend
        )
        return f"Supported: {total}" + (f" ({', '.join(shares)})." if rows else ".")
    kinds = ", ".join(dict.fromkeys(row["type"] for row in rows if row["runs_on"] is None))
    return f"Not supported on {' or '.join(backends)}: {counts[None]} of {total} ({kinds})."


def _place(place: str | None) -> str:
    return "no backend needed" if place in _WITHOUT_BACKEND else place or "nothing"


def _where(models: list[str]) -> str:
    return PurePath(models[0]).name if len(models) == 1 else f"{len(models)} models"


def _answer(row: Document, backend: str) -> str:
    if row["runs_on"] in _WITHOUT_BACKEND:
        return "-"
    return "no" if backend in row["reasons"] else "yes"


def _why(reasons: dict[str, str]) -> str:
    backends: dict[str, list[str]] = {}
    for backend, reason in reasons.items():
        backends.setdefault(reason, []).append(backend)
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in backends.items())
