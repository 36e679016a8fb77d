"""The report of a comparison: each pair of tensors, and the first layer that differs.

It is made as a JSON document, and the tables are drawn from that, so both forms say the same.
"""

from collections.abc import Sequence
from math import isfinite
from typing import TYPE_CHECKING

from .._tasks import Answer
from .._writing.cells import bar, is_wide, listed, quoted, short_names
from .._writing.text import Document, counted
from . import ComparedPair, Comparison

if TYPE_CHECKING:
    from .._writing.tables import Page

_VERDICTS = {
    "noise": "rounding explains the error",
    "inherited": "the error is too large, but comes from earlier layers",
    "damage": "the layer's own error is too large",
    "random": "the values depend on random numbers",
}


def describe(comparison: Comparison, answers: Sequence[Answer], channels: bool) -> Document:
    """Return the report. `answers` are those of the two sides, if the model gives any."""
    divergence = comparison.divergence
    baseline, tested = comparison.unpaired
    change = answers[0].change_in(answers[1]) if answers else None
    causes = [_cause(divergence, comparison)] if divergence else []
    causes += [f"The answer differs: {change}."] * bool(change)
    # Where only the answer differs, the layer that adds the most error is the place to look.
    if change and not divergence:
        rows = comparison.layers or comparison.outputs
        divergence = max(rows, key=lambda row: (row.own or row.total).error)
    return {
        "match": divergence is None,
        "first_divergence": divergence and divergence.layer.name,
        "cause": " ".join(causes) or None,
        "answer": answers[0].beside(answers[1]) | {"match": not change} if answers else None,
        "tolerance": comparison.tolerance,
        "layers": [_row(row, channels) for row in comparison.layers],
        "outputs": [_row(row, channels) for row in comparison.outputs],
        "unpaired": {"baseline": baseline, "tested": tested},
    } | ({"tokens": vars(comparison.tokens)} if comparison.tokens else {})


def _row(row: ComparedPair, channels: bool) -> Document:
    total, errors = row.total, row.total.channel_errors
    worst = total.worst_channel
    return {
        "name": row.layer.name,
        "operator": row.layer.operator,
        "sources": [source._asdict() for source in row.sources],
        "tensor": row.point.name,
        "shape": row.shapes[1],
        "baseline_tensor": row.baseline.name,
        "baseline_shape": row.shapes[0],
        "paired_by": row.paired_by,
        "verdict": row.verdict.value,
        "error": total.error,
        "own_error": row.own and row.own.error,
        "max_error": total.max_error,
        "cosine": total.cosine,
        "channel_axis": row.point.meaning.channel_axis % max(len(row.shapes[1]), 1),
        "worst_channel": None if worst is None else {"index": worst, "error": errors[worst]},
        "lost_channels": total.lost_channels,
        **({"channel_errors": errors} if channels else {}),
    }


def _cause(row: ComparedPair, comparison: Comparison) -> str:
    is_damaged = row.verdict.value == "damage"
    difference = (row.own if is_damaged else None) or row.total
    error, tolerance = _percent(difference.error), _percent(row.tolerance)
    if not isfinite(difference.error):
        if row.shapes[0] != row.shapes[1] and row in comparison.outputs:
            return f"It gives the shape {list(row.shapes[1])}, not {list(row.shapes[0])}."
        return "It gives NaN or infinity where the other side does not."
    if not is_damaged:
        return f"No layer is at fault by itself, but here the errors have added up to {error}."
    if difference.lost_part or difference.error <= row.tolerance:
        lost = difference.lost_channels
        what = f"its channels {_ranges(lost)} are" if lost else "one of its parts is"
        return f"As a whole it is {error} off, but {what} lost: they are too small beside the rest."
    if row.saturation > difference.error / 2:
        return f"Its values do not fit its quantization range, which puts it {error} off."
    if row.own:
        return f"Given the baseline's inputs, it is {error} off; the tolerance is {tolerance}."
    return f"The output '{row.point.name}' is {error} off; the tolerance is {tolerance}."


def _ranges(indices: list[int]) -> str:
    """Write indices as ranges, so that [1, 2, 3, 7] becomes "1-3, 7"."""
    present = set(indices)
    starts = [index for index in indices if index - 1 not in present]
    ends = [index for index in indices if index + 1 not in present]
    return listed([f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True)])


def _percent(share: float | None) -> str:
    if share is None:
        return ""
    if share == 0 or not isfinite(share):
        return f"{share:g}"
    if share < 1e-6 or share >= 10:
        return "<.0001%" if share < 1 else ">1000%"
    return f"{float(f'{share * 100:.3g}' if share >= 0.01 else f'{share * 100:.2g}'):g}%"


def show(comparison: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    layers, outputs = comparison["layers"], comparison["outputs"]
    largest = max([comparison["tolerance"], *(min(row["error"], 1) for row in layers)]) or 1
    renamed = is_wide() and any(row["paired_by"] != "name" for row in layers)

    def worst(row: Document) -> str:
        channel = row["worst_channel"]
        return f"{channel['index']}: {_percent(channel['error'])}" if channel else ""

    ours, theirs = (short_names(row[key] for row in layers) for key in ("name", "baseline_tensor"))
    page = Page()
    if layers:
        page.table(
            {"Layer": ColumnKind.NAME}
            | ({"Baseline tensor": ColumnKind.NAME} if renamed else {})
            | ({"Operator": ColumnKind.WORD} if is_wide() else {})
            | {"Error": ColumnKind.NUMBER, "": ColumnKind.WORD, "Own": ColumnKind.NUMBER}
            | {"Worst channel": ColumnKind.NUMBER, "Verdict": ColumnKind.WORD},
            [
                [ours[row["name"]]]
                + [theirs[row["baseline_tensor"]]] * renamed
                + [row["operator"]] * is_wide()
                + [_percent(row["error"]), bar(row["error"] / largest, 8)]
                + [_percent(row["own_error"]), worst(row), row["verdict"]]
                for row in layers
            ],
        )
    numbers = dict.fromkeys(["Error", "Largest", "Cosine", "Worst channel"], ColumnKind.NUMBER)
    page.table(
        {"Output": ColumnKind.NAME, **numbers, "Verdict": ColumnKind.WORD},
        [
            [
                row["tensor"],
                _percent(row["error"]),
                f"{row['max_error']:.3g}",
                "" if row["cosine"] is None else f"{row['cosine']:.6f}",
                worst(row),
                row["verdict"],
            ]
            for row in outputs
        ],
    )
    for row in layers + outputs:
        if row["worst_channel"] and "channel_errors" in row:
            errors = " ".join(map(_percent, row["channel_errors"]))
            page.lines(f"{row['tensor']}, along axis {row['channel_axis']}: {errors}")
    page.lines(*_summary(comparison))
    if "rows" in comparison:
        _show_files(page, comparison)
    if not comparison["match"]:
        first = quoted(comparison["first_divergence"])
        page.lines(f"They do not match, starting at the layer {first}.", comparison["cause"])
    elif any(row["verdict"] == "random" for row in layers + outputs):
        page.lines(
            "They match, but for what depends on random numbers, which each side draws anew."
        )
    else:
        page.lines("They match: rounding explains every difference.")


def file_row(file: str, comparison: Document | None, error: str | None = None) -> Document:
    """Make the row of one sample among several. Without a comparison, it has an error."""
    row = {"file": file, "error": error, "match": None, "first_divergence": None, "cause": None}
    if comparison is None:
        return row | {"output_error": None}
    errors = [one["error"] for one in comparison["outputs"] if one["verdict"] != "random"]
    found = {key: comparison[key] for key in ("match", "first_divergence", "cause")}
    return row | found | {"output_error": max(errors, default=0.0)}


def _show_files(page: "Page", comparison: Document) -> None:
    from .._writing.tables import ColumnKind

    def result(row: Document) -> str:
        if row["error"]:
            return f"Error: {row['error']}"
        return "match" if row["match"] else f"differ from {quoted(row['first_divergence'])} on"

    rows = comparison["rows"]
    page.table(
        {"Sample": ColumnKind.NAME, "Output error": ColumnKind.NUMBER, "Result": ColumnKind.PROSE},
        [[row["file"], _percent(row["output_error"]), result(row)] for row in rows],
    )
    matching = sum(bool(row["match"]) for row in rows)
    page.lines(
        f"They match on {matching} of {counted(len(rows), 'sample')}. The layers above are those "
        f"for the worst, '{comparison['file']}'."
    )


def _summary(comparison: Document) -> list[str]:
    lines = []
    for side in ("baseline", "tested"):
        model, settings = comparison[side].values()
        lines.append(f"{side.title():<10} {model} ({', '.join(settings)})")
    single = [f"{len(names)} {side}" for side, names in comparison["unpaired"].items() if names]
    left = f"; without a counterpart: {', '.join(single)}" if single else ""
    lines.append(f"Paired     {counted(len(comparison['layers']), 'tensor')}{left}")
    lines.append(f"Tolerance  {_percent(comparison['tolerance'])} of a tensor's norm")
    if answer := comparison["answer"]:
        both = f"{answer['baseline']}, against {answer['tested']}"
        cosine = answer.get("cosine")
        lines.append(
            f"Answer     {both if cosine is None else f'embeddings with a cosine of {cosine:.4f}'}"
        )
    if tokens := comparison.get("tokens"):
        positions = counted(tokens["positions"], "position")
        mean, most = tokens["mean_kl_divergence"], tokens["max_kl_divergence"]
        lines.append(f"Top token  the same at {tokens['top_token_agreement']:.1%} of {positions}")
        lines.append(f"KL         {mean:.3g} nats on average, and at most {most:.3g}")
    for row in comparison["outputs"]:
        if row["lost_channels"] and row["verdict"] == "damage":
            lines.append(
                f"Lost       channels {_ranges(row['lost_channels'])} of '{row['tensor']}'"
            )
    if comparison["layers"]:
        lines.append("Own error is what a layer makes when it is given the baseline's inputs.")
        verdicts = dict.fromkeys(row["verdict"] for row in comparison["layers"])
        lines += [f"{name}: {_VERDICTS[name]}." for name in verdicts if name in _VERDICTS]
    return lines
