"""Compute Whisper's log-mel spectrogram, a window at a time.

transformers computes a recording's whole spectrogram, and cuts off what is 80 dB below its peak.
Here the peak is that of the recording so far, so that memory does not grow with the length. The
two agree on a recording that fits one window.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._card.sounds import LogMel
from ..runtime.network import Array, InputError
from .inputs import Fitted
from .recordings import Recording

_HIGHEST_HZ = 8000
# The power of a greater sample could overflow.
_LOUDEST = 1e12
# A level is a power's logarithm to base 10, so a step of 1 is 10 dB.
_FLOOR, _RANGE = -10, 8
# White noise reaches this level at about 45 dB below full scale.
_FAINT = -3
# Over these ranges and frames, noise rises by half this much, and speech 10 dB below it by more.
_PITCH_RANGES, _SYLLABLE_FRAMES, _LEAST_RISE = 8, 10, 0.6


class SpectrogramWindow(NamedTuple):
    # These are [1, bands, frames], of which only the first `frames` come from the recording.
    features: Fitted
    frames: int
    # These are the levels of those frames, before any is cut off.
    levels: Array

    @property
    def is_faint(self) -> bool:
        return bool(self.levels.max(initial=_FLOOR) < _FAINT)

    @property
    def is_steady(self) -> bool:
        """Return whether no range of pitches ever stands out from its usual level.

        That holds for silence, hiss and hum, and not for the syllables of speech.
        """
        # A recording's abrupt start and end sound like clicks.
        levels = self.levels[:, 2:-2] if self.frames > 4 else self.levels
        # Nor does a noise stand out from the digital silence around it.
        levels = levels[:, levels.max(axis=0) > _FLOOR + 1]
        if not levels.size:
            return True
        ranges = np.array_split(levels, min(_PITCH_RANGES, len(levels)))
        curves = np.array([one.mean(axis=0) for one in ranges])
        smooth = sliding_window_view(curves, min(_SYLLABLE_FRAMES, levels.shape[1]), 1).mean(axis=2)
        return bool((smooth.max(axis=1) - np.quantile(smooth, 0.25, axis=1)).max() < _LEAST_RISE)


class SpectrogramReader:
    """A reader moves through a recording. Its window may begin at any frame that is not past."""

    def __init__(self, recording: Recording, spec: LogMel) -> None:
        self._recording, self._spec, self._peak = recording, spec, float(_FLOOR)
        self._is_long = len(recording.head(spec.samples + 1)) > spec.samples
        # This is the window's first frame.
        self.start = 0
        # A frame is centred on its time, so it needs some samples from before the window.
        self._margin = margin = spec.fft_size // 2
        opening = self._samples(margin + 1)
        self._before = np.pad(opening, (0, margin + 1 - len(opening)))[:0:-1]

    @property
    def is_at_end(self) -> bool:
        return len(self._recording.head(self._spec.hop)) < self._spec.hop

    def window(self) -> SpectrogramWindow:
        spec, margin = self._spec, self._margin
        samples = self._samples(spec.samples + margin)
        if not np.abs(samples).max(initial=0) < _LOUDEST:
            raise InputError(f"the sound '{self._recording.path}' has a sample that is NaN or vast")
        frames = min(len(samples) // spec.hop, spec.frames)
        # As in transformers, a short recording goes on in silence, and a long one in zero features.
        computed = frames if self._is_long else (len(samples) + margin) // spec.hop + 1
        computed = min(computed, spec.frames)
        signal = np.concatenate([self._before, samples, np.zeros(2 * spec.fft_size, np.float32)])
        levels = np.full((spec.bands, spec.frames), _FLOOR, np.float32)
        pieces = sliding_window_view(signal, spec.fft_size)[:: spec.hop][:computed]
        levels[:, :computed] = _log_mel(pieces, spec)
        self._peak = max(self._peak, float(levels.max()))
        features = np.maximum(levels, self._peak - _RANGE) / 4 + 1
        if self._is_long:
            features[:, frames:] = 0
        steps = [*self._recording.steps, f"computed its log-mel spectrogram ({spec.source})"]
        return SpectrogramWindow(Fitted(features[None], steps), frames, levels[:, :frames])

    def advance(self, frames: int) -> None:
        count = frames * self._spec.hop
        self._before = np.concatenate([self._before, self._samples(count)])[-self._margin :]
        self._recording.skip(count)
        self.start += frames

    def _samples(self, count: int) -> Array:
        samples = self._recording.head(count)
        return samples[:, 0] if samples.shape[1] == 1 else np.asarray(samples.mean(axis=1))


def _log_mel(pieces: Array, spec: LogMel) -> Array:
    """Return the levels of [frames, samples], as [bands, frames]."""
    hann = np.hanning(spec.fft_size + 1)[:-1].astype(np.float32)
    spectrum = np.fft.rfft(pieces * hann)
    power = np.square(spectrum.real) + np.square(spectrum.imag)
    # A band has only a few bins. A matmul would also wake BLAS's threads, beside the engine's.
    bands = [np.einsum("fb,b->f", power[:, bins], weights) for bins, weights in _mel_filters(spec)]
    return np.asarray(np.log10(np.maximum(bands, 10.0**_FLOOR)))


@cache
def _mel_filters(spec: LogMel) -> list[tuple[slice, Array]]:
    """Return each band's bins and their weights: triangles of equal area, on Slaney's mel scale.

    That scale is linear up to 15 mels at 1 kHz, and then takes 27 mels for each factor of 6.4.
    """
    mels = np.linspace(0, 15 + 27 * np.log(_HIGHEST_HZ / 1000) / np.log(6.4), spec.bands + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))
    hertz = np.linspace(0, spec.rate // 2, spec.fft_size // 2 + 1)
    filters = []
    for low, middle, high in sliding_window_view(edges, 3):
        bins = slice(*np.searchsorted(hertz, [low, high]))
        weights = np.interp(hertz[bins], [low, middle, high], [0, 2 / (high - low), 0])
        filters.append((bins, weights.astype(np.float32)))
    return filters
