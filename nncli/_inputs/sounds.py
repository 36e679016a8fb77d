"""Reads a sound, and fits it to an input: its rate, channels, length and range of values."""

import io
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from ..runtime.network import FLOAT32, Array, InputError, Model, TensorInfo
from .arrays import Known, check_size
from .names import RATE_INPUTS, holds_reals, is_recurrent_state
from .random_data import RandomData

_HIGHEST_RATE = 10**6
# A model that tests its rate input for one value has a second branch, and that is for this rate.
_TELEPHONE_RATE = 8000
_LONGEST_PIECE = 0.5  # seconds


class Sound(NamedTuple):
    path: Path
    samples: Array  # [count, channels], from -1 to 1
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


def read_sound(
    path: Path, contents: bytes, model: Model, asked: int | None, feeds: Mapping[str, Any]
) -> tuple[Sound, list[str]]:
    """At the rate that the model needs, and what was done."""
    samples, own = _decode(path, contents)
    steps = [f"read {len(samples)} samples at {own} Hz"]
    typed = [np.ravel(feeds[name]) for name in RATE_INPUTS if np.size(feeds.get(name, ()))]
    rate = _as_rate(typed[0][0], "the rate input") if typed else asked
    if asked not in (None, rate):
        raise InputError(f"--rate is {asked}, but the model's rate input is given {rate}")
    rate = rate or stated_rate(model) or _tested_rate(model, own)
    if rate is None:
        return Sound(path, samples, own), [*steps, "kept that rate; --rate sets another"]
    if rate != own:
        import soxr

        if own > _HIGHEST_RATE:
            raise InputError(f"the sound '{path}' is damaged: it claims a rate of {own} Hz")
        size = ceil(len(samples) * rate / own), samples.shape[1]
        check_size(f"the sound '{path}' at {rate} Hz", size, FLOAT32)
        samples = soxr.resample(samples, own, rate)
        steps.append(f"resampled it to {rate} Hz")
    if not samples.size:
        raise InputError(f"'{path}' is shorter than one sample at {rate} Hz")
    return Sound(path, samples, rate), steps


def stated_rate(model: Model) -> int | None:
    text = model.metadata.get("sample_rate")
    return None if text is None else _as_rate(text, "the model's sample_rate")


def _as_rate(value: Any, what: str) -> int:
    try:
        rate = float(value)
    except ValueError:
        rate = 0
    if not 1 <= rate <= _HIGHEST_RATE:
        raise InputError(f"{what}, '{value}', is not a rate in Hz; set one with --rate")
    return round(rate)


def _tested_rate(model: Model, own: int) -> int | None:
    for name, tensor in zip(model.input_names, model.network.inputs, strict=True):
        if name in RATE_INPUTS and (tested := RandomData(model.network, 0).tested_value(tensor)):
            return own if own == _TELEPHONE_RATE else _as_rate(tested, "the rate that it tests for")
    return None


def _decode(path: Path, contents: bytes) -> tuple[Array, int]:
    try:
        with soundfile.SoundFile(io.BytesIO(contents)) as file:
            if file.frames == 2**63 - 1:
                raise InputError(f"the sound '{path}' does not say its length; it may be cut short")
            check_size(f"the sound '{path}'", (file.frames, file.channels), FLOAT32)
            samples, rate = file.read(file.frames, "float32", always_2d=True), file.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"the sound '{path}' is damaged, or is not WAV, AIFF, FLAC, Ogg or MP3: "
            f"{error.error_string}\nTo convert it: ffmpeg -i FILE out.wav"
        ) from None
    if not samples.size:
        raise InputError(f"the sound '{path}' has no samples")
    return samples, rate


class Layout(NamedTuple):
    """How an input holds a waveform."""

    path: Path
    info: TensorInfo
    shape: tuple[int | None, ...]
    time_axis: int

    @property
    def length(self) -> int | None:
        return self.shape[self.time_axis]

    def with_length(self, length: int) -> "Layout":
        shape = tuple(length if at == self.time_axis else n for at, n in enumerate(self.shape))
        return self._replace(shape=shape)

    def fit(self, samples: Array) -> tuple[Array, list[str]]:
        """The input's array, and what was done."""
        length, steps = self.length or len(samples), []
        sizes = [size or 1 for size in self.with_length(length).shape]
        check_size(f"the sound '{self.path}'", sizes, FLOAT32)
        check_size(f"the sound '{self.path}'", (length, samples.shape[1]), FLOAT32)
        if length != len(samples):
            steps.append(f"{'cut' if length < len(samples) else 'padded'} it to {length}")
            samples = np.pad(samples[:length], [(0, max(0, length - len(samples))), (0, 0)])
        if samples.shape[1] == self.shape.count(2) + 1 == 2:
            samples = samples.T if self.shape.index(2) < self.time_axis else samples
            samples = samples.reshape(sizes)
        else:
            if samples.shape[1] > 1:
                steps.append(f"mixed its {samples.shape[1]} channels")
            along = [length if axis == self.time_axis else 1 for axis in range(len(sizes))]
            samples = np.broadcast_to(samples.mean(axis=1).reshape(along), sizes)
        if holds_reals(self.info):
            return np.ascontiguousarray(samples), [*steps, "values from -1 to 1"]
        return np.ascontiguousarray(in_16_bits(samples)), [*steps, "16-bit values"]


def needs_windows(sound: Sound, layout: Layout, model: Model) -> str | None:
    """Why one run does not do the sound justice."""
    length, lasts = layout.length, f"'{sound.path}', which lasts {sound.seconds:.3g} s"
    if length and length < len(sound.samples):
        return f"the model takes only the first {length / sound.rate:.3g} s of {lasts}"
    infos = model.feedable.items()
    has_state = any(is_recurrent_state(name, len(info.shape or ())) for name, info in infos)
    if length is None and has_state and sound.seconds > _LONGEST_PIECE:
        return f"a model with a state is made for short pieces, and gets all of {lasts}"
    return None


def in_16_bits(samples: Array) -> Array:
    return np.asarray(np.rint(samples * 32768).clip(-32768, 32767), np.int16)


def layout_of(path: Path, info: TensorInfo, shape: Known) -> Layout:
    shape = (1, None) if shape is None else shape
    long_axes = [axis for axis, size in enumerate(shape) if size is not None and size > 2]
    axes = long_axes or [axis for axis, size in enumerate(shape) if size is None]
    if len(long_axes) > 1 or not axes or not (holds_reals(info) or info.dtype == "int16"):
        raise InputError(
            f"'{path}' is a sound, but the input is {info}, which is not a waveform; "
            "if it takes features such as a spectrogram, give those as an array"
        )
    return Layout(path, info, shape, axes[-1])
