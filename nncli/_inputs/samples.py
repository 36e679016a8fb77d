"""Define the sample, which is what one answer is about: a file, a text, a frame or a window.

A failure travels in the stream as a sample too, so that one bad file does not end a folder's run.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..runtime.network import Error
from .contents import InputData


class SampleOrigin(NamedTuple):
    """This says where a sample comes from.

    Lines count from 1, frames from 0, and times are in seconds.
    """

    file: str | None = None
    line: int | None = None
    frame: int | None = None
    start: float | None = None
    end: float | None = None


@dataclass(slots=True)
class Sample:
    # It is "image", "sound", "text", "array", or "random" if the user gave no data.
    kind: str
    sources: Mapping[str, InputData] = field(default_factory=dict)
    # This is the input that takes the image, the sound or the text.
    port: str | None = None
    place: SampleOrigin = SampleOrigin()  # noqa: RUF009
    # These give its position among the samples of one file.
    index: int = 0
    is_last: bool = True
    # A sample that cannot be read or run stays in the stream, so that the others can go on.
    error: Error | MemoryError | None = None

    @property
    def content(self) -> Any:
        return self.sources[self.port].content if self.port else None

    @property
    def is_part(self) -> bool:
        """Return whether the sample's file gives a series of samples."""
        return bool(self.index) or not self.is_last or self.place.end is not None

    def holding(self, content: Any) -> "Sample":
        assert self.port
        sources = {**self.sources, self.port: InputData(self.sources[self.port].path, content)}
        return Sample(self.kind, sources, self.port, self.place, self.index, self.is_last)


def cause_of(error: Error | MemoryError) -> str:
    """Put an error on one line, for the row of a sample that failed."""
    return " ".join(str(error).split()) or "there is not enough memory"


def numbered(samples: Iterable[Sample], file: str | None) -> Iterator[Sample]:
    """Number the samples of one file. A failure to read on becomes the last of them."""
    previous = None
    try:
        for sample in samples:
            if previous:
                previous.is_last, sample.index = False, previous.index + 1
                yield previous
            previous = sample
    except (Error, MemoryError) as error:
        failure = Sample("array", place=SampleOrigin(file), error=error)
        if previous:
            previous.is_last, failure.kind, failure.index = False, previous.kind, previous.index + 1
            yield previous
        previous = failure
    if previous:
        yield previous
