"""Write to stdout and stderr, and keep a name from steering the terminal.

Names and labels come from untrusted files, so their control characters are spelled out.
"""

import errno
import os
import re
import sys
from contextlib import suppress
from typing import TextIO

_ELLIPSIS = "..."
_LONGEST_LINE = 2000
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class StdoutError(Exception):
    """The results cannot be delivered."""


def plain(text: str) -> str:
    """Spell out what does not print: escape codes, line breaks, bidi marks, lone surrogates."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def without_controls(text: str) -> str:
    """Spell out the control characters in prose, but keep line breaks, tabs, spaces and joiners."""
    return re.sub(_CONTROLS, lambda found: plain(found[0]), text)


def shortened(text: str, length: int = _LONGEST_LINE) -> str:
    """Shorten a text by its middle, since layers' names tend to differ at their ends."""
    room = length - len(_ELLIPSIS)
    if len(text) <= length or room <= 0:
        return text
    return text[: room // 4] + _ELLIPSIS + text[room // 4 - room :]


def emit(text: str) -> None:
    """Print results, which must be safe already."""
    try:
        _write(sys.stdout, text)
    except OSError as error:
        raise StdoutError(f"cannot write to stdout: {error.strerror}") from None


def note(message: str) -> None:
    """Print a message on stderr.

    Later lines are indented, so that a name with a line break cannot pass for a message.
    """
    first, *rest = (plain(shortened(line)) for line in message.split("\n"))
    lines = [first, *(line if line.startswith("  ") else f"  {line}" for line in rest)]
    with suppress(OSError):  # The results may still get through.
        _write(sys.stderr, "\n".join(lines) + "\n")


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        raise OSError(errno.EBADF, "it is closed")
    try:
        # With PYTHONUNBUFFERED a write that is cut short goes unseen, but the next one fails.
        stream.writelines(filter(None, [text[:-1], text[-1:]]))
        stream.flush()
    except OSError:
        # Python flushes once more as it exits, and would report the failure again.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise
