"""Decide whether a run gives one report or rows, and what each of its files gets.

This is settled from the first sample, so that every output file can be checked before the run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._card import ModelCard
from .._inputs import Sample
from .._writing.files import is_stream
from ..runtime.network import InputError
from .gates import Gates

DEFAULT_DUMP = "dump.npz"
ROW_FORMS = "csv", "jsonl"


@dataclass(frozen=True)
class ReportLayout:
    # If this is true, the texts of one file share a report, and do not each get a row.
    joins_texts: bool
    # If this is true, there is a row for each of several samples, and not one report.
    has_rows: bool
    row_files: list[Path]
    # Each of these is [NAME=]FILE.
    tensor_files: list[str]
    # These get the text that a decoder writes about one sample. Any other run has None.
    text_files: list[Path] | None = None


def layout_for(
    card: ModelCard, first: Sample, gates: Gates, targets: Sequence[str], form: str, dumps: bool
) -> ReportLayout:
    many_files = gates.files is not None
    row_files = [target for target in targets if many_files or _takes_rows(target, card, first)]
    tensor_files = [target for target in targets if target not in row_files]
    if gates.saved_rows:  # The rows must be like those that they are held to.
        joins_texts = not any(rows.has_texts for rows in gates.saved_rows)
    elif many_files:
        joins_texts = bool(gates.tensors)
    else:
        joins_texts = not (row_files or form in ROW_FORMS)
    has_rows = many_files or (first.is_part and not (first.kind == "text" and joins_texts))
    if dumps and not (targets or gates.expects or has_rows):
        tensor_files = [DEFAULT_DUMP]
    return ReportLayout(joins_texts, has_rows, list(map(Path, row_files)), tensor_files)


def layout_for_text(first: Sample, gates: Gates, targets: Sequence[str]) -> ReportLayout:
    """Lay out a run whose answers a decoder writes, which gives no tensors."""
    if gates.tensors or gates.is_timed:
        raise InputError(
            "a generated text can be held only to the rows that --output rows.jsonl saved. For "
            "the encoder's tensors or time, name its file"
        )
    has_rows, paths = gates.files is not None or first.is_part, list(map(Path, targets))
    row_files = [path for path in paths if has_rows or path.suffix.lower()[1:] in ROW_FORMS]
    text_files = [path for path in paths if path not in row_files]
    return ReportLayout(False, has_rows, row_files, [], None if has_rows else text_files)


def _takes_rows(target: str, card: ModelCard, first: Sample) -> bool:
    """Return whether a file gets rows.

    A .csv file gets rows for windows and frames, but a tensor for texts or a single sample.
    """
    path = Path(target)
    if "=" in target and target.partition("=")[0] in card.outputs:
        return False
    suffix = path.suffix.lower() or ".csv" * is_stream(path)
    return suffix == ".jsonl" or (suffix == ".csv" and first.is_part and first.kind != "text")
