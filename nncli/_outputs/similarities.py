"""Measure how alike the texts of a report are, by the cosines of their embeddings.

The whole matrix grows with the square of the count, so nearest neighbours are found a few rows at a
time.
"""

from collections.abc import Sequence

import numpy as np

from .._card.scores import unit_length
from .._tasks import Answer
from .._tasks.embedding import Embedding
from .._writing.text import Document
from ..runtime.network import Array

# For more texts than this, the JSON gives only each one's nearest.
_MOST_IN_JSON = 1000
_ROWS_AT_ONCE = 256


def unit_vectors(answers: Sequence[Answer]) -> Array | None:
    """Return a row for each text, if there are several and they have embeddings."""
    vectors = [answer.vector for answer in answers if isinstance(answer, Embedding)]
    return unit_length(np.array(vectors)) if vectors[1:] else None


def nearest(units: Array, count: int) -> list[Document]:
    """Find the most similar other text, for each of the first few."""
    found = []
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = units[start : min(start + _ROWS_AT_ONCE, count)]
        for item, cosines in enumerate(rows @ units.T, start):
            cosines[item] = -np.inf
            other = int(cosines.argmax())
            found.append({"item": other, "similarity": float(cosines[other])})
    return found


def describe_texts(texts: Sequence[Document], answers: Sequence[Answer]) -> Document:
    units = unit_vectors(answers)
    others = [None] * len(texts) if units is None else nearest(units, len(units))
    return {
        "texts": [text | {"nearest": other} for text, other in zip(texts, others, strict=True)],
        "similarities": units @ units.T
        if units is not None and len(units) <= _MOST_IN_JSON
        else None,
    }
