"""Save an output as a WAV file."""

import io
from pathlib import Path

import numpy as np

from .._writing.files import writing
from ..runtime.network import Array, InputError


def as_waveform(name: str, real: Array) -> Array:
    """Return an output as [samples, channels], in float32 or int16."""
    samples = np.atleast_1d(real.squeeze())
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.ndim == 2 and len(samples) == 2:
        samples = samples.T
    is_sound = real.dtype.kind == "f" or real.dtype == np.int16
    if not is_sound or samples.ndim > 2 or samples.shape[1] not in (1, 2):
        raise InputError(
            f"'{name}' is {real.dtype}{list(real.shape)}, which is not a mono or stereo waveform"
        )
    return samples.astype(np.float32) if real.dtype.kind == "f" else samples


def save_waveform(path: Path, waveform: Array, rate: int) -> str:
    """Save a sound in int16, unless that would clip it, and return in words what was saved."""
    import soundfile

    from .._inputs.sounds import in_16_bits

    fits = waveform.dtype == np.int16 or bool((np.abs(waveform) <= 1).all())
    samples = in_16_bits(waveform) if fits and waveform.dtype.kind == "f" else waveform
    data = io.BytesIO()
    soundfile.write(data, samples, rate, "PCM_16" if fits else "FLOAT", format="WAV")
    with writing(path) as file:
        file.write(data.getbuffer())
    form = "" if fits else ", as floats since it goes beyond -1 to 1,"
    return f"{len(samples) / rate:.3g} s of sound at {rate} Hz{form}"
