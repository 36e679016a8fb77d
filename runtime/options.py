"""The choices that shape a loaded network."""

from dataclasses import dataclass, field
from enum import Enum

from .network.limits import Limits

PRECISIONS = ("float32", "exact", "bfloat16")


class Rounding(Enum):
    """How a quantized layer scales its integer sums."""

    FLOAT = "float"  # a float32 product, with ties to even
    TFLITE_MICRO = "tflite-micro"  # the fixed-point arithmetic of microcontrollers


@dataclass(frozen=True)
class Options:
    threads: int = 1
    backends: tuple[str, ...] = ("cpu", "reference")
    rounding: Rounding = Rounding.FLOAT
    optimize: bool = True
    # No rewrite, fusion or algorithm may move a rounding.
    exact: bool = False
    # Products round their inputs and weights to bfloat16, where the processor multiplies that.
    bfloat16: bool = False
    # Refuses an input whose shape contradicts the declared one.
    strict: bool = False
    # Rounds float32 weights and tensors to float16, to show what such hardware would lose.
    half_precision: bool = False
    # For a backend with several devices: an index, or part of a name.
    device: int | str | None = None
    limits: Limits = field(default_factory=Limits)
