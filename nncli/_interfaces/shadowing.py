"""Lets nncli import the formats' packages in a program that has modules of the same names.

Neither peer imports `onnx` or `tflite`, so a program may well call its own backends that. Python
has one table of modules, so while nncli loads a model, the installed packages take those names, and
then the program's modules get them back. In any other program this changes nothing.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from ..runtime.host.locks import Lock

# Each is also the name of its distribution.
_PACKAGES = "flatbuffers", "onnx", "tflite"
_swapping = Lock()
# These are the installed packages' modules, while the program's have their names.
_set_aside: dict[str, ModuleType] = {}


def _installed_folder(package: str) -> str | None:
    """Return the folder that a package is installed in, if another module of its name hides it."""
    specs = (PathFinder.find_spec(package, [entry]) for entry in sys.path)
    origins = list(dict.fromkeys(spec.origin for spec in specs if spec and spec.origin))
    if len(origins) < 2:
        return None
    from importlib.metadata import distributions  # It is slow to import.

    for installed in distributions(name=package):
        folder = str(installed.locate_file(""))
        spec = PathFinder.find_spec(package, [folder])
        found = getattr(sys.modules.get(package), "__file__", origins[0])
        return folder if spec and spec.origin != found else None
    return None


class _InstalledFinder:
    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def _take(modules: dict[str, ModuleType], packages: dict[str, str]) -> dict[str, ModuleType]:
    """Remove these packages and their submodules from a table, and return them."""
    return {name: modules.pop(name) for name in list(modules) if name.split(".")[0] in packages}


@contextmanager
def dependencies_visible() -> Iterator[None]:
    """Make the installed packages importable within this block, which must not be nested."""
    folders = {name: folder for name in _PACKAGES if (folder := _installed_folder(name))}
    if not folders:
        yield
        return
    with _swapping.mutex:
        finder, programs = _InstalledFinder(folders), _take(sys.modules, folders)
        sys.modules.update(_take(_set_aside, folders))
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            _set_aside.update(_take(sys.modules, folders))
            sys.modules.update(programs)
