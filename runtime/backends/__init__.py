"""Finds the backends by name: the built-in ones, and those that other packages add."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..network import InputError
from ..options import Options
from .backend import Backend, Call, Executable, Segment, Timing

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

__all__ = ["NAMES", "Backend", "Call", "Executable", "Segment", "Timing", "create", "installed"]

_CLASSES = {"cpu": "CpuBackend", "opencl": "OpenClBackend", "reference": "ReferenceBackend"}
NAMES = tuple(_CLASSES)


def _added() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points  # It is slow, so built-in names avoid it.

    return {point.name: point for point in entry_points(group="nncli.backends")}


def installed() -> list[str]:
    return list(dict.fromkeys([*NAMES, *sorted(_added())]))


def create(name: str, options: Options) -> Backend:
    if name in _CLASSES:
        backend: Backend = getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])(options)
        return backend
    point = _added().get(name)
    if point is None:
        raise InputError(f"there is no backend '{name}'; choose from {', '.join(installed())}")
    try:
        added = point.load()(options)
    except Exception as error:  # It is another package's code, and may raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"the backend '{name}' from {point.value} failed: {cause}") from None
    if not isinstance(added, Backend) or getattr(added, "name", None) != name:
        raise InputError(f"{point.value} is not a Backend whose name is '{name}'")
    return added
