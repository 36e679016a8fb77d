"""Describes what quantizing has gained and lost, and why some layers were kept wider."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import sqrt

from .._outputs.checks import check_in_words, verdict_of
from .._writing.cells import listed, short_names
from .._writing.text import Document, byte_size, counted
from .data import Dataset
from .estimates import MODES, Estimates
from .goal import Goal
from .graph import Mode, WeightedLayer, WeightUse
from .measures import TaskMeasure
from .search import Choice
from .trials import Trial

_TITLES = {
    "accuracy": "Accuracy",
    "agreement": "Same best class",
    "cosine": "Cosine",
    "kl_divergence": "KL divergence",
}
_SHOWN_LAYERS = 12


def checks(goal: Goal, trial: Trial) -> list[Document]:
    found, error, drop = [], trial.error, trial.drop
    if (bound := goal.max_error) is not None:
        message = f"the error is {error:.3g}, and --max-error is {bound:g}"
        found.append(verdict_of("max-error", error <= bound, message, value=error))
    if (bound := goal.max_drop) is not None:
        if trial.measure is TaskMeasure.KL_DIVERGENCE:
            message = f"the KL divergence is {drop:.3g}, and --max-drop is {bound:g}"
        else:
            fall = f"the {trial.measure.value} falls by {100 * max(drop, 0):.3g}%"
            message = f"{fall}, and --max-drop is {100 * bound:g}%"
        found.append(verdict_of("max-drop", drop <= bound, message, value=drop))
    return found


def figures(sizes: tuple[int, int], trial: Trial | None, data: Dataset | None) -> Document:
    sides: list[Document] = [
        {
            "file_bytes": size,
            "median_ms": trial and 1000 * trial.seconds[side],
            "error": trial and (0.0, trial.error)[side],
            "measure": trial and trial.values[side],
        }
        for side, size in enumerate(sizes)
    ]
    counts = data and {"calibration": len(data.calibration), "held": len(data.held)}
    measure = trial and trial.measure.value
    return {"samples": counts, "measure": measure, "before": sides[0], "after": sides[1]}


def layers(
    weighted: Sequence[WeightedLayer],
    estimates: Estimates,
    choice: Choice,
    choices: Sequence[Choice],
    pinned: Collection[WeightedLayer],
) -> Document:
    """Describe each layer, and list those that are kept wider, the most important first."""
    cheapest = min(choices, key=lambda one: one.time * one.size)
    rows, wider = [], []
    for at, (layer, mode) in enumerate(zip(weighted, choice.modes, strict=True)):
        rows.append({"name": layer.name, "mode": mode.value, "weights": layer.filters.size})
        narrow = cheapest.modes[at]
        ours, theirs = (estimates.loss[at, MODES.index(one)] for one in (mode, narrow))
        growth = sqrt(1 + max(theirs - ours, 0) / choice.loss) - 1 if choice.loss else 0
        if ours < theirs:
            amount = f"by about {growth:.0%}" if growth >= 0.01 else "a little"
            reason = f"{narrow.value} would raise the error {amount}"
        elif _is_narrow(layer, mode):
            continue
        elif layer in pinned:
            reason = "the recipe says so"
        else:
            reason = layer.limitation or "a narrower mode would save too little"
        wider.append((growth, {"name": layer.name, "mode": mode.value, "reason": reason}))
    return {"layers": rows, "kept_wider": [x for _, x in sorted(wider, key=lambda x: -x[0])]}


def _is_narrow(layer: WeightedLayer, mode: Mode) -> bool:
    if mode is Mode.WEIGHTS_8:
        return layer.use is WeightUse.LOOKUP
    return mode not in (Mode.FLOAT, Mode.STATIC_16)


def show(report: Document) -> None:
    from .._writing.tables import ColumnKind, Page

    page, samples = Page(), report["samples"]
    headings = ["Size", *(["Median ms", "Error", _TITLES[report["measure"]]] if samples else [])]
    page.table(
        {"Model": ColumnKind.WORD} | dict.fromkeys(headings, ColumnKind.NUMBER),
        [
            [title, *_cells(report[key], report["measure"])]
            for title, key in (("Float", "before"), ("Quantized", "after"))
        ],
    )
    counts = Counter(layer["mode"] for layer in report["layers"]).most_common()
    lines = ["Layers: " + ", ".join(f"{count} {mode}" for mode, count in counts) + "."]
    if samples:
        calibration = counted(samples["calibration"], "sample")
        lines.append(f"Calibrated on {calibration}, and measured on {samples['held']} more.")
    page.lines(*lines)
    if wider := report["kept_wider"]:
        names = short_names(layer["name"] for layer in report["layers"])
        page.table(
            {"Kept wider": ColumnKind.NAME, "Mode": ColumnKind.WORD, "Reason": ColumnKind.PROSE},
            [[names[x["name"]], x["mode"], x["reason"]] for x in wider[:_SHOWN_LAYERS]],
        )
    if len(wider) > _SHOWN_LAYERS:
        page.lines(f"The first {_SHOWN_LAYERS} of {len(wider)}; --format json has them all.")
    others = listed([f"'{name}'" for name in report["other_files"]])
    ending = f"Saved '{report['output']}'{f', with {others}' * bool(others)}."
    if report["output"] is None:
        ending = "Nothing was saved. The table shows the best that these options allow."
    page.lines(*map(check_in_words, report["checks"]), ending)


def _cells(side: Document, measure: str | None) -> list[str]:
    if measure is None:
        return [byte_size(side["file_bytes"])]
    form = {"cosine": ".5f", "kl_divergence": ".3g"}.get(measure, ".1%")
    numbers = f"{side['median_ms']:.3g}", f"{side['error']:.3g}", format(side["measure"], form)
    return [byte_size(side["file_bytes"]), *numbers]
