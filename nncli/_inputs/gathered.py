"""A model's inputs, with where they came from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.network import InputError
from .names import type_name
from .request import Say

if TYPE_CHECKING:
    from .images import Picture
    from .texts import Texts
    from .windows import Windows


@dataclass
class Inputs:
    feeds: dict[str, Any] = field(default_factory=dict)
    # The file of each input that is not random.
    files: dict[str, Path] = field(default_factory=dict)
    # Whether nncli chose a size that the model leaves free.
    guessed: bool = False
    # The first input that is an image.
    picture: Picture | None = None
    # That of the sound, as the model gets it.
    rate: int | None = None
    # Where these are set, `feeds` holds the first batch of texts, or the first window.
    texts: Texts | None = None
    windows: Windows | None = None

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

    def note_first_batch(self, say: Say) -> None:
        """For a command that makes one run."""
        if (texts := self.texts) and len(texts.batches) > 1:
            say(f"Of the {len(texts.texts)} texts, this uses the first {texts.batch_size}.")

    @contextmanager
    def explaining_guesses(self) -> Iterator[None]:
        """If a run fails, the cause may be what nncli chose and not what the user gave."""
        try:
            yield
        except InputError as error:
            if self.guessed:
                hint = "nncli chose the free sizes; set them with --shape or --dim."
            elif self.rate and not self.windows:
                hint = "If the model takes a sound piece by piece, use `nncli run --windows`."
            elif len(self.files) < len(self.feeds) and not self.rate:
                hint = "Random data may not suit this model; give real data with --input."
            else:
                raise
            raise InputError(f"{error}\n{hint}") from None
