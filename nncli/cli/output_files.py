"""The files that options name for writing. They are checked before a run, which may take long."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from .._writing.files import check_writable, is_stdout, is_stream
from ..runtime.network import InputError

PICTURES = ".png", ".jpg", ".jpeg"


def form_of(path: Path, suffixes: Sequence[str]) -> str:
    """The suffix to write. A pipe or device, such as /dev/stdout, gets the first by default."""
    if path.suffix.lower() in suffixes:
        return path.suffix.lower()
    if is_stream(path):
        return suffixes[0]
    listed = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
    raise InputError(f"'{path}' must end in {listed}")


def check_output(path: Path, suffixes: Sequence[str]) -> Path:
    form_of(path, suffixes)
    check_writable(path)
    return path


class OutputFile(click.Path):
    def __init__(self, *suffixes: str) -> None:
        super().__init__()
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx and ctx.resilient_parsing:  # completion must not touch the disk
            return Path(value)
        return check_output(Path(value), self._suffixes)


def takes_stdout(paths: Iterable[Path | None]) -> bool:
    """If a file goes there, a report must not be mixed into it."""
    return any(path and is_stdout(path) for path in paths)
