"""The options that a network is loaded with.

One frozen record goes to the optimizer and to every backend. The network cache makes its key from
that record too, so it cannot overlook a new option.
"""

from dataclasses import dataclass, field
from enum import Enum

from .network.limits import Limits

PRECISIONS = ("float32", "exact", "int16", "bfloat16")


class Rounding(Enum):
    """A rounding is the way in which a quantized layer requantizes its int32 accumulators."""

    FLOAT = "float"  # Multiply in float32, and round ties to even.
    TFLITE_MICRO = "tflite-micro"  # Use the fixed-point arithmetic of microcontrollers.


@dataclass(frozen=True)
class Options:
    threads: int = 1
    backends: tuple[str, ...] = ("cpu", "reference")
    rounding: Rounding = Rounding.FLOAT
    optimize: bool = True
    # No rewrite, fusion or algorithm may move a rounding.
    exact: bool = False
    # Convolutions and matmuls round their operands to bfloat16, if the processor multiplies that.
    bfloat16: bool = False
    # They scale their operands to int16, wherever that is faster.
    int16: bool = False
    # A run refuses an input whose shape contradicts the declared one.
    strict: bool = False
    # Weights and tensors are rounded to float16, to show what such hardware would lose.
    half_precision: bool = False
    # Most runs have only a few rows, so their time is that of reading the weights.
    few_rows: bool = False
    # This picks one of a backend's devices, by its index or by part of its name.
    device: int | str | None = None
    # The random layers that have no seed of their own get theirs from this one.
    seed: int | None = None
    limits: Limits = field(default_factory=Limits)
