"""Define `nncli cache`, which lists or clears the cache of loaded networks."""

from datetime import datetime
from pathlib import Path

import click

from .._cache import VARIABLE, cache_folder
from .._cache.entry_file import model_of
from .._cache.folder import CachedFile, files_in
from .._writing.terminal import note
from .._writing.text import Document, byte_size, counted, print_json
from ..runtime.host.system import remove_unless_open
from .options import cache_option, format_option


@click.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
@cache_option
@format_option
def cache(action: str, cache: str | None, form: str) -> None:
    """List or clear the cache of loaded networks.

    Clearing removes nncli's own files from the folder, and no others. Processes that are using
    them go on working.
    """
    folder = cache_folder(cache)
    if folder is None:
        raise click.UsageError(f"name the folder with --cache DIR, or set {VARIABLE}")
    files = files_in(folder)
    entries, size = list(map(_describe, files)), sum(file.size for file in files)
    for file in files if action == "clear" else ():
        remove_unless_open(file.path)
    if form == "json":
        print_json({"folder": str(folder), "bytes": size, "entries": entries})
    elif action == "clear":
        note(f"Removed {counted(len(files), 'file')} of {byte_size(size)} from '{folder}'.")
    else:
        _show(folder, entries, size)


def _describe(file: CachedFile) -> Document:
    return {
        "file": file.path.name,
        "model": None if file.is_partial else model_of(file.path),
        "bytes": file.size,
        "used": datetime.fromtimestamp(file.used).astimezone().isoformat(timespec="seconds"),
    }


def _show(folder: Path, entries: list[Document], size: int) -> None:
    from .._writing.tables import ColumnKind, Page

    page = Page()
    if entries:
        rows = [
            (one["model"] or "(unfinished or damaged)", byte_size(one["bytes"]), one["used"])
            for one in entries
        ]
        page.table(
            {"Model": ColumnKind.NAME, "Size": ColumnKind.NUMBER, "Last used": ColumnKind.WORD},
            rows,
        )
    page.lines(f"'{folder}' has {counted(len(entries), 'file')} of {byte_size(size)}.")
