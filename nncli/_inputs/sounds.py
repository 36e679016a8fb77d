"""Fits a WAV file to an input: its channels, length and range of values."""

import struct
from pathlib import Path

import numpy as np

from ..runtime.network import FLOAT32, Array, InputError, TensorInfo
from .arrays import check_size
from .names import holds_reals

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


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
    """[samples, channels] from -1 to 1. The wave module reads no float or 3.11 extensible files."""
    chunks: dict[bytes, bytes] = {}
    start = 12
    while start + 8 <= len(contents):
        name, size = struct.unpack_from("<4sI", contents, start)
        chunks.setdefault(name, contents[start + 8 : start + 8 + size])
        start += 8 + size + size % 2
    header, data = chunks.get(b"fmt ", b""), chunks.get(b"data", b"")
    if len(header) < 16:
        raise InputError(f"'{path}' is a damaged WAV file")
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", header)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(header[24:26], "little")
    if not channels or bits not in {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}.get(coding, ()):
        raise InputError(f"'{path}' is a compressed or damaged WAV file; save it as PCM or float")
    width = bits // 8
    data = data[: len(data) - len(data) % (width * channels)]
    if not data:
        raise InputError(f"'{path}' is a WAV file without samples")
    samples: Array
    if coding == _FLOAT:
        samples = np.frombuffer(data, f"<f{width}")
    elif bits == 8:
        samples = np.frombuffer(data, np.uint8) / 128 - 1
    else:
        widened = np.pad(np.frombuffer(data, np.uint8).reshape(-1, width), [(0, 0), (4 - width, 0)])
        samples = widened.view("<i4") / 2**31
    return samples.astype(np.float32).reshape(-1, channels), rate
