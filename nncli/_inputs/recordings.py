"""Reads a sound as it is needed, at the model's rate, and cuts it into windows."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._card import GRAPH, ModelCard, Role
from .._card.sounds import HIGHEST_RATE, USUAL_RATE
from ..runtime.network import FLOAT32, Array, InputError
from .arrays import check_size
from .contents import Encoded

_BLOCK = 2**16
# A model that tests its rate input for one value has a second branch, and that is for this rate.
_TELEPHONE_RATE = 8000


class SoundWindow(NamedTuple):
    samples: Array
    # These count the recording's samples, without the context that comes before the window.
    start: int
    end: int
    is_last: bool


class Recording:
    """A sound that is read once, from start to end. Its blocks are [samples, channels]."""

    def __init__(self, path: Path, rate: int, blocks: Iterable[Array], steps: list[str]) -> None:
        self.path, self.rate, self.steps = path, rate, steps
        self._blocks = (block for block in blocks if block.size)
        if (first := next(self._blocks, None)) is None:
            raise InputError(f"the sound '{path}' has no samples at {rate} Hz")
        self._held = first

    def head(self, length: int | None = None) -> Array:
        """Return the next samples, or else all, without passing them. They may be too few."""
        blocks, held = [self._held], len(self._held)
        while (length is None or held < length) and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            held += len(block)
            check_size(f"the sound '{self.path}'", (held, block.shape[1]), FLOAT32)
        if len(blocks) > 1:
            self._held = np.concatenate(blocks)
        return self._held[:length]

    def windows(self, length: int, hop: int, context: int = 0) -> Iterator[SoundWindow]:
        """Each window begins with `context` samples from before it, which at first are silence."""
        check_size(f"a window of '{self.path}'", (length, self._held.shape[1]), FLOAT32)
        self._held = np.pad(self._held, [(context, 0), (0, 0)])
        reach = max(length, hop + context)
        for start in count(0, hop):
            is_last = len(self.head(reach + 1)) <= reach
            samples = self._held[:length]
            yield SoundWindow(samples, start, start + len(samples) - context, is_last)
            if is_last:
                return
            self._held = self._held[hop:]


def read_recording(file: Encoded, card: ModelCard, given_rate: int | None) -> Recording:
    """`given_rate` is what the user gives the model's own input for the rate."""
    if file.kind == "media":
        from .media import blocks_in

        pieces = blocks_in(file)
    else:
        pieces = _uncompressed(file)
    if (first := next(pieces, None)) is None:
        raise InputError(f"the sound '{file.path}' has no samples")
    own = first[1]
    if own > HIGHEST_RATE:
        raise InputError(f"the sound '{file.path}' is damaged: it claims a rate of {own} Hz")
    rate = _rate_for(file.path, own, card, given_rate)
    blocks: Iterable[Array] = (samples for samples, _ in chain([first], pieces))
    steps = [f"read a sound at {own} Hz"]
    if rate != own:
        blocks = _resampled(file.path, blocks, first[0].shape[1], own, rate)
        steps.append(f"resampled it to {rate} Hz")
    return Recording(file.path, rate, blocks, steps)


def _rate_for(path: Path, own: int, card: ModelCard, given: int | None) -> int:
    if given and card.flags.rate not in (None, given):
        raise InputError(
            f"--rate is {card.flags.rate}, but the model's rate input is given {given}"
        )
    if given:
        return given
    if card.rate:
        rate, source = card.rate
        return own if source == GRAPH and own == _TELEPHONE_RATE else rate
    if own != USUAL_RATE and not card.with_role(Role.RATE):
        raise InputError(
            f"'{path}' is at {own} Hz, and nothing says which rate the model works at; give that "
            f"with --rate. For most models it is --rate {USUAL_RATE}"
        )
    return own


def _resampled(
    path: Path, blocks: Iterable[Array], channels: int, own: int, rate: int
) -> Iterator[Array]:
    import soxr

    stream = soxr.ResampleStream(own, rate, channels)
    for block in blocks:
        check_size(
            f"the sound '{path}' at {rate} Hz", (len(block) * rate // own, channels), FLOAT32
        )
        yield stream.resample_chunk(np.ascontiguousarray(block))
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True)


def _uncompressed(file: Encoded) -> Iterator[tuple[Array, int]]:
    import soundfile

    try:
        with file.open() as stream, soundfile.SoundFile(stream) as sound:
            length = max(1, _BLOCK // sound.channels)
            while len(block := sound.read(length, "float32", always_2d=True)):
                yield block, sound.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(f"the sound '{file.path}' is damaged: {error.error_string}") from None
