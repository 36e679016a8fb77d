"""Print a transcript's segments as they come, and save a decoder's text or subtitles.

A long recording takes a long time. So if its run ends early, what is done is saved beside the file
that was asked for.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import methodcaller
from pathlib import Path

from .._pipeline import Outcome
from .._tasks import Answer, Task
from .._tasks.transcript import Transcript, time_span
from .._writing.files import check_output, form_of, is_stream, write_text
from .._writing.terminal import emit, note, without_controls
from .._writing.text import json_text

_WRITERS: dict[str, Callable[[Answer], str]] = {
    ".txt": methodcaller("to_text"),
    ".json": lambda answer: json_text(answer.to_json()) + "\n",
    ".srt": methodcaller("to_srt"),
    ".vtt": methodcaller("to_vtt"),
}


class TextOutput:
    """This takes the answer to one sample, part by part, from a task that generates it."""

    def __init__(self, task: Task, paths: Sequence[Path], is_shown: bool) -> None:
        self._task, self._is_shown = task, is_shown
        # Only speech has times.
        self._suffixes = list(_WRITERS)[: None if task.hears_whole else 2]
        self._paths = [check_output(path, self._suffixes) for path in paths]

    def follow(self, outcomes: Iterable[Outcome]) -> Outcome:
        """Take the sample's partial outcomes as they come, and return its whole one."""
        parts: list[Answer] = []
        answer = None
        try:
            for outcome in outcomes:
                if not outcome.is_partial:
                    answer = outcome.answer
                elif outcome.answer is not None:
                    self._show(outcome.answer, is_first=not parts)
                    parts.append(outcome.answer)
        finally:
            if answer is not None:
                self._save(answer, self._paths)
            elif parts:
                files = (path for path in self._paths if not is_stream(path))
                beside = [path.with_stem(f"{path.stem}.partial") for path in files]
                self._save(self._task.whole(parts), beside)
        if answer is not None and not parts:
            note("No speech was found.")
        return outcome

    def _show(self, part: Answer, is_first: bool) -> None:
        if not self._is_shown:
            return
        if not isinstance(part, Transcript):
            emit(f"{without_controls(str(part))}\n")
            return
        if is_first:
            note(f"Language: {part.language}.")
        for segment in part.segments or ():
            emit(f"[{time_span(segment)}] {without_controls(segment.text)}\n")

    def _save(self, answer: Answer, paths: Sequence[Path]) -> None:
        for path in paths:
            write_text(path, _WRITERS[form_of(path, self._suffixes)](answer))
            note(f"Saved the text in '{path}'.")
