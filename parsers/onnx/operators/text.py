"""Converts the operators on strings, which scikit-learn's text pipelines are made of."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ....runtime.network import FLOAT32, Builder, Tensor, constant, require
from ....runtime.network.layers import Op, text
from ....runtime.network.layers.murmur import MurmurHash
from ..registry import MICROSOFT, choice, covered, operator

_CASES = {"NONE": None, "LOWER": "lower", "UPPER": "upper"}


@operator("RegexFullMatch")
def regex_full_match(net: Builder, x: Tensor, *, pattern: str = "") -> Tensor:
    return net.add(text.FullMatch(pattern), x)


@operator("StringSplit")
def string_split(
    net: Builder, x: Tensor, *, delimiter: str = "", maxsplit: int = -1
) -> list[Tensor]:
    return net.add_many(text.SplitStrings(delimiter or None, maxsplit), x)


@operator(MICROSOFT + "Tokenizer")
def tokenizer(
    net: Builder,
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    require(separators or tokenexp, "it needs separators, or an expression for the tokens")
    require(mincharnum > 0, "its mincharnum must be positive")
    # These two forms ask for single characters, line breaks included.
    if list(separators) == [""] or (not separators and tokenexp == "."):
        separators, tokenexp = (), "(?s)."
    layer = text.Tokenize(tuple(separators), tokenexp, mincharnum, bool(mark), pad_value)
    return net.add(layer, x)


@operator(MICROSOFT + "MurmurHash3")
def murmur_hash(net: Builder, x: Tensor, *, seed: int = 0, positive: int = 1) -> Tensor:
    return net.add(MurmurHash(seed, signed=not positive), x)


@operator("StringNormalizer")
def string_normalizer(
    net: Builder,
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    # Only these languages change case otherwise than Unicode does by default.
    covered(not locale.lower().startswith(("az", "lt", "tr")), f"the locale {locale}")
    change = choice(_CASES, case_change_action)
    return net.add(text.NormalizeWords(frozenset(stopwords), bool(is_case_sensitive), change), x)


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    net: Builder,
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """Count the n-grams of the pool, and weigh the counts.

    The pool lists the 1-grams, then the 2-grams, and so on, from the offsets `ngram_counts`.
    """
    pool: Sequence[int | str] = pool_int64s or pool_strings
    require(
        all(0 <= a <= b for a, b in pairwise([*ngram_counts, len(pool)])),
        "its n-gram counts must be ascending offsets into the pool",
    )
    require(min(ngram_indexes, default=-1) >= 0, "its n-gram indexes are missing or negative")
    ngrams = [
        tuple(pool[at : at + length])
        for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1)
        for at in range(start, end, length)
    ]
    require(len(ngrams) == len(ngram_indexes), "it needs an index for each n-gram")
    wanted = tuple(
        (ngram, column)
        for ngram, column in zip(ngrams, ngram_indexes, strict=True)
        if min_gram_length <= len(ngram) <= max_gram_length
    )
    columns = max(ngram_indexes) + 1
    counts = net.add(text.CountNgrams(wanted, columns, max_skip_count), x)
    if mode == "IDF":
        counts = net.binary(Op.MIN, counts, 1)
    if mode == "TF" or not weights:
        return counts
    require(len(weights) <= columns, "it has more weights than columns")
    factors = np.zeros(columns, FLOAT32)
    factors[: len(weights)] = weights
    return net.times(counts, constant(factors))
