"""Read texts, and pairs of texts, from the command line and from files.

A file is read line by line, so that memory does not grow with the number of texts.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path

from .._reading import decode, read_bytes
from .._tables import Rows, stream_tsv
from ..runtime.network import InputError
from .contents import Encoded, Text
from .files import open_file

TYPED = Path("--text")
# These are the usual headings of a pair's first text, and of its second.
FIRST_HEADINGS = "text", "question", "query", "sentence1", "premise", "texta", "text1", "question1"
# fmt: off
SECOND_HEADINGS = (
    "pair", "textpair", "context", "passage", "document", "sentence2", "hypothesis", "textb",
    "text2", "question2",
)
# fmt: on


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def texts_in(file: Encoded) -> Iterator[tuple[int, Text]]:
    """Yield each line that is not blank, with its number. A .tsv file has a pair on each line."""
    lines = ((number, line) for number, line in enumerate(file.lines(), 1) if line.strip())
    if (first := next(lines, None)) is None:
        raise InputError(f"'{file.path}' holds no text")
    is_table = file.path.suffix.lower() == ".tsv"
    if is_table and "\t" in file.start():
        yield from _pairs_in(file.path, stream_tsv(file.path, chain([first], lines)))
    elif is_table and _columns_under(re.split("[,;|]", first[1])):
        raise InputError(f"'{file.path}' must have tabs between its columns; save it that way")
    else:
        yield from ((number, Text(line.strip())) for number, line in chain([first], lines))


def _pairs_in(path: Path, rows: Rows) -> Iterator[tuple[int, Text]]:
    """Yield the pairs. Headings may choose two columns of many, or else there must be just two."""
    _, headings = first = next(rows)
    columns = _columns_under(headings)
    width, number = len(headings) if columns else 2, None
    for number, cells in rows if columns else chain([first], rows):
        pair = [cells[at] for at in columns or (0, 1) if at < len(cells)]
        if len(pair) < 2 or not all(pair) or any(cells[width:]):
            raise InputError(
                f"line {number} of '{path}' must hold two texts with a tab between them. Further "
                "columns need a first line of headings, such as id, query and passage"
            )
        yield number, Text(*pair)
    if number is None:
        raise InputError(f"'{path}' has headings, but no rows")


def _columns_under(headings: Sequence[str]) -> tuple[int, int] | None:
    """Return the columns of the first and the second text, if one heading names each."""
    first, second = (
        [at for at, heading in enumerate(headings) if heading_key(heading) in usual]
        for usual in (FIRST_HEADINGS, SECOND_HEADINGS)
    )
    return (first[0], second[0]) if len(first) == len(second) == 1 else None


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
