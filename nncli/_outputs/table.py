"""Show one report as tables: the answer first, and then the tensors that it comes from."""

from collections.abc import Sequence

from .._tasks import Answer, Series, Tensors
from .._writing.tables import ColumnKind, Page
from .._writing.text import Document
from .checks import check_in_words
from .report import Report
from .summaries import in_words

_SHOWN_ITEMS, _SHOWN_ROWS = 4, 100
# For more texts than this, the table gives only each one's nearest.
_MOST_COMPARED = 8


def show(report: Report) -> None:
    page, run, answer = Page(), report.document, report.answers[0]
    if len(report.texts) > 1:
        _show_texts(page, report)
    elif not isinstance(answer, Tensors):
        _show_answer(page, answer)
    for heading, key in (("Tensor", "tensors"), ("Output", "outputs")):
        if run[key]:
            columns = {
                "Type": ColumnKind.WORD,
                "Shape": ColumnKind.WORD,
                "Values": ColumnKind.PROSE,
            }
            rows = [(x["name"], x["dtype"], list(x["shape"]), in_words(x)) for x in run[key]]
            page.table({heading: ColumnKind.NAME, **columns}, rows)
    ranked = [output for output in run["outputs"] if output["top"]]
    if isinstance(answer, Tensors) or ranked[1:]:
        for output in ranked:
            _show_best(page, output, is_named=len(run["outputs"]) > 1)
    if run["assumed"]:
        page.lines(f"Assumed, since nothing says otherwise: {'; '.join(run['assumed'])}.")
    if run["checks"]:
        page.lines(*map(check_in_words, run["checks"]))


def _show_answer(page: Page, answer: Answer) -> None:
    if rows := answer.table_rows():
        _show_rows(page, rows, len(rows), _SHOWN_ROWS if isinstance(answer, Series) else None)
    else:
        page.prose(str(answer))


def _show_texts(page: Page, report: Report) -> None:
    from .similarities import nearest, unit_vectors

    texts, units = report.texts[:_SHOWN_ROWS], unit_vectors(report.answers)
    rows: list[Document] = [
        {"": at, **{key.title(): text[key] for key in ("text", "pair") if key in text}}
        for at, text in enumerate(texts, 1)
    ]
    more: Sequence[Document]
    if units is None:
        if isinstance(report.answers[0], Tensors):
            return
        more = [{"Answer": str(answer)} for answer in report.answers[:_SHOWN_ROWS]]
    elif len(units) <= _MOST_COMPARED:
        more = [{str(at): float(x) for at, x in enumerate(row, 1)} for row in units @ units.T]
    else:
        found = nearest(units, len(rows))
        more = [{"Nearest": one["item"] + 1, "Similarity": one["similarity"]} for one in found]
    rows = [row | cells for row, cells in zip(rows, more, strict=True)]
    _show_rows(page, rows, len(report.texts), digits=3)
    if how := report.document["embedding"]:
        pooled = f", pooled by {' and '.join(how['pooling'])}" * bool(how["pooling"])
        page.lines(f"Cosine similarities of '{how['output']}'{pooled}; 1 is the most alike.")


def _show_best(page: Page, output: Document, is_named: bool) -> None:
    best = output["top"]
    items = best[-1]["item"] + 1
    keys = ["item"] * (items > 1) + ["index", "score"] + ["label"] * any(x["label"] for x in best)
    if is_named:
        page.lines(f"Best classes of '{output['name']}':")
    rows = [{key.title(): one[key] for key in keys} for one in best if one["item"] < _SHOWN_ITEMS]
    _show_rows(page, rows, len(rows))
    if items > _SHOWN_ITEMS:
        page.lines(f"The first {_SHOWN_ITEMS} of {items} items; --format json has them all.")


def _show_rows(
    page: Page, rows: list[Document], count: int, most: int | None = None, digits: int = 4
) -> None:
    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.{digits}f}" if abs(value) < 1e6 else f"{value:.4g}"
        return "" if value is None else value

    rows = rows[:most]
    columns = {
        heading: ColumnKind.NUMBER if isinstance(value, int | float) else ColumnKind.PROSE
        for row in rows
        for heading, value in row.items()
    }
    page.table(columns, [[cell(row.get(heading)) for heading in columns] for row in rows])
    if len(rows) < count:
        page.lines(f"The first {len(rows)} of {count}; --format json has them all.")
