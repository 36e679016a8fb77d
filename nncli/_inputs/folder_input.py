"""An --input that is a folder, which stands for each of its files in turn."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..runtime.network import Error, InputError, Model
from .folders import folder_items, is_folder_of_inputs
from .gathering import input_ports
from .request import InputRequest, Say

_MOST_WARNINGS = 5


@dataclass
class FolderInput:
    path: Path
    items: list[Path]
    _request: InputRequest
    _position: int
    _port: str | None

    def request_for(self, item: Path) -> InputRequest:
        """The other files stay."""
        files = list(self._request.files)
        files[self._position] = str(item) if self._port is None else f"{self._port}={item}"
        return replace(self._request, files=files)


def folder_input(model: Model, request: InputRequest, say: Say) -> FolderInput | None:
    files = list(map(input_ports(model).split, request.files))
    found = [at for at, (_, path) in enumerate(files) if is_folder_of_inputs(path)]
    if len(found) > 1:
        raise InputError("only one --input may be a folder; put each run's inputs in one .npz")
    if not found:
        return None
    port, path = files[found[0]]
    return FolderInput(path, folder_items(path, say), request, found[0], port)


def single_request(model: Model, request: InputRequest, say: Say) -> InputRequest:
    """For a command that runs one input: a folder stands for its first file."""
    if (folder := folder_input(model, request, say)) is None:
        return request
    say(f"Of the folder '{folder.path}', this uses '{folder.items[0]}'.")
    return folder.request_for(folder.items[0])


class Notes:
    """The first input's steps stand for all. Of the later ones, a few warnings are passed on."""

    def __init__(self, say: Say) -> None:
        self._say, self._warnings = say, 0
        self.is_first = True

    def __call__(self, message: str) -> None:
        is_warning = message.startswith("Warning")
        self._warnings += is_warning
        if self._warnings <= _MOST_WARNINGS if is_warning else self.is_first:
            self._say(message)

    def finish(self) -> None:
        if self._warnings > _MOST_WARNINGS:
            self._say(f"There were {self._warnings - _MOST_WARNINGS} more warnings.")


def cause_of(error: Error | MemoryError) -> str:
    """On one line, for the row of an input that failed."""
    return " ".join(str(error).split()) or "there is not enough memory"
