"""Describes what each of a decoder's inputs and outputs is for. The model card finds that out."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from ..network import Array, Model, ModelError, TensorInfo


class NoDecoderError(ModelError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the model is no language model that can generate: {cause}")


class Companion(Enum):
    """A companion is an input that goes with the token ids, and follows from their positions."""

    MASK = auto()
    POSITIONS = auto()
    CACHE_POSITIONS = auto()
    # A merged decoder has two branches, and this chooses the one that has a past.
    USES_CACHE = auto()
    ENCODER_MASK = auto()
    ZEROS = auto()

    def value_for(self, info: TensorInfo, first: int, count: int, encoded: int = 0) -> Array:
        """Return the input for `count` tokens from position `first`, of one sequence.

        `encoded` is the length of the encoder's output.
        """
        declared = [size if isinstance(size, int) else 1 for size in info.shape or ()]
        positions = np.arange(first, first + count).astype(info.dtype)
        match self:
            case Companion.MASK:
                return np.ones((1, first + count), info.dtype)
            case Companion.POSITIONS:  # A multimodal model takes several for each token.
                return np.tile(positions, (*declared[:-2], 1, 1))
            case Companion.CACHE_POSITIONS:
                return positions
            case Companion.USES_CACHE:
                return np.array([first > 0], info.dtype)
            case Companion.ENCODER_MASK:
                return np.ones((1, encoded), info.dtype)
        return np.zeros((1, count) if len(declared) == 2 else declared, info.dtype)


class Cache(NamedTuple):
    """A cache is an input, together with the output that is fed back into it."""

    past: str
    present: str
    # This is the shape for one sequence with no tokens yet.
    shape: tuple[int, ...]
    # It grows along this axis. A recurrent state or a sliding window has none.
    axis: int | None
    batch_axis: int | None

    def holding(self, tokens: int) -> tuple[int, ...]:
        """Return the cache's shape when it holds so many tokens."""
        return tuple(tokens if at == self.axis else size for at, size in enumerate(self.shape))


class DecoderPorts(NamedTuple):
    ids: str
    logits: str
    caches: list[Cache]
    companions: dict[str, Companion]
    # This takes the encoder's output.
    encoded: str | None
    # These take and give the keys and values of cross attention, in one order. An export may have
    # the inputs in one file and the outputs in another.
    cross_inputs: list[str]
    cross_outputs: list[str]

    def with_role(self, *roles: Companion) -> list[str]:
        return [name for name, role in self.companions.items() if role in roles]


class EncoderPorts(NamedTuple):
    # An encoder of sound or images has neither of these.
    ids: str | None
    mask: str | None
    encoded: str


# Ports are read in the midst of loading, so that the file is parsed only once.
PortReader: TypeAlias = Callable[[Model], DecoderPorts]
