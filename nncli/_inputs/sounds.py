"""Decide which pieces of a recording a model runs on, and fit each to the input.

A sound that is longer than a fixed input is cut into windows and not cut short, so that none of it
goes unread.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._card import ModelCard, Role
from .._card.ports import holds_reals
from .._card.sizes import Known
from .._card.sounds import SoundInput
from ..runtime.network import FLOAT32, Array, InputError
from .arrays import check_size
from .inputs import Fitted
from .recordings import Recording, SoundWindow

# Voice detectors leave their length free, but are trained on 32 ms after 4 ms of context.
_VOICE_HOP_MS, _VOICE_WINDOW_MS = 32, 36
# A model with a state is made for pieces that are shorter than this many seconds.
_LONGEST_PIECE = 0.5


class Windowing(NamedTuple):
    length: int
    hop: int
    # These outputs only carry the state, so they are left out of the results.
    hidden: Collection[str] = ()


class Sound(NamedTuple):
    """A sound is what one run gets: a whole recording, or one window of it."""

    window: SoundWindow
    rate: int
    steps: list[str]
    # This has the input that each output goes back to.
    carried: dict[str, str]
    windowing: Windowing | None = None


def time_axis(path: Path, spec: SoundInput, shape: Known) -> int:
    if (axis := spec.time_axis(shape)) is None:
        takes = "the model takes" if spec.takes_spectrogram else "it may take features such as"
        raise InputError(
            f"'{path}' is a sound, but the input '{spec.port}' is {spec.info}, which is not a "
            f"waveform: {takes} a spectrogram, which nncli does not compute. Give that as an array"
        )
    return axis


def fixed_length(path: Path, card: ModelCard, name: str) -> int | None:
    if spec := card.sound(name).log_mel:
        return spec.samples
    shape = card.known(name) or (1, None)
    return shape[time_axis(path, card.sound(name), shape)]


def sounds_in(
    recording: Recording, card: ModelCard, name: str, given: Collection[str]
) -> Iterator[Sound]:
    """Yield the whole recording if one run can take it, and otherwise each of its windows."""
    flags, rate, steps = card.flags, recording.rate, recording.steps
    length, hop = fixed_length(recording.path, card, name), flags.hop
    carried = card.carried(name, given)
    most = length or (int(_LONGEST_PIECE * rate) if card.with_role(Role.STATE) else None)
    samples = None if flags.windows or hop else recording.head(most and most + 1)
    if samples is not None and (most is None or len(samples) <= most):
        yield Sound(SoundWindow(samples, 0, len(samples), True), rate, steps, carried)
        return
    if length is None:
        length = rate
        if carried and _detects_voice(card, carried):
            length = max(1, rate * _VOICE_WINDOW_MS // 1000)
            hop = hop or rate * _VOICE_HOP_MS // 1000
        steps.append("chose the windows' length, which --shape sets")
    hop = hop or length
    windowing = Windowing(length, hop, carried if len(carried) < len(card.outputs) else ())
    steps.append(f"cut it into windows of {length} samples, one every {hop}")
    steps += [f"'{output}' goes back to '{state}'" for output, state in carried.items()]
    # With a state, an overlap is context from the window before.
    for window in recording.windows(length, hop, max(0, length - hop) if carried else 0):
        yield Sound(window, rate, steps, carried, windowing)


def _detects_voice(card: ModelCard, carried: Collection[str]) -> bool:
    """Return whether the model takes a sample rate, and gives one score besides its state."""
    shapes = [output.shape[1:] for name, output in card.outputs.items() if name not in carried]
    return bool(card.with_role(Role.RATE)) and shapes == [(1,)]


def fit_sound(path: Path, sound: Sound, spec: SoundInput, known: Known) -> Fitted:
    if spec.log_mel:
        from .spectrograms import SpectrogramReader

        recording = Recording(path, sound.rate, [sound.window.samples], sound.steps)
        return SpectrogramReader(recording, spec.log_mel).window().features
    shape, samples, steps = list(known or (1, None)), sound.window.samples, sound.steps.copy()
    axis = time_axis(path, spec, known)
    is_stereo = samples.shape[1] == shape.count(2) + 1 == 2
    length = shape[axis] or (sound.windowing.length if sound.windowing else len(samples))
    sizes = [length if at == axis else size or 1 for at, size in enumerate(shape)]
    check_size(f"the sound '{path}'", sizes, FLOAT32)
    if samples.shape[1] > 1 and not is_stereo:
        steps.append(f"mixed its {samples.shape[1]} channels")
        samples = samples.mean(axis=1, keepdims=True)
    if spec.normalized_by:
        samples = (samples - samples.mean()) / np.sqrt(samples.var() + np.float32(1e-7))
        steps.append(f"gave it a mean of 0 and a variance of 1 ({spec.normalized_by})")
    if length > len(samples):
        steps.append(f"padded it to {length}")
        samples = np.pad(samples, [(0, length - len(samples)), (0, 0)])
    if is_stereo:
        samples = (samples.T if shape.index(2) < axis else samples).reshape(sizes)
    else:
        along = [length if at == axis else 1 for at in range(len(sizes))]
        samples = np.broadcast_to(samples.reshape(along), sizes)
    if not holds_reals(spec.info):
        samples = in_16_bits(samples)
        steps.append("16-bit values")
    return Fitted(np.ascontiguousarray(samples), steps, list(spec.facts()))


def in_16_bits(samples: Array) -> Array:
    return np.asarray(np.rint(samples * 32768).clip(-32768, 32767), np.int16)
