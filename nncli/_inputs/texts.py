"""Reads texts, and pairs of texts, from the command line and from files."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path

from .._reading import decode, read_bytes
from ..runtime.network import InputError
from .contents import Encoded, Text
from .files import open_file

TYPED = Path("--text")
# These are the usual headings of a pair's first text, and of its second.
FIRST_HEADINGS = "text", "question", "query", "sentence1", "premise", "texta", "text1", "question1"
SECOND_HEADINGS = (
    "pair", "textpair", "context", "passage", "document", "sentence2", "hypothesis", "textb",
    "text2", "question2",
)  # fmt: skip


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def texts_in(file: Encoded) -> Iterator[tuple[int, Text]]:
    """Give each line that is not blank, with its number. A .tsv file has a pair on each line."""
    lines = ((number, line) for number, line in enumerate(file.lines(), 1) if line.strip())
    if (first := next(lines, None)) is None:
        raise InputError(f"'{file.path}' holds no text")
    if file.path.suffix.lower() != ".tsv" or "\t" not in file.start():
        yield from ((number, Text(line.strip())) for number, line in chain([first], lines))
        return
    one, other = map(heading_key, _pair_in(file.path, *first))
    is_swapped = other in FIRST_HEADINGS and one in SECOND_HEADINGS
    has_headings = is_swapped or (one in FIRST_HEADINGS and other in SECOND_HEADINGS)
    number = None
    for number, line in lines if has_headings else chain([first], lines):
        yield number, Text(*_pair_in(file.path, number, line)[:: -1 if is_swapped else 1])
    if number is None:
        raise InputError(f"'{file.path}' has headings, but no rows")


def _pair_in(path: Path, number: int, line: str) -> list[str]:
    """A spreadsheet quotes a cell that holds quotes. Other programs leave quotes as they are."""
    try:
        cells = next(csv.reader([line.strip()], delimiter="\t", strict=True))
    except csv.Error:
        cells = line.strip().split("\t")
    if len(cells) != 2 or not all(cell.strip() for cell in cells):
        raise InputError(
            f"line {number} of '{path}' must hold two texts with a tab between them, and nothing "
            "else"
        )
    return [cell.strip() for cell in cells]


def typed_texts(
    texts: Sequence[str | Path], pairs: Sequence[str | Path], pairs_are_documents: bool
) -> Iterator[Text]:
    """Pair the texts of --text with those of --pair. A single one goes with each of the others."""
    if pairs_are_documents:
        pairs = [decode(x, read_bytes(x)).strip() if isinstance(x, Path) else x for x in pairs]
    if not pairs:
        return _each(texts)
    return paired(_each(texts), (one.text for one in _each(pairs)))


def paired(texts: Iterator[Text], pairs: Iterator[str]) -> Iterator[Text]:
    firsts, seconds = list(islice(texts, 2)), list(islice(pairs, 2))
    if len(firsts) < len(seconds):
        couples = zip(repeat(firsts[0]), chain(seconds, pairs))
    elif len(seconds) < len(firsts):
        couples = zip(chain(firsts, texts), repeat(seconds[0]))
    else:
        couples = zip_longest(chain(firsts, texts), chain(seconds, pairs))  # type: ignore[assignment]
    for text, pair in couples:
        if text is None or pair is None:
            raise InputError("give one --pair for all the texts, or one for each")
        if text.pair is not None:
            raise InputError("--pair cannot go with a file that has pairs already")
        yield Text(text.text, pair)


def _each(given: Sequence[str | Path]) -> Iterator[Text]:
    for one in given:
        if isinstance(one, Path):
            yield from (text for _, text in texts_in(open_file(one)))
        else:
            yield Text(one)
