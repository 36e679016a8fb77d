"""Tables that the modules of a package fill as they are imported."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from .locks import Lock

# Or a thread could find an entry whose module another thread has not finished.
_IMPORTING = Lock()


def import_until(package: str, common: Sequence[str], is_done: Callable[[], bool]) -> None:
    """Imports the package's modules, the common ones first. Most models need only those."""
    with _IMPORTING.held:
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
