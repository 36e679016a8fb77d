"""These workloads work on strings, which are Python objects, one at a time."""

from itertools import chain

import numpy as np

from ...network import STRING, Array, require
from ...network.allocation import check_array
from ...network.layers import text
from .patterns import Pattern
from .registry import workload


@workload(text.FullMatch)
def full_match(layer: text.FullMatch, x: Array) -> Array:
    return np.array(list(map(Pattern(layer.pattern).matches, x.flat)), bool).reshape(x.shape)


@workload(text.SplitStrings)
def split_strings(layer: text.SplitStrings, x: Array) -> tuple[Array, Array]:
    rows = [string.split(layer.delimiter, layer.most_splits) for string in x.flat]
    return _padded(rows, "", x.shape), np.array(list(map(len, rows))).reshape(x.shape)


def _padded(rows: list[list[str]], padding: str, shape: tuple[int, ...]) -> Array:
    width = max(map(len, rows), default=0)
    check_array((len(rows), width), STRING, "the parts of the strings")
    parts = np.array([row + [padding] * (width - len(row)) for row in rows], STRING)
    return parts.reshape(*shape, width)


@workload(text.Tokenize)
def tokenize(layer: text.Tokenize, x: Array) -> Array:
    least = layer.least_length
    if layer.separators:
        rows = [[string] for string in x.flat]
        for separator in (Pattern(pattern, longest=True) for pattern in layer.separators):
            splits = (chain.from_iterable(map(separator.split, row)) for row in rows)
            rows = [[part for part in parts if len(part) >= least] for parts in splits]
    else:
        token = Pattern(layer.token, longest=True)
        rows = [list(token.find_all(string, least)) for string in x.flat]
    if layer.marks and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    return _padded(rows, layer.padding, x.shape)


@workload(text.NormalizeWords)
def normalize_words(layer: text.NormalizeWords, x: Array) -> Array:
    require(x.shape[:-1] in ((), (1,)), "it takes only one row")
    fold = str if layer.case_sensitive else str.lower
    dropped = set(map(fold, layer.stop_words))
    change = getattr(str, layer.case) if layer.case else str
    words = [change(word) for word in x.flat if fold(word) not in dropped]
    return np.array(words or [""], STRING).reshape(*x.shape[:-1], -1)


@workload(text.CountNgrams)
def count_ngrams(layer: text.CountNgrams, x: Array) -> Array:
    columns = dict(layer.ngrams)
    counts = np.zeros((*x.shape[:-1], layer.columns), np.float32)
    for row, totals in zip(np.atleast_2d(x).tolist(), np.atleast_2d(counts), strict=True):
        for length in set(map(len, columns)):
            for step in range(1, 2 + (min(layer.most_skips, len(row)) if length > 1 else 0)):
                for ngram in zip(*(row[i * step :] for i in range(length)), strict=False):
                    if ngram in columns:
                        totals[columns[ngram]] += 1
    return counts
