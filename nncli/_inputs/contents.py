"""Define the forms in which a file or a caller gives an input's data.

The same bytes can mean different things to different inputs, as a text file holds numbers or
sentences. So a file stays in one of these forms until its input is known.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, TypeAlias

from .._reading import decode, decode_lines, opened, read_bytes
from ..runtime.network import Array
from ..runtime.network.limits import check_limit

if TYPE_CHECKING:
    from PIL import Image

Say: TypeAlias = Callable[[str], None]

HEAD_BYTES = 2**16
_SAMPLED_CHARACTERS = 2**14


class Encoded(NamedTuple):
    """An encoded file's values depend on the input that it is for. It is read as it is needed."""

    # "media" is a video or a compressed sound.
    kind: Literal["image", "sound", "media", "text", "raw"]
    path: Path
    head: bytes
    is_whole: bool

    def open(self) -> AbstractContextManager[BinaryIO]:
        return nullcontext(io.BytesIO(self.head)) if self.is_whole else opened(self.path)

    def read(self) -> bytes:
        if not self.is_whole:
            return read_bytes(self.path)
        check_limit("tensor_bytes", len(self.head), f"the file '{self.path}'")
        return self.head

    def text(self) -> str:
        return decode(self.path, self.read())

    def start(self) -> str:
        """Return the start of the text, which is enough to tell what it holds."""
        return decode(self.path, self.head[:HEAD_BYTES], is_whole=len(self.head) < HEAD_BYTES)

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            yield from decode_lines(self.path, file, self.head)


class Listed(NamedTuple):
    """Listed values were typed, or read from JSON. Flat ones have no shape."""

    values: Array
    is_flat: bool = True


class TableColumn(NamedTuple):
    """A column is a table's cells under one heading, with the line number of each."""

    heading: str
    cells: list[str]
    lines: list[int]


class Drawn:
    """This stands for random data that the user has asked for."""


Content: TypeAlias = Array | Listed | Encoded | TableColumn | Drawn


class Picture(NamedTuple):
    """A picture is an upright image. `image` has 8 bits a channel, and `deep` any finer values."""

    image: Image.Image
    steps: list[str]
    deep: Array | None = None
    # This is the value of white in `deep`. An image of floats does not say what that is.
    white: float | None = 255


class Text(NamedTuple):
    text: str
    pair: str | None = None


class InputData(NamedTuple):
    """This is an input's file with its `Content`, or with what has been decoded from that."""

    path: Path
    content: Any

    @property
    def is_media(self) -> bool:
        return isinstance(self.content, Encoded) and self.content.kind not in ("text", "raw")


def is_prose(text: str) -> bool:
    """Return whether a text is mostly words, and not numbers with a few headings."""
    cells = re.findall(r"[^\s,;|]*\w[^\s,;|]*", text[:_SAMPLED_CHARACTERS])
    words = [cell for cell in cells if re.search(r"[^\W\d_eE]", cell)]
    return len(words) > len(cells) / 2
