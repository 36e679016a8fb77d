"""Say what a model finds in a recording and when, by joining like windows into stretches.

A row for each window would be thousands of lines, most of them the same as the one before.
"""

from math import prod
from typing import NamedTuple

from .._card import Flags
from .._inputs import Sample
from .._tasks.classes import Classes
from .._writing.text import Document
from .report import Report

# A shorter pause, in seconds, does not end a stretch.
_LONGEST_PAUSE = 0.1
_MOST_SHOWN = 1000


class _Entry(NamedTuple):
    file: str
    start: float
    end: float
    label: str
    score: float | None = None
    # If the score is the model's only one, --min-score decides whether the window counts.
    is_single: bool = False


class Timeline:
    def __init__(self, min_score: float) -> None:
        self._min_score = min_score
        self._entries: list[_Entry] = []

    def add(self, report: Report) -> None:
        """Add a window. Of those that overlap, each stands for the time until the next starts."""
        (file, _, _, start, end), answer = report.sample.place, report.answer
        entries, span = self._entries, (str(file), start or 0, end or 0)
        if entries and entries[-1].file == file and start is not None:
            entries[-1] = entries[-1]._replace(end=min(start, entries[-1].end))
        outputs = report.document["outputs"] if report.has_passed else []
        best = [output["top"][0] for output in outputs if output["top"]]
        single = [x for x in outputs if prod(x["shape"]) == 1 and isinstance(x["min"], float)]
        if outputs and isinstance(answer, Classes) and len(answer.scores) > 1:
            index = int(answer.scores.argmax())
            label = f"class {index}" if answer.label == f"LABEL_{index}" else answer.label
            entries.append(_Entry(*span, label, answer.score))
        elif best:
            label = best[0]["label"] or f"class {best[0]['index']}"
            entries.append(_Entry(*span, label, best[0]["score"]))
        elif single:
            score = answer.score if isinstance(answer, Classes) else single[0]["min"]
            entries.append(_Entry(*span, single[0]["name"], score, True))
        else:
            entries.append(_Entry(*span, report.in_one_line()))

    @property
    def _detects(self) -> bool:
        """Return whether each window has one probability."""
        scores = [one.score for one in self._entries if one.is_single and one.score is not None]
        return bool(scores) and 0 <= min(scores) <= max(scores) <= 1

    def stretches(self) -> list[Document]:
        """Join the windows into stretches, each with the mean of their scores."""
        detects = self._detects
        groups: list[list[_Entry]] = []
        for entry in self._entries:
            if entry.is_single and detects and (entry.score or 0) < self._min_score:
                continue
            if not (groups and _goes_on(groups[-1][-1], entry, detects)):
                groups.append([])
            groups[-1].append(entry)
        return list(map(_stretch, groups))

    def finish(self, is_whole: bool) -> None:
        from .._writing.tables import ColumnKind, Page

        page, stretches = Page(), self.stretches()
        columns = {"File": ColumnKind.NAME, "Start": ColumnKind.NUMBER, "End": ColumnKind.NUMBER}
        columns |= {"Result": ColumnKind.PROSE, "Score": ColumnKind.NUMBER}
        if len({entry.file for entry in self._entries}) < 2:
            del columns["File"]
        if stretches:
            page.table(columns, [_cells(one)[-len(columns) :] for one in stretches[:_MOST_SHOWN]])
        if len(stretches) > _MOST_SHOWN:
            page.lines(f"The first {_MOST_SHOWN} of {len(stretches)}; --format json has them all.")
        if self._detects:
            where = "In these stretches" if stretches else "In no window"
            page.lines(f"{where} the score reaches --min-score, which is {self._min_score:g}.")


def timeline_for(flags: Flags, only_input: Sample | None) -> Timeline | None:
    """Return a timeline if the user asks for windows, or a single input starts with one."""
    if flags.windows or flags.hop or (only_input and only_input.place.end is not None):
        return Timeline(0.5 if flags.min_score is None else flags.min_score)
    return None


def _goes_on(last: _Entry, entry: _Entry, detects: bool) -> bool:
    if entry.score is None or last.score is None or (entry.is_single and not detects):
        return False
    is_alike = (entry.file, entry.label) == (last.file, last.label)
    return is_alike and entry.start - last.end < _LONGEST_PAUSE


def _stretch(group: list[_Entry]) -> Document:
    file, start, _, label, score, _ = group[0]
    mean = None if score is None else sum(entry.score or 0 for entry in group) / len(group)
    return {"file": file, "start": start, "end": group[-1].end, "label": label, "score": mean}


def _cells(stretch: Document) -> list[str]:
    clocks = (divmod(round(stretch[key], 2), 60) for key in ("start", "end"))
    times = (f"{minutes:.0f}:{seconds:05.2f}" for minutes, seconds in clocks)
    score = "" if stretch["score"] is None else f"{stretch['score']:.3g}"
    return [stretch["file"], *times, stretch["label"], score]
