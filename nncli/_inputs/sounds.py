"""Fits a WAV file to an input: its channels, length and range of values."""

import io
from pathlib import Path

import numpy as np
import soundfile

from ..runtime.network import FLOAT32, Array, InputError, TensorInfo
from .arrays import check_size
from .names import holds_reals


def read_sound(
    path: Path,
    contents: bytes,
    info: TensorInfo,
    shape: tuple[int | None, ...] | None,
    model_rate: str | None,
) -> tuple[Array, int, list[str]]:
    """The input's array, the sample rate, and what was done."""
    samples, rate = _decode(path, contents)
    steps = [f"read {len(samples)} samples at {rate} Hz"]
    if model_rate is None:
        steps.append("the model does not say what rate it needs")
    elif model_rate != str(rate):
        raise InputError(
            f"'{path}' is sampled at {rate} Hz, but the model needs {model_rate} Hz; "
            f"convert it, for example with: ffmpeg -i IN.wav -ar {model_rate} OUT.wav"
        )
    shape = (1, None) if shape is None else shape
    long_axes = [axis for axis, size in enumerate(shape) if size is not None and size > 2]
    free_axes = [axis for axis, size in enumerate(shape) if size is None]
    is_decodable = holds_reals(info)
    if (
        len(long_axes) > 1
        or not (long_axes or free_axes)
        or not (is_decodable or info.dtype == "int16")
    ):
        raise InputError(
            f"'{path}' is a sound, but the input is {info}, which is not a waveform; "
            "if it takes features such as a spectrogram, give those as an array"
        )
    time_axis = (long_axes or free_axes)[-1]
    length = shape[time_axis] or len(samples)
    sizes = [length if axis == time_axis else size or 1 for axis, size in enumerate(shape)]
    check_size(f"the sound '{path}'", sizes, FLOAT32)
    check_size(f"the sound '{path}'", (length, samples.shape[1]), FLOAT32)
    if length != len(samples):
        steps.append(f"{'cut' if length < len(samples) else 'padded'} it to {length}")
        samples = np.pad(samples[:length], [(0, max(0, length - len(samples))), (0, 0)])
    if samples.shape[1] == shape.count(2) + 1 == 2:
        samples = samples.T if shape.index(2) < time_axis else samples
        samples = samples.reshape(sizes)
    else:
        if samples.shape[1] > 1:
            steps.append(f"mixed its {samples.shape[1]} channels")
        along = [length if axis == time_axis else 1 for axis in range(len(sizes))]
        samples = np.broadcast_to(samples.mean(axis=1).reshape(along), sizes)
    steps.append("values from -1 to 1" if is_decodable else "16-bit values")
    if not is_decodable:
        samples = np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16)
    return np.ascontiguousarray(samples), rate, steps


def _decode(path: Path, contents: bytes) -> tuple[Array, int]:
    """[samples, channels] from -1 to 1."""
    try:
        with soundfile.SoundFile(io.BytesIO(contents)) as file:
            check_size(f"the sound '{path}'", (file.frames, file.channels), FLOAT32)
            samples, rate = file.read(file.frames, "float32", always_2d=True), file.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"'{path}' is a damaged WAV file, or has a rare coding: {error.error_string}"
        ) from None
    if not samples.size:
        raise InputError(f"'{path}' is a WAV file without samples")
    return samples, rate
