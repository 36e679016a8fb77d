"""Transcribe speech with a CTC model, such as wav2vec 2.0, by greedy decoding.

A long recording runs in overlapping chunks. Their logits are joined before decoding, so that no
word is split at a chunk's edge.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Self

import numpy as np

from .._card import Fact, ModelCard, Output
from .._inputs import Sample, Say
from .._inputs.recordings import Recording
from .._inputs.sounds import Sound, fixed_length
from ..runtime.network import Array, check_limit
from .task import Run, Task
from .transcript import Transcript

# A recording up to the first of these lengths is heard at once, as transformers does it. Memory and
# attention's cost grow with the length, so a longer one is heard in chunks.
_WHOLE_SECONDS, _CHUNK_SECONDS = 60, 30


class SpeechRecognition(Task):
    name = "speech"
    order = 30
    takes = "sound", "array"
    needs = "an output with scores of characters for each frame (Whisper's task is 'transcribe')"
    hears_whole = True

    def __init__(self, card: ModelCard, output: Output) -> None:
        self._output, (self._characters, source) = output.name, card.alphabet
        letters = Fact(output.name, "alphabet", f"{len(self._characters)} characters", source)
        super().__init__(card, letters)

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        outputs = (one for one in card.outputs.values() if one.is_real and len(one.shape) == 3)
        # Arrays may be a batch, so they are transcribed only on request.
        is_speech = (is_asked and not card.log_mel) or (card.head == "CTC" and kind == "sound")
        return next((cls(card, output) for output in outputs), None) if is_speech else None

    def prepare(self, sample: Sample, say: Say) -> Iterator[Sample]:
        """Cut a recording into chunks that overlap by a third, so that words have context."""
        recording = sample.content
        if not isinstance(recording, Recording):
            yield sample
            return
        length = fixed_length(recording.path, self.card, str(sample.port))
        if length is None:
            most = _WHOLE_SECONDS * recording.rate
            length = (
                most if len(recording.head(most + 1)) <= most else _CHUNK_SECONDS * recording.rate
            )
        for window in recording.windows(length, length - length // 6 * 2):
            yield sample.holding(Sound(window, recording.rate, recording.steps, {}))

    def join(self, runs: Iterable[Run]) -> list[Run]:
        """Keep each frame from the chunk in whose middle it lies."""
        first, step, size = None, 1, 0
        parts: list[Array] = []
        for run in runs:
            logits, sound = run.outputs[self._output].stored, run.piece.content
            if not isinstance(sound, Sound) or sound.windowing:
                return [run]
            fed = run.inputs.feeds[str(run.piece.port)].size // len(logits)
            if first is None:
                first, step, margin = run, max(1, round(fed / max(logits.shape[1], 1))), fed // 6
            heard = len(sound.window.samples)
            start = margin if parts else 0
            end = heard if sound.window.is_last else heard - margin
            is_whole = sound.window.is_last and heard == fed
            parts.append(logits[:1, start // step : None if is_whole else -(-end // step)].copy())
            size += parts[-1].nbytes
            check_limit("tensor_bytes", size, f"the output '{self._output}'")
        assert first
        joined = first.outputs[self._output]._replace(stored=np.concatenate(parts, axis=1))
        others = first.outputs if len(parts) == 1 else {}
        return [first._replace(outputs={**others, self._output: joined})]

    def interpret(self, runs: Sequence[Run]) -> Transcript:
        best = runs[0].outputs[self._output].real[0].argmax(-1).tolist()
        known = self._characters
        text = "".join(known[index] for index, _ in groupby(best) if index < len(known))
        return Transcript(" ".join(text.split()))
