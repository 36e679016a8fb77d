"""Operators and workloads register themselves when their modules are imported.

Importing them all would slow every start, so this module imports only as many as a model needs.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from .locks import Lock

# Without it, a thread could find an entry whose module another thread is still importing.
_IMPORTING = Lock()


def import_until(package: str, common: Sequence[str], is_done: Callable[[], bool]) -> None:
    """Import the package's modules until `is_done`, starting with those that most models need."""
    with _IMPORTING.mutex:
        for name in common:
            if is_done():
                return
            import_module(f"{package}.{name}")
        if not is_done():
            import_all(package)


@cache
def import_all(package: str) -> None:
    for module in iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")
