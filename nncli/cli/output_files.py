"""Define the type of an option that names a file to write.

The file is checked before the run, which may take long.
"""

from pathlib import Path
from typing import Any

import click

from .._writing.files import check_output


class OutputFile(click.Path):
    def __init__(self, *suffixes: str) -> None:
        super().__init__()
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx and ctx.resilient_parsing:  # Completion must not touch the disk.
            return Path(value)
        return check_output(Path(value), self._suffixes)
