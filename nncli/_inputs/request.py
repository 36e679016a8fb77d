"""Describe what a command's user gives a model, and list the files that this stands for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .._card import ModelCard
from .._reading import protect
from ..runtime.network import InputError
from .assignment import NamedPorts
from .contents import Say
from .folders import folder_items, is_folder_of_inputs

Named: TypeAlias = tuple[str | None, Path]

_MOST_WARNINGS = 5


@dataclass(frozen=True)
class InputRequest:
    # Each of these is [NAME=]FILE.
    files: Sequence[str] = ()
    # A path among these stands for the texts in that file.
    texts: Sequence[str | Path] = ()
    pairs: Sequence[str | Path] = ()
    # This is the index of one of `files`, and further files that each get a run in its stead.
    more: tuple[int, Sequence[str]] | None = None


def input_ports(card: ModelCard) -> NamedPorts:
    model = card.model
    by_name_only = {name: name for name in model.overridable}
    shapes = [tensor.info.shape for tensor in model.graph.inputs]
    columns = [
        name
        for name, shape in zip(model.input_names, shapes, strict=True)
        if len(shapes) > 1 and shape and shape[1:] in ((1,), ())
    ]
    aliases = model.input_aliases | by_name_only
    return NamedPorts("input", model.input_names, aliases, columns, card.main_input)


class FileSet(NamedTuple):
    """A file set is a folder's files, or several named ones, that each get a run at one --input."""

    root: Path
    items: list[Path]
    # These are all the --input files, and the index of that one.
    inputs: Sequence[Named]
    position: int
    is_folder: bool

    def inputs_with(self, item: Path) -> list[Named]:
        """Return the files of one item's run."""
        inputs = enumerate(self.inputs)
        return [(port, item if at == self.position else path) for at, (port, path) in inputs]

    def relative(self, item: Path) -> Path:
        return Path(os.path.relpath(item, self.root))


def file_set(files: Sequence[Named], request: InputRequest, say: Say) -> FileSet | None:
    more = dict([request.more]) if request.more else {}
    positions = [
        at for at, (_, path) in enumerate(files) if at in more or is_folder_of_inputs(path)
    ]
    if len(positions) > 1:
        raise InputError("only one --input may be a folder; put each run's inputs in one .npz")
    if not positions:
        return None
    paths = [files[positions[0]][1], *map(Path, more.get(positions[0], ()))]
    items = [
        x for one in paths for x in (folder_items(one, say) if is_folder_of_inputs(one) else [one])
    ]
    protect(items)
    root = Path(os.path.commonpath([x.absolute().parent for x in paths])) if more else paths[0]
    return FileSet(root, items, files, positions[0], not more)


class Notes:
    """Notes pass on the first sample's steps, which stand for all, and a few later warnings."""

    def __init__(self, say: Say) -> None:
        self._say, self._warnings = say, 0
        # This counts the warnings that were not passed on.
        self.withheld = 0
        self._said: set[str] = set()
        self.is_first = True

    def __call__(self, message: str) -> None:
        is_warning = message.startswith("Warning")
        self._warnings += is_warning
        is_wanted = self._warnings <= _MOST_WARNINGS if is_warning else self.is_first
        self.withheld += is_warning and not is_wanted
        if is_wanted and message not in self._said:
            self._said.add(message)
            self._say(message)

    def finish(self) -> None:
        if self.withheld:
            self._say(f"There were {self.withheld} more warnings.")
