"""Prepares float weights for the paired inner product of kernels/gemm_paired.cpp.

That method reads the usual panels, so a plan with few rows can still multiply plainly. It needs
only a sum for each column beside them.

Its error is float32's, but relative to the norms of a whole row and a whole column, and not to each
term. So an input that a column should ignore, or weigh very lightly, would leak into that column.
Only even weights are paired: not a filter bank, a selection, or features in different units.
"""

from math import sqrt

import numpy as np

from ....memory.store import Blob, WeightStore
from ....network import Array
from ..arguments.scratch import ScratchLayout
from ..arguments.structs import Struct
from . import packing

# This is the time of a large GEMM, relative to the plain one's, on a processor with spare adders.
PAIRED_COST = 0.85
# The columns' norms may differ by this factor, which makes the error at most 2.5 times as large.
_MOST_SPREAD = 64
# A weight is faint if it is under this share of its column's root mean square, as 1% of
# bell-shaped ones are. A matrix may have a tenth of such weights, and one input half.
_FAINT, _MOST_FAINT, _MOST_FAINT_OF_AN_INPUT = 1 / 64, 0.1, 0.5
_SAMPLED_COLUMNS = 32


class PairedWeights(Struct):
    """This has what the paired microkernel needs beside the panels."""

    column_pairs: Blob[np.float32]  # for each column, the alternating sum of its pairs' products
    column_norm: float  # which the rows are scaled to
    # This many rows are copied and scaled at a time, this many floats apart.
    copy_rows: int
    row_stride: int
    # These are byte offsets in the GEMM's scratch memory, which starts with any unpacked panel.
    copies: int
    row_scales: int
    row_pairs: int
    scratch_bytes: int


def paired_weights(weights: Array, unpacked_bytes: int, store: WeightStore) -> PairedWeights | None:
    """Survey weights of [columns, K]. Return None if they are too uneven to pair."""
    columns, k = weights.shape
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.einsum("nk,nk->n", weights, weights))
    least, most = float(norms.min()), float(norms.max())
    if not 2.0**-30 < least <= most < min(_MOST_SPREAD * least, 2.0**30):
        return None
    sample = slice(None, None, max(columns // _SAMPLED_COLUMNS, 1))
    is_faint = np.abs(weights[sample]) < norms[sample, None] * (_FAINT / sqrt(k))
    shares = is_faint.mean(0, np.float32)
    if shares.mean() > _MOST_FAINT or shares.max() > _MOST_FAINT_OF_AN_INPUT:
        return None
    terms = weights[:, : k - k % 6]
    added, subtracted = (
        np.einsum("nk,nk->n", terms[:, at::6], terms[:, at + 1 :: 6]) for at in (0, 3)
    )
    # An odd number of cache lines keeps the rows from sharing the cache's sets.
    row_stride = (-(-k // 16) | 1) * 16
    copy_rows = packing.rows_to_copy(4 * row_stride, weights.nbytes, 80)
    scratch = ScratchLayout()
    scratch.add(unpacked_bytes, np.uint8)
    return PairedWeights(
        column_pairs=store.pack(packing.per_column(added - subtracted, columns, np.float32)),
        column_norm=sqrt(least * most),
        copy_rows=copy_rows,
        row_stride=row_stride,
        copies=scratch.add(copy_rows * row_stride, np.float32),
        row_scales=scratch.add(copy_rows, np.float32),
        row_pairs=scratch.add(copy_rows, np.float32),
        scratch_bytes=scratch.size,
    )
