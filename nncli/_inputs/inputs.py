"""Keep the arrays for one run of a model, with where they came from.

Reports show that origin, and a run that fails uses it to say whether nncli's guesses may be the
cause.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._card import Fact
from ..runtime.network import Array, InputError
from .contents import Picture
from .names import type_name


class Fitted(NamedTuple):
    """These are an input's values, the steps that made them, and the card's facts behind those."""

    values: Array
    steps: list[str]
    facts: Sequence[Fact] = ()


class SeenImage(NamedTuple):
    """This is the part of a picture that a model saw, and the size at which it saw it."""

    picture: Picture
    size: tuple[int, int]
    # These are the left, top, right and bottom of the part that was kept, in fractions.
    region: tuple[float, ...]


@dataclass
class Inputs:
    feeds: dict[str, Any] = field(default_factory=dict)
    # This has the file of each input that the user gave data for.
    files: dict[str, Path] = field(default_factory=dict)
    facts: list[Fact] = field(default_factory=list)
    # These tell whether nncli chose a size that was left free, and whether any data is random.
    is_guessed: bool = False
    is_random: bool = False
    view: SeenImage | None = None
    rate: int | None = None
    # These say where each text's tokens lie in its row of the batch.
    spans: list[slice] = field(default_factory=list)

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "dtype": type_name(np.asarray(value).dtype),
                "shape": np.shape(value),
                "file": str(self.files[name]) if name in self.files else None,
            }
            for name, value in self.feeds.items()
        ]

    @contextmanager
    def explaining_guesses(self) -> Iterator[None]:
        """Add a hint to a run's error if the cause may be a size or data that nncli chose."""
        try:
            yield
        except InputError as error:
            if self.is_guessed:
                hint = "nncli chose the free sizes; set them with --shape or --dim."
            elif self.rate:
                hint = "If the model takes a sound piece by piece, see --windows and --shape."
            elif self.is_random:
                hint = "Random data may not suit this model; give real data with --input."
            else:
                raise
            raise InputError(f"{error}\n{hint}") from None
