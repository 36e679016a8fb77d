"""Check reports against what the user expects: saved tensors, saved rows, and a time limit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._inputs import Say
from .._inputs.folders import folder_items, is_folder_of_inputs, test_data_files
from .._inputs.request import FileSet
from .._outputs import checks
from .._outputs.report import Report
from .._reading import protect
from .._results import Result
from .._writing.text import Document
from ..runtime.network import InputError
from .engines import WatchingEngine

if TYPE_CHECKING:
    from .._outputs.expected_rows import ExpectedRows


@dataclass(frozen=True)
class Expectations:
    # Each of these is [NAME=]FILE.
    expected: Sequence[str]
    atol: float | None
    rtol: float | None
    max_ms: float | None


class Gates:
    def __init__(
        self, asked: Expectations, files: FileSet | None, engine: WatchingEngine, say: Say
    ) -> None:
        self._asked, self.files, self._engine, self._say = asked, files, engine, say
        saved: dict[str, ExpectedRows] = {}
        if asked.expected:  # Most runs have no gate, and start sooner without the readers of rows.
            from .._outputs.expected_rows import rows_among

            saved = rows_among(asked.expected)
        self.expects, self.saved_rows = bool(asked.expected), list(saved.values())
        self.is_timed = asked.max_ms is not None
        self.tensors = [one for one in asked.expected if one not in saved]
        protect(Path(one.partition("=")[2] or one) for one in self.tensors)
        self._by_stem = cache(_files_by_stem)
        if files:
            for rows in self.saved_rows:
                rows.match(list(map(files.relative, files.items)))

    def check(self, report: Report) -> None:
        """Add the verdicts on one report. The tensors of one file's parts are checked together."""
        asked, files = self._asked, self.files
        item = Path(report.sample.place.file or "random data")
        item = files.relative(item) if files else item
        if files or report.joins or not report.sample.is_part:
            paired = [self._paired(one, item) if files else one for one in self.tensors]
            report.checks += self.check_tensors(report.results, paired) if paired else []
        if asked.max_ms is not None:
            seconds = self._engine.time(report.first.inputs.feeds)
            report.checks.append(
                checks.check_time(float(np.median(seconds)) * 1e3, len(seconds), asked.max_ms)
            )
        for rows in self.saved_rows:
            report.checks += rows.check(item, report, asked.atol, asked.rtol)

    def count_as_checked(self, item: Path, count: int) -> None:
        assert self.files
        for rows in self.saved_rows:
            rows.count_as_checked(self.files.relative(item), count)

    def check_tensors(self, results: Mapping[str, Result], files: Sequence[str]) -> list[Document]:
        return checks.check_expected(results, files, self._asked.atol, self._asked.rtol, self._say)

    def shortfalls(self) -> list[Document]:
        """Fail expected results that had no input, so no gate passes for lack of files."""
        findings = [rows.shortfall() for rows in self.saved_rows]
        findings += map(self._unused_in, map(Path, self.tensors)) if self.files else ()
        return [checks.verdict_of("expect", False, finding) for finding in findings if finding]

    def _paired(self, expected: str, item: Path) -> str:
        """Find the file with the item's name, suffix aside, in a folder of expected outputs."""
        folder = Path(expected)
        if not os.path.isdir(folder) or test_data_files(folder, "output"):
            return expected
        if os.path.exists(folder / item):
            return str(folder / item)
        if found := self._by_stem((folder / item).parent).get(item.stem):
            return str(found)
        raise InputError(f"'{folder}' has no file named like '{item}'")

    def _unused_in(self, folder: Path) -> str | None:
        assert self.files
        if not is_folder_of_inputs(folder) or test_data_files(folder, "output"):
            return None
        stems = {self.files.relative(item).with_suffix("") for item in self.files.items}
        present = folder_items(folder, lambda message: None)
        unused = [x for x in present if stems.isdisjoint(_stems_of(x.relative_to(folder)))]
        if not unused:
            return None
        files = f"{len(unused)} of the {len(present)} files in '{folder}'"
        return f"{files} have no input, such as '{unused[0]}'"


def _stems_of(expected: Path) -> list[Path]:
    """Return the names that may be the input's: the file's, or in ONNX test data the folder's."""
    return [path.with_suffix("") for path in (expected, expected.parent) if path.name]


def _files_by_stem(folder: Path) -> dict[str, Path]:
    """Return a folder's files by stem. Of those that share one, the first by name is kept."""
    return {path.stem: path for path in sorted(folder.glob("*"), reverse=True)}
