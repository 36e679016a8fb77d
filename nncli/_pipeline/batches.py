"""Group texts into batches of like length, and take a batch's outputs apart again.

This is length bucketing. It must never change a result, so texts are padded only where a mask hides
the padding or the model's width is fixed.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod

from .._card import ModelCard, Role
from .._inputs.tokens import batch_shape
from .._results import Result

# A batch of this many tokens keeps the GEMMs efficient, and its tensors in the cache.
_TOKENS_IN_BATCH = 1024
_TEXTS_IN_BATCH = 64
# One more run reads the weights again, which costs about as much as this many tokens of padding.
_TOKENS_A_RUN_COSTS = 12
# This stands for the width of an output that only a run can tell.
_USUAL_WIDTH = 1024


def pads_safely(card: ModelCard) -> bool:
    """Return whether padding leaves a text's results as they are."""
    has_mask = bool(card.with_role(Role.ATTENTION_MASK))
    is_plain = card.text.pad is not None and not card.text.pads_left
    return (has_mask and is_plain) or batch_shape(card)[1] is not None


def batch_limit(card: ModelCard) -> int:
    """Return how many texts of any lengths one run may take."""
    return batch_shape(card)[0] or (_TEXTS_IN_BATCH if pads_safely(card) else 1)


def keeps_texts_apart(card: ModelCard) -> bool:
    """Return whether each text of a batch gets a row of every output that no other changes."""
    rows = (None,), (batch_shape(card)[0],)
    has_rows = all(one.shape[:1] in rows and not one.info.sequence for one in card.outputs.values())
    return has_rows and not card.graph.mixes_batch


def bytes_per_token(card: ModelCard) -> int:
    """Estimate what one token adds to the outputs."""
    shapes = (output.shape or (None, None, _USUAL_WIDTH) for output in card.outputs.values())
    width = batch_shape(card)[1]
    return 4 * sum(
        prod(filter(None, shape[1:])) // (width or 1)
        for shape in shapes
        if width or None in shape[1:]
    )


def batches_of(card: ModelCard, lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield the indices of each batch's texts. Sorting them by length leaves little padding."""
    (count, width), pads = batch_shape(card), pads_safely(card)
    batch: list[int] = []
    for at in sorted(range(len(lengths)), key=lengths.__getitem__):
        room = count or min(_TEXTS_IN_BATCH, _TOKENS_IN_BATCH // (width or lengths[at]))
        # A longer text makes each one that is in the batch already that much longer.
        padding = len(batch) * (lengths[at] - lengths[batch[-1]]) if batch and not width else 0
        allowed = 0 if not pads else inf if count else _TOKENS_A_RUN_COSTS
        if batch and (len(batch) >= room or padding > allowed):
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch


def rows_of(
    card: ModelCard, outputs: Mapping[str, Result], ids: tuple[int, ...], spans: Sequence[slice]
) -> list[dict[str, Result]]:
    """Return each text's outputs, as a batch of one without the padding that nncli chose.

    `ids` is the shape of the token ids. An output without a row for each text goes to the first.
    """
    rows: list[dict[str, Result]] = [{} for _ in spans]
    for name, (stored, info, _) in outputs.items():
        if len(ids) == 1 or stored.shape[:1] != ids[:1]:
            rows[0][name] = Result(stored[None] if len(ids) == 1 else stored, info)
            continue
        declared = card.outputs[name].shape if name in card.outputs else ()
        is_padded = [
            size == ids[1] and batch_shape(card)[1] is None and not any(declared[axis : axis + 1])
            for axis, size in enumerate(stored.shape[1:], 1)
        ]
        for row, (found, span) in enumerate(zip(rows, spans, strict=True)):
            part = slice(row, row + 1), *(span if one else slice(None) for one in is_padded)
            found[name] = Result(stored[part], info)
    return rows
