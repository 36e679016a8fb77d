"""Work out how an input holds a sound: its axes, its rate, and the state between its windows.

A sound is fed as its waveform, or as Whisper's log-mel spectrogram. An input that takes any other
spectrogram is recognized, so that a sound for it is refused and not reshaped into nonsense.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..runtime.network import InputError, Model, TensorInfo
from ..runtime.network.shapes import differ
from .facts import ASSUMED, Fact, Settings
from .ports import Role, are_one_state, find_input, holds_reals
from .sizes import Known

HIGHEST_RATE = 10**6
USUAL_RATE = 16000
# Beside a free axis, a fixed one that is this short holds features and not samples.
_MOST_FEATURES = 512
_WHISPER_EXTRACTOR = "WhisperFeatureExtractor"
# These have each setting's default, and the most that it may be.
_WHISPER_SETTINGS = {
    "sampling_rate": (USUAL_RATE, HIGHEST_RATE),
    "feature_size": (80, 1024),
    "n_fft": (400, 4096),
    "hop_length": (160, 4096),
    "chunk_length": (30, 600),
}


class LogMel(NamedTuple):
    """This describes Whisper's spectrogram: a window of `frames`, one every `hop` samples."""

    rate: int
    bands: int
    fft_size: int
    hop: int
    frames: int
    source: str

    @property
    def samples(self) -> int:
        return self.frames * self.hop

    def seconds(self, frames: int) -> float:
        return frames * self.hop / self.rate


@dataclass(frozen=True)
class SoundInput:
    port: str
    info: TensorInfo
    # These are None if nothing states a rate.
    rate: int | None
    rate_source: str | None
    # This is the file that asks for a mean of 0 and a variance of 1, if one does.
    normalized_by: str | None
    takes_spectrogram: bool
    log_mel: LogMel | None

    def time_axis(self, shape: Known) -> int | None:
        """Return None if this shape holds no waveform."""
        shape = (1, None) if shape is None else shape
        long = [axis for axis, size in enumerate(shape) if size is not None and size > 2]
        free = [axis for axis, size in enumerate(shape) if size is None]
        has_frames = any(free[-1:]) and any((shape[at] or 0) <= _MOST_FEATURES for at in long)
        if self.takes_spectrogram or has_frames or len(long) > 1 or not (long or free):
            return None
        return (long or free)[-1] if holds_reals(self.info) or self.info.dtype == "int16" else None

    def facts(self) -> Iterator[Fact]:
        rate = f"{self.rate or USUAL_RATE} Hz"
        yield Fact(self.port, "sample rate", rate, self.rate_source or ASSUMED)
        if spec := self.log_mel:
            shape = f"{spec.bands} bands over {spec.seconds(spec.frames):g} seconds"
            yield Fact(self.port, "values", f"a log-mel spectrogram of {shape}", spec.source)
        if self.normalized_by:
            yield Fact(self.port, "values", "a mean of 0 and a variance of 1", self.normalized_by)


def takes_spectrogram(preprocessor: Settings) -> bool:
    """Return whether a feature extractor makes spectrograms. A waveform has one feature."""
    keys = "n_fft", "num_mel_bins", "hop_length", "fft_window_size"
    has_bands = preprocessor.get("feature_size", 1) > 1 or any(map(preprocessor.values.get, keys))
    return "sampling_rate" in preprocessor.values and has_bands


def with_whisper_defaults(preprocessor: Settings, config: Settings) -> Settings:
    """Complete the settings of Whisper's feature extractor. Without any, config.json stands in."""
    if not preprocessor and config.get("model_type", "") == "whisper":
        stated = {"feature_extractor_type": _WHISPER_EXTRACTOR}
        bands = {"feature_size": config.values.get("num_mel_bins")}
        preprocessor = Settings(config.source, stated | bands)
    if preprocessor.values.get("feature_extractor_type") != _WHISPER_EXTRACTOR:
        return preprocessor
    defaults = {key: default for key, (default, _) in _WHISPER_SETTINGS.items()}
    return Settings(preprocessor.source, defaults | preprocessor.values)


def read_log_mel(preprocessor: Settings) -> LogMel | None:
    if preprocessor.values.get("feature_extractor_type") != _WHISPER_EXTRACTOR:
        return None
    for key, (_, most) in _WHISPER_SETTINGS.items():
        if not 0 < preprocessor.get(key, 0.0) <= most:
            raise preprocessor.refusal(key)
    rate, bands, fft_size, hop = (preprocessor.get(key, 0) for key in list(_WHISPER_SETTINGS)[:4])
    frames = round(preprocessor.get("chunk_length", 0.0) * rate) // hop
    if not frames or 2 * hop > fft_size:
        raise preprocessor.refusal("hop_length")
    return LogMel(rate, bands, fft_size, hop, frames, preprocessor.source)


def as_rate(value: Any, what: str) -> int:
    try:
        rate = float(value)
    except (TypeError, ValueError):
        rate = 0
    if not 1 <= rate <= HIGHEST_RATE:
        raise InputError(f"{what}, '{value}', is not a rate in Hz; set one with --rate")
    return round(rate)


def carried_states(
    model: Model,
    roles: Mapping[str, Role],
    sound: str,
    asked: Sequence[str],
    given: Collection[str],
) -> dict[str, str]:
    """Return the input that each output goes back to, from one window to the next.

    The user's pairs come first, then those of like names, then those of one dtype and shape.
    """
    outputs = {n: t.info for n, t in zip(model.output_names, model.graph.outputs, strict=True)}
    carried = dict(_named_pair(model, text) for text in asked)
    if sound in carried.values():
        raise InputError(f"no output can go back to '{sound}', which takes the sound")
    others = Role.RATE, Role.ATTENTION_MASK
    states = [name for name in model.input_names if roles.get(name) not in others]
    for by_name in (True, False):
        # The search starts from the end, since a model's own result usually comes before its state.
        for name in reversed(states):
            if name in (sound, *carried.values()) or (name in given and not by_name):
                continue
            for output in reversed(outputs):
                is_spare = len(carried) + 1 < len(outputs)
                is_likely = are_one_state(output, name) if by_name else is_spare
                fits = _fits(outputs[output], model.feedable[name])
                if is_likely and fits and output not in carried:
                    carried[output] = name
                    break
    return {output: carried[output] for output in outputs if output in carried}


def _named_pair(model: Model, text: str) -> tuple[str, str]:
    for output in sorted(model.output_names, key=len, reverse=True):
        if text.startswith(f"{output}="):
            return output, find_input(model, text[len(output) + 1 :])
    known = ", ".join(f"'{name}'" for name in model.output_names)
    raise InputError(f"--carry takes OUTPUT=INPUT, not '{text}'; the outputs are {known}")


def _fits(output: TensorInfo, state: TensorInfo) -> bool:
    if output.dtype != state.dtype or output.sequence or state.sequence:
        return False
    if output.shape is None or state.shape is None:
        return True
    return len(output.shape) == len(state.shape) and not any(map(differ, output.shape, state.shape))
