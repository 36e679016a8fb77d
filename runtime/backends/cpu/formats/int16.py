"""The int16 precision, in which a float layer multiplies 16-bit integers.

It needs no calibration: kernels/int16.h explains how scaling by norms keeps every accumulator
within 32 bits. The weights are rounded at load, and the rows of the input by each run.
"""

from math import prod
from typing import Any, Final

import numpy as np

from ....network import Array, Node, layers
from ....network.file_weights import fact_about
from ..arguments.scratch import ScratchLayout
from ..executor import Machine
from . import packing
from .base import Microkernel, PackedMatrix
from .filters import Filters
from .floats import FloatFormat

# Rounding adds at most sqrt(K) to a norm. Up to MAX_K, a row's then stays under 2^15, and its
# product with a column's under 2^31.
INT16_ROW_NORM: Final = 32000
INT16_COLUMN_NORM: Final = 64000
MAX_K = 2**16
# A GEMM whose estimated speed-up is less than this keeps its accuracy instead.
WORTHWHILE = 1.05

# The kernels of these sets multiply int16 faster than float32. AVX-512 without VNNI does not.
INSTRUCTION_SETS = "avx2", "avx_vnni", "avx512_vnni"


class Int16(FloatFormat):
    name, macs_a_lane = "int16", 4

    @staticmethod
    def takes(node: Node) -> bool:
        weights = node.operands[1]
        if getattr(node.layer, "groups", 1) != 1 or node.output.quantization:
            return False
        if weights.value is None or weights.value.size > MAX_K * weights.value.shape[0]:
            return False
        return weights.quantization is not None or fact_about(weights.value, _is_moderate)

    def pack(self, filters: Filters, run_length: int) -> PackedMatrix:
        packed = pack_int16(filters.matrix, self.machine)
        rows = self.machine.byte_rows[packed.vectors]
        k = filters.matrix.shape[1]
        copy_rows = packing.rows_to_copy(2 * k, packed.data.nbytes, 8 * rows)
        copies, _ = row_copies(k, copy_rows, self.machine)
        matrix = self._matrix(packed, filters, run_length, Microkernel.INT16, **copies)
        return matrix._replace(microkernel_rows=rows)

    def gemm_scratch(self, matrix: PackedMatrix) -> int:
        k = matrix.run_count * matrix.run_length
        return row_copies(k, matrix.layout.copy_rows, self.machine)[1]


def row_copies(k: int, rows: int, machine: Machine) -> tuple[dict[str, Any], int]:
    """Return the fields of a PanelLayout that lay out the rounded rows, and the bytes they take."""
    scratch, row_bytes = ScratchLayout(), (k + 1) // 2 * 4
    # The kernel writes whole vectors, of the last row and of the scales.
    scratch.add(rows * row_bytes + 4 * machine.lanes, np.uint8)
    scales = scratch.add(rows + machine.lanes, np.float32)
    return {"copy_run_bytes": row_bytes, "copy_rows": rows, "row_scales": scales}, scratch.size


def speedup(machine: Machine, columns: int, k: int, run_length: int) -> float:
    """Estimate how much faster than float32 a GEMM is, with its rounding and scaling.

    The terms are cycles for one row, fitted to a Zen 4. A narrow panel gains less, since its
    microkernel is bound by loads in either dtype.
    """
    runs, columns = k // run_length, packing.round_up(columns, machine.lanes)
    if machine.lanes == 16:
        saved = k * (columns - 8) / 32
        spent = runs * (8 + packing.round_up(run_length, 32) / 8) + columns / 16
    else:
        saved = k * (columns - 12) / 48
        spent = runs * (4 + run_length / 4) + 0.3 * columns
    in_float32 = k * columns / 16
    return in_float32 / (in_float32 - saved + spent)


def speedup_of(node: Node, machine: Machine) -> float:
    """Estimate that for a fully connected layer or an implicit GEMM, or return 1 if it is small."""
    (columns, *window), layer = node.operands[1].static_shape, node.layer
    is_dilated = isinstance(layer, layers.Windowed) and layer.window.dilations[-1] > 1
    gain = speedup(machine, columns, prod(window), window[-1] if is_dilated else prod(window[-2:]))
    return gain if gain > WORTHWHILE else 1


def winograd_speedup_of(node: Node, machine: Machine) -> float:
    """Do the same for Winograd's GEMMs, whose K is the channels."""
    filters, *_, channels = node.operands[1].static_shape
    gain = speedup(machine, filters, channels, channels)
    # Rounding costs more there, since the kernel does only a few rows at a time.
    return gain if gain > 1.15 else 1


def pack_int16(weights: Array, machine: Machine) -> packing.Packed:
    """Round and pack floats of [columns, K], or of [columns, matrices, K] with scales for each."""
    k = weights.shape[-1]
    words = np.zeros((*weights.shape[:-1], (k + 1) // 2 + 1), np.int32)
    # A few columns at a time stay in the cache through all the passes.
    step = max(2**16 // weights[0].size, 1)
    for start in range(0, len(weights), step):
        part, target = weights[start : start + step], words[start : start + step]
        peaks = np.abs(part).max(-1, keepdims=True)
        unit = part / np.where(peaks, peaks, 1)
        norms = np.sqrt(np.einsum("...k,...k", unit, unit))[..., None]
        scales = np.maximum(norms / INT16_COLUMN_NORM, np.float32(1 / INT16_ROW_NORM))
        rounded = np.rint(unit / scales, out=unit)
        # No weight becomes zero, so that an infinite input still meets its sign.
        lost = rounded == 0
        rounded[lost] = np.sign(part[lost])
        target.view(np.int16)[..., :k] = rounded
        target.view(np.float32)[..., -1:] = scales * peaks
    return packing.pack_words(words.reshape(len(words), -1), machine)


def _is_moderate(weights: Array) -> bool:
    """Return whether the weights are finite, and stay so through Winograd's transform."""
    return bool(-(2.0**120) < float(weights.min()) <= float(weights.max()) < 2.0**120)
