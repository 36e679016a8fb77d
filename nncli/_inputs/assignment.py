"""Work out which of a model's inputs or outputs each `[NAME=]FILE` is for.

`--input`, `--output` and `--expect` share this, so they accept the same spellings.
"""

import re
from collections.abc import Mapping, Sequence
from os.path import exists
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ..runtime.network import InputError
from .contents import Content, Encoded, InputData, Say, TableColumn
from .files import read_file
from .names import member_names


class NamedPorts(NamedTuple):
    """These are the ports that files may be named for. `role` is "input" or "output"."""

    role: str
    names: Sequence[str]
    aliases: Mapping[str, str] = MappingProxyType({})
    # These ports take one value for each row, and so can be a table's columns.
    columns: Sequence[str] = ()
    # An image or a sound without a name goes to this one.
    media: str | None = None

    @property
    def known(self) -> dict[str, str]:
        return {**self.aliases, **{name: name for name in self.names}}

    def split(self, text: str) -> tuple[str | None, Path]:
        """Split `[NAME=]FILE` by the known names, since names and paths may hold an equals sign."""
        if not text:
            raise InputError(f"the name of an {self.role} file is empty")
        if re.match(r"([^/]*=)?https?://", text):
            raise InputError(f"'{text}' is a web address; download the file, and give its path")
        for name in sorted(self.known, key=len, reverse=True):
            if text.startswith(f"{name}=") and text != f"{name}=":
                return self.known[name], Path(text[len(name) + 1 :]).expanduser()
        name, sign, _ = text.partition("=")
        if sign and name not in self.known and not exists(text) and not Path(text).is_absolute():
            listed = ", ".join(f"'{name}'" for name in self.names) or "none"
            verb = "takes" if self.role == "input" else "gives"
            raise InputError(f"the model has no {self.role} '{name}'; it {verb} {listed}")
        return None, Path(text)

    def assign(
        self, files: Sequence[tuple[str | None, Path | InputData]], say: Say
    ) -> dict[str, InputData]:
        """Read the files, by port. Those without a name go to the ports that are left, in order."""
        sources: dict[str, InputData] = {}
        unnamed: list[InputData] = []
        for name, file in files:
            path, data = (file, read_file(file, self.role)) if isinstance(file, Path) else file
            for target, content in self._by_port(name, path, data, say):
                if target in sources:
                    raise InputError(f"the {self.role} '{target}' is given twice")
                if target is None:
                    unnamed.append(InputData(path, content))
                else:
                    sources[target] = InputData(path, content)
        if len(unnamed) == 1 and self.media not in (None, *sources) and unnamed[0].is_media:
            sources[str(self.media)] = unnamed.pop()
        left = [name for name in self.names if name not in sources]
        if len(unnamed) > len(left):
            raise InputError(
                f"no {self.role} is left for '{unnamed[len(left)][0]}': "
                f"the model has {len(self.names)}"
            )
        tables = [path for path, content in sources.values() if isinstance(content, TableColumn)]
        absent = [name for name in left[len(unnamed) :] if name in self.columns]
        if tables and absent:
            raise InputError(f"'{tables[0]}' has no column for {', '.join(map(repr, absent))}")
        return sources | dict(zip(left, unnamed, strict=False))

    def _by_port(
        self, name: str | None, path: Path, arrays: Content | dict[str, Content], say: Say
    ) -> list[tuple[str | None, Content]]:
        """Return what the file holds, each part with its port if that is known."""
        kind = "arrays"
        if self.columns and name is None and isinstance(arrays, Encoded) and arrays.kind == "text":
            from .columns import read_columns

            if columns := read_columns(path, arrays.text(), self.columns):
                arrays, kind = {**columns}, "columns"
        if not isinstance(arrays, dict):
            return [(name, arrays)]
        known = {member: port for port, member in member_names(self.names).items()} | self.known
        if kind == "columns":
            known = {port: port for port in self.columns}
        keys = [key for key in arrays if key in known and name in (None, known[key])]
        if keys:
            if name is None and len(keys) < len(arrays):
                unused = ", ".join(f"'{key}'" for key in arrays if key not in keys)
                say(f"These {kind} in '{path}' are not {self.role}s, and are ignored: {unused}.")
            return [(known[key], arrays[key]) for key in keys]
        # numpy.savez gives these names to arrays that have none.
        positional = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
        if len(arrays) == 1 or (arrays and positional and name is None):
            return [(name, array) for array in arrays.values()]
        wanted = [name] if name else list(self.names)
        raise InputError(
            f"'{path}' holds the arrays {list(arrays)}, and none is named like {wanted}"
        )
