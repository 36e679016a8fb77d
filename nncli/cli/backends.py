"""Define `nncli backends`, which lists the backends and their devices."""

import click

from .._writing.text import Document, print_json
from ..runtime.backends import create, installed
from ..runtime.network import Error
from ..runtime.options import Options
from .options import format_option


@click.command()
@format_option
def backends(form: str) -> None:
    """List the backends, and what each can run on here.

    That is the instruction set for cpu, and the devices for opencl. --device takes a device's
    index, or part of its name.
    """
    entries = list(map(_describe, installed()))
    if form == "json":
        print_json({"backends": entries})
        return
    from .._writing.tables import ColumnKind, Page

    rows: list[tuple[object, ...]] = []
    for entry in entries:
        if entry["error"]:
            rows.append((entry["name"], "-", f"Unavailable: {entry['error']}"))
        rows += [(entry["name"], *device) for device in enumerate(entry["devices"])]
    Page().table(
        {"Backend": ColumnKind.WORD, "Device": ColumnKind.NUMBER, "Runs on": ColumnKind.PROSE}, rows
    )


def _describe(name: str) -> Document:
    try:
        return {"name": name, "devices": create(name, Options()).devices(), "error": None}
    except Error as error:
        return {"name": name, "devices": [], "error": str(error)}
