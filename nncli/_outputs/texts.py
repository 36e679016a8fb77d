"""The results for texts: their batches joined, and how similar they are."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from .._inputs.texts import Texts
from .._writing.text import Document
from ..runtime.network import Array, InputError, Value
from ..runtime.network.limits import check_limit
from .embeddings import Embedding, unit_length

if TYPE_CHECKING:
    from .._writing.tables import Page

# For more texts than these, the table and the JSON give only each one's nearest.
_MOST_IN_TABLE, _MOST_IN_JSON = 8, 1000
_MOST_SHOWN = 100
_ROWS_AT_ONCE = 256


def joined(runs: Iterable[dict[str, Value]], texts: Texts) -> dict[str, Value]:
    """With an item for each text. Zeros fill up those of a batch with shorter texts."""
    parts: dict[str, list[Array]] = {}
    size, is_batched = 0, texts.batches[0][texts.port].ndim == 2
    for outputs in runs:
        if is_batched and len(texts.texts) == texts.batch_size:
            return outputs
        for name, value in outputs.items():
            if not isinstance(value, np.ndarray):
                raise InputError(f"the output '{name}' is not an array, so give one text at a time")
            parts.setdefault(name, []).append(value if is_batched and value.ndim else value[None])
            size += value.nbytes
        check_limit("tensor_bytes", size, "keeping the outputs for all the texts")
    return {name: _stacked(name, arrays)[: len(texts.texts)] for name, arrays in parts.items()}


def _stacked(name: str, arrays: list[Array]) -> Array:
    sizes = np.max([array.shape for array in arrays], axis=0).tolist()
    shape = sum(map(len, arrays)), *sizes[1:]
    check_limit("tensor_bytes", prod(shape) * arrays[0].itemsize, f"the output '{name}'")
    whole, start = np.zeros(shape, arrays[0].dtype), 0
    for array in arrays:
        whole[start:][tuple(map(slice, array.shape))] = array
        start += len(array)
    return whole


def describe(texts: Texts, embedding: Embedding | None, vectors: Array | None) -> Document:
    rows: list[Document] = [
        {"text": text, "tokens": length, "nearest": None}
        for text, length in zip(texts.texts, texts.lengths, strict=True)
    ]
    similarities = None
    if vectors is not None and len(vectors) > 1:
        units = unit_length(vectors)
        similarities = units @ units.T if len(units) <= _MOST_IN_JSON else None
        for start in range(0, len(units), _ROWS_AT_ONCE):
            for item, cosines in enumerate(units[start : start + _ROWS_AT_ONCE] @ units.T, start):
                cosines[item] = -np.inf
                other = int(cosines.argmax())
                rows[item]["nearest"] = {"item": other, "similarity": float(cosines[other])}
    how = embedding and embedding._asdict()
    return {"texts": rows, "embedding": how, "similarities": similarities}


def show(page: "Page", run: Document) -> None:
    """For several texts."""
    from .._writing.tables import Column

    texts: Sequence[Document] = run["texts"][:_MOST_SHOWN]
    columns = {"": Column.NUMBER, "Text": Column.PROSE}
    rows: list[list[object]] = [[at, one["text"]] for at, one in enumerate(texts, 1)]
    best: list[Document] = next((output["top"] for output in run["outputs"] if output["top"]), [])
    if run["embedding"] and len(texts) <= _MOST_IN_TABLE:
        columns |= {str(at + 1): Column.NUMBER for at in range(len(texts))}
        for row, cosines in zip(rows, run["similarities"], strict=True):
            row += [f"{cosine:.3f}" for cosine in cosines]
    elif run["embedding"]:
        columns |= {"Nearest": Column.NUMBER, "Similarity": Column.NUMBER}
        for row, one in zip(rows, texts, strict=True):
            row += [one["nearest"]["item"] + 1, f"{one['nearest']['similarity']:.3f}"]
    elif best and best[-1]["item"] + 1 == len(run["texts"]):
        columns |= {"Label": Column.PROSE, "Score": Column.NUMBER}
        firsts = {entry["item"]: entry for entry in reversed(best)}
        for item, row in enumerate(rows):
            row += [firsts[item]["label"] or firsts[item]["index"], f"{firsts[item]['score']:.4f}"]
    else:
        return
    page.table(columns, rows)
    if len(texts) < len(run["texts"]):
        page.lines(f"The first {len(texts)} of {len(run['texts'])}; --format csv has them all.")
    if embedding := run["embedding"]:
        how = f", pooled by {' and '.join(embedding['pooling'])}" * bool(embedding["pooling"])
        page.lines(f"Cosine similarities of '{embedding['output']}'{how}; 1 is the most alike.")
