"""Apply Whisper's timestamp rules, which shape a window's tokens and tell where the next begins.

The tokens are segments, each a text between two timestamps. A window usually ends within a
segment. The model then writes only that one's start, and the next window begins where the last
whole segment ended.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._card.whisper import WhisperSettings
from ..runtime.network import Array

# The encoder halves the spectrogram's frames, and a timestamp counts its positions.
_FRAMES_A_STEP = 2


@dataclass(frozen=True)
class TimestampRules:
    """These rules edit the logits so that timestamps come in pairs, and never go back."""

    settings: WhisperSettings
    prompt_length: int
    # The tokens below this one are text.
    end_token: int

    def __call__(self, tokens: list[int], logits: Array) -> None:
        settings, answer = self.settings, tokens[self.prompt_length :]
        first = settings.first_timestamp
        others, times = logits[:first], logits[first:]
        others[settings.no_timestamps] = -np.inf
        if not answer:
            others[:] = -np.inf
            if settings.latest_start is not None:
                times[settings.latest_start + 1 :] = -np.inf
            return
        ends_segment = len(answer) > 1 and answer[-2] < first <= answer[-1]
        if ends_segment:
            others[: self.end_token] = -np.inf
        elif answer[-1] >= first:
            times[:] = -np.inf
        # A segment may start where the last one ended, but it cannot be empty.
        latest = next((token - first for token in reversed(answer) if token >= first), -1)
        times[: latest + (not ends_segment)] = -np.inf
        # The odds of a timestamp are spread over many tokens, so they count together.
        top = times.max(initial=-np.inf)
        if top > -np.inf and top + np.log(np.exp(times - top).sum()) > others.max():
            others[:] = -np.inf


class TimedTokens(NamedTuple):
    """These are a segment's tokens of text, with its times in frames from the window's start."""

    start: int
    end: int
    tokens: list[int]


def split_window(tokens: Sequence[int], first: int, frames: int) -> tuple[list[TimedTokens], int]:
    """Return a window's whole segments, and how many of its `frames` they have dealt with.

    `first` is the token of the first timestamp.
    """

    def frame_of(token: int) -> int:
        return (token - first) * _FRAMES_A_STEP

    def text_in(part: Sequence[int]) -> list[int]:
        return [token for token in part if token < first]

    cuts = [at for at in range(1, len(tokens)) if min(tokens[at - 1 : at + 1]) >= first]
    if not cuts:
        end = frame_of(max(tokens, default=first))
        return [TimedTokens(0, end if end > 0 else frames, text_in(tokens))], frames
    is_finished = tokens[-2] < first <= tokens[-1]
    parts = (tokens[a:b] for a, b in pairwise([0, *cuts, *[len(tokens)] * is_finished]))
    segments = [TimedTokens(frame_of(x[0]), frame_of(x[-1]), text_in(x)) for x in parts]
    return segments, frames if is_finished or segments[-1].end <= 0 else segments[-1].end
