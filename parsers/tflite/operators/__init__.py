"""A small function for each operator. Importing a family registers its functions."""

from importlib import import_module
from pkgutil import iter_modules

from .registry import BUILTINS, CUSTOM_OPERATORS

__all__ = ["BUILTINS", "CUSTOM_OPERATORS"]

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
