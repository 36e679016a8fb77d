"""Cuts a recording into the windows that a model takes, and finds the state that joins them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..runtime.network import Array, InputError, Model, TensorInfo
from ..runtime.network.shapes import differ
from .arrays import to_type
from .names import RATE_INPUTS, find_input
from .request import Windowing
from .sounds import Layout, Sound

# Voice detectors leave their length free, but are trained on 32 ms after 4 ms of context.
_VOICE_HOP_MS, _VOICE_WINDOW_MS = 32, 36
# What tells a state's output from its input, as in h_out and h_in, or stateN and state.
_AFFIXES = r"^(new|next|prev|past|present|initial|init|in|out)(put)?|(in|out|new|next|n|0)(put)?$"


class Window(NamedTuple):
    # In seconds, without the context before it and the silence that fills the last one.
    start: float
    end: float
    array: Array


@dataclass
class Windows:
    name: str
    sound: Sound
    layout: Layout
    length: int
    hop: int
    # The input that each output goes back to.
    carried: dict[str, str]
    # Those outputs, unless the model has no others.
    hidden: Collection[str]
    # With state, an overlap is context from the window before, and the first gets silence.
    context: int

    def __len__(self) -> int:
        count, reach = len(self.sound.samples), max(self.length - self.context, self.hop)
        return 1 + max(0, -(-(count - reach) // self.hop))

    def __iter__(self) -> Iterator[Window]:
        (path, samples, rate), context = self.sound, self.context
        for start in range(0, len(self) * self.hop, self.hop):
            end = min(start + self.length - context, len(samples))
            piece = samples[max(0, start - context) : end]
            if start < context:
                piece = np.pad(piece, [(context - start, 0), (0, 0)])
            array, _ = to_type(path, self.layout.fit(piece)[0], self.layout.info)
            yield Window(start / rate, end / rate, array)


def cut_into_windows(
    sound: Sound, layout: Layout, model: Model, name: str, asked: Windowing, given: Collection[str]
) -> tuple[Windows, list[str]]:
    """And what was done. `given` are the inputs that the user has a value for."""
    carried = _carried(model, name, asked, given)
    length, hop, steps = layout.length, asked.hop, []
    if length is None:
        length = sound.rate
        if carried and _detects_voice(model, carried):
            length = sound.rate * _VOICE_WINDOW_MS // 1000
            hop = hop or sound.rate * _VOICE_HOP_MS // 1000
        length = max(length, 1)
        steps.append("chose the windows' length, which --shape sets")
    hop = hop or length
    context = max(0, length - hop) if carried else 0
    hidden = carried if len(carried) < len(model.output_names) else ()
    windows = Windows(
        name, sound, layout.with_length(length), length, hop, carried, hidden, context
    )
    steps.append(f"cut it into {len(windows)} of {length} samples, one every {hop}")
    steps += [f"'{output}' goes back to '{state}'" for output, state in carried.items()]
    return windows, steps


def _detects_voice(model: Model, carried: Collection[str]) -> bool:
    """Whether it takes a rate, and gives one score besides its state."""
    ports = zip(model.output_names, model.network.outputs, strict=True)
    shapes = [tensor.info.shape for name, tensor in ports if name not in carried]
    has_rate = not RATE_INPUTS.isdisjoint(model.input_names)
    return has_rate and [shape and shape[1:] for shape in shapes] == [(1,)]


def _carried(model: Model, sound: str, asked: Windowing, given: Collection[str]) -> dict[str, str]:
    """As the user says, then by name, then by type and shape in the order of the ports."""
    outputs = {n: t.info for n, t in zip(model.output_names, model.network.outputs, strict=True)}
    carried = dict(_named_pair(model, text) for text in asked.carried)
    if sound in carried.values():
        raise InputError(f"no output can go back to '{sound}', which takes the sound")
    for by_name in (True, False):
        # From the end, since a model's own result usually comes before its state.
        for name in reversed(model.input_names):
            if name in (sound, *RATE_INPUTS, *carried.values()) or (name in given and not by_name):
                continue
            for output in reversed(outputs):
                is_spare = len(carried) + 1 < len(outputs)
                is_likely = _stem(output) == _stem(name) if by_name else is_spare
                if (
                    is_likely
                    and output not in carried
                    and _fits(outputs[output], model.feedable[name])
                ):
                    carried[output] = name
                    break
    return {output: carried[output] for output in outputs if output in carried}


def _named_pair(model: Model, text: str) -> tuple[str, str]:
    for output in sorted(model.output_names, key=len, reverse=True):
        if text.startswith(f"{output}="):
            return output, find_input(model, text[len(output) + 1 :])
    listed = ", ".join(f"'{name}'" for name in model.output_names)
    raise InputError(f"--carry takes OUTPUT=INPUT, not '{text}'; the outputs are {listed}")


def _stem(name: str) -> str:
    return re.sub(_AFFIXES, "", re.sub("[^a-z0-9]", "", name.lower()))


def _fits(output: TensorInfo, state: TensorInfo) -> bool:
    if output.dtype != state.dtype or output.sequence or state.sequence:
        return False
    if output.shape is None or state.shape is None:
        return True
    return len(output.shape) == len(state.shape) and not any(map(differ, output.shape, state.shape))
