"""Read a sound as it is needed, at the model's sample rate, and cut it into windows.

Decoding and resampling both stream, so a long recording needs memory for only a window or so.
"""

import weakref
from collections.abc import Generator, Iterable, Iterator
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
    """A recording is a sound that is read once, in blocks of [samples, channels]."""

    def __init__(self, path: Path, rate: int, blocks: Iterable[Array], steps: list[str]) -> None:
        self.path, self.rate, self.steps = path, rate, steps
        self._blocks = (block for block in blocks if block.size)
        if (first := next(self._blocks, None)) is None:
            raise InputError(f"the sound '{path}' has no samples at {rate} Hz")
        self._buffer = first

    def __reduce__(self) -> tuple[type["Recording"], tuple[object, ...]]:
        return Recording, (self.path, self.rate, [self.head()], self.steps)

    def head(self, length: int | None = None) -> Array:
        """Return the next samples, or else all, without consuming them. They may be too few."""
        blocks, buffered = [self._buffer], len(self._buffer)
        while (length is None or buffered < length) and (
            block := next(self._blocks, None)
        ) is not None:
            blocks.append(block)
            buffered += len(block)
            check_size(f"the sound '{self.path}'", (buffered, block.shape[1]), FLOAT32)
        if len(blocks) > 1:
            self._buffer = np.concatenate(blocks)
        return self._buffer[:length]

    def skip(self, length: int) -> None:
        self.head(length)
        self._buffer = self._buffer[length:]

    def windows(self, length: int, hop: int, context: int = 0) -> Iterator[SoundWindow]:
        """Yield windows of `length` samples, one every `hop`.

        Each begins with `context` samples from before it, which at first are silence.
        """
        check_size(f"a window of '{self.path}'", (length, self._buffer.shape[1]), FLOAT32)
        self._buffer = np.pad(self._buffer, [(context, 0), (0, 0)])
        reach = max(length, hop + context)
        for start in count(0, hop):
            is_last = len(self.head(reach + 1)) <= reach
            samples = self._buffer[:length]
            yield SoundWindow(samples, start, start + len(samples) - context, is_last)
            if is_last:
                return
            self.skip(hop)


def read_recording(file: Encoded, card: ModelCard, given_rate: int | None) -> Recording:
    """Open a sound. `given_rate` is what the user gives the model's input for the sample rate."""
    if file.kind == "media":
        from .media import blocks_in

        pieces = blocks_in(file)
    else:
        pieces = _uncompressed(file)
    if (first := next(pieces, None)) is None:
        raise InputError(f"the sound '{file.path}' has no samples")
    file_rate = first[1]
    if file_rate > HIGHEST_RATE:
        raise InputError(f"the sound '{file.path}' is damaged: it claims a rate of {file_rate} Hz")
    rate = _rate_for(file.path, file_rate, card, given_rate)
    blocks: Iterable[Array] = (samples for samples, _ in chain([first], pieces))
    steps = [f"read a sound at {file_rate} Hz"]
    if rate == file_rate:
        return Recording(file.path, rate, blocks, steps)
    resampled = _resampled(file.path, blocks, first[0].shape[1], file_rate, rate)
    recording = Recording(file.path, rate, resampled, [*steps, f"resampled it to {rate} Hz"])
    # soxr reports a leak on stderr if a run ends early, and its stream is still open at the exit.
    weakref.finalize(recording, resampled.close)
    return recording


def _rate_for(path: Path, file_rate: int, card: ModelCard, given: int | None) -> int:
    if given and card.flags.rate not in (None, given):
        raise InputError(
            f"--rate is {card.flags.rate}, but the model's rate input is given {given}"
        )
    if given:
        return given
    if card.rate:
        rate, source = card.rate
        return file_rate if source == GRAPH and file_rate == _TELEPHONE_RATE else rate
    if file_rate != USUAL_RATE and not card.with_role(Role.RATE):
        raise InputError(
            f"'{path}' is at {file_rate} Hz, and nothing says which rate the model works at; give "
            f"that with --rate. For most models it is --rate {USUAL_RATE}"
        )
    return file_rate


def _resampled(
    path: Path, blocks: Iterable[Array], channels: int, file_rate: int, rate: int
) -> Generator[Array, None, None]:
    import soxr

    stream = soxr.ResampleStream(file_rate, rate, channels)
    for block in blocks:
        check_size(
            f"the sound '{path}' at {rate} Hz", (len(block) * rate // file_rate, channels), FLOAT32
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
