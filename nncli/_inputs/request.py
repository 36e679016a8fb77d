"""What the user asks a model to be given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .._model_folder import ModelFolder

Say: TypeAlias = Callable[[str], None]


class Windowing(NamedTuple):
    hop: int | None
    # Each is OUTPUT=INPUT.
    carried: Sequence[str]


@dataclass(frozen=True)
class InputRequest:
    """Each file is `[NAME=]FILE`. A shape's name may be empty if the model has one input."""

    files: Sequence[str] = ()
    shapes: Sequence[tuple[str, tuple[int, ...]]] = ()
    dims: Sequence[tuple[str, int]] = ()
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    seed: int = 0
    rate: int | None = None
    texts: Sequence[str] = ()
    tokenizer: Path | None = None
    windowing: Windowing | None = None
    folder: ModelFolder | None = None

    def for_model(self, location: str) -> "InputRequest":
        """So that text finds the files beside the model."""
        return replace(self, folder=ModelFolder(location))
