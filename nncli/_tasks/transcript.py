"""Define the transcript, which is the answer of any model of speech, and its subtitle formats."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from .._writing.text import Document
from .task import Answer

_LEAST_SHARED_WORDS = 0.9


class TranscriptSegment(NamedTuple):
    """A segment is what is said from `start` to `end`, which are in seconds."""

    start: float
    end: float
    text: str


@dataclass(eq=False)
class Transcript(Answer):
    """This answer is the `text` of a recording.

    Whisper's also has timed `segments`, and the code of the `language` that is spoken, which is
    None if nothing is.
    """

    text: str
    language: str | None = None
    segments: list[TranscriptSegment] | None = None

    def to_json(self) -> Document:
        if self.segments is None:
            return {"text": self.text}
        segments = [segment._asdict() for segment in self.segments]
        return {"text": self.text, "language": self.language, "segments": segments}

    def to_srt(self) -> str:
        """Return SubRip subtitles. That format has no escapes, so only its arrow is changed."""
        return "".join(
            f"{number}\n{time_span(one, ',')}\n{_line(one).replace('-->', '→')}\n\n"
            for number, one in enumerate(self.segments or (), 1)
        )

    def to_vtt(self) -> str:
        """Return WebVTT subtitles."""
        from html import escape

        cues = (f"{time_span(one)}\n{escape(_line(one), False)}\n\n" for one in self.segments or ())
        return f"WEBVTT\n\n{''.join(cues)}"

    def to_text(self) -> str:
        """Return a line for each segment."""
        lines = [self.text] if self.segments is None else map(_line, self.segments)
        return "".join(f"{line}\n" for line in lines)

    def __str__(self) -> str:
        return self.text

    def csv_cells(self) -> Document:
        language = {} if self.segments is None else {"answer.language": self.language}
        return {"answer": self.text, **language}

    def change_in(self, tested: Self) -> str | None:
        from difflib import SequenceMatcher

        share = SequenceMatcher(None, self.text.split(), tested.text.split(), False).ratio()
        is_changed = share < _LEAST_SHARED_WORDS
        return f"the transcripts share {share:.0%} of their words" if is_changed else None


def time_span(segment: TranscriptSegment, point: str = ".") -> str:
    """Return a segment's times as subtitles have them: 00:01:02.500 --> 00:01:04.000."""

    def clock(time: float) -> str:
        seconds, milliseconds = divmod(round(time * 1000), 1000)
        minutes, seconds = divmod(seconds, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{point}{milliseconds:03}"

    return f"{clock(segment.start)} --> {clock(segment.end)}"


def _line(segment: TranscriptSegment) -> str:
    """Put a segment's text on one line, since a blank line would end its cue."""
    return " ".join(filter(None, segment.text.splitlines()))
