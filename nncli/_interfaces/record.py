"""`nncli exec --record`: saves some of the inputs that a program gives a model.

They are saved as the other commands read them, so a model can be profiled on its real inputs.
"""

import atexit
import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from .._api import IN_MEMORY, Network
from .._outputs.saving import save
from .._writing.files import writing
from .._writing.terminal import note
from ..runtime.host.locks import Lock
from ..runtime.network import Error, InputError
from .internals import files_of, format_of

# The first calls are often a warm-up on zeros, so later ones are kept too.
_SAVED_CALLS = (1, 2, 4, 16, 64, 256)


def _tell(lines: list[str]) -> None:
    if lines:
        note("\n".join(lines))


class Record:
    def __init__(self, network: Network, root: str) -> None:
        self._network, self._root, self._lock = network, Path(root), Lock()
        self._model = files_of(network).path
        self._folder: Path | None = None
        self._calls, self._has_failed = 0, False
        self._summary: list[str] = []
        atexit.register(_tell, self._summary)

    def see(self, feeds: Mapping[str, Any], seconds: float) -> None:
        with self._lock.mutex:
            self._calls += 1
            if self._calls not in _SAVED_CALLS or self._has_failed:
                return
            try:
                self._save({name: x for name, x in feeds.items() if x is not None})
            except (Error, OSError) as error:  # The program must go on.
                self._has_failed = True
                note(f"Warning: cannot record the inputs of '{self._model.name}': {error}")

    def _save(self, feeds: Mapping[str, Any]) -> None:
        for name, value in feeds.items():
            if not isinstance(value, np.ndarray):
                raise InputError(f"'{name}' is a sequence or a map")
        self._folder = self._folder or self._new_folder()
        path = self._folder / f"call-{self._calls:03}.npz"
        save(path, ".npz", feeds)
        command = ["nncli", "profile", str(self._model), "--input", str(path)]
        if signature := self._network._request.signature:
            command += ["--signature", signature]
        self._summary[:] = f"Recorded inputs in '{self._folder}'. Try:", shlex.join(command)

    def _new_folder(self) -> Path:
        """Make a folder with an unused name, since other models or processes may record too."""
        in_memory = self._model.name == IN_MEMORY
        stem = "model" if in_memory else self._model.stem
        for number in count(1):
            folder = self._root / (f"{stem}-{number}" if number > 1 else stem)
            copy = folder.with_name(f"{folder.name}.{format_of(self._network)}")
            with suppress(FileExistsError):
                if not (in_memory and copy.exists()):
                    folder.mkdir(parents=True)
                    break
        if in_memory:
            with writing(copy) as file:
                file.write(files_of(self._network).model.whole())
            self._model = copy
        return folder
