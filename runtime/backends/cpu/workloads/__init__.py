"""A workload for each layer. Importing a module here registers those that it holds."""

from importlib import import_module
from pkgutil import iter_modules

from .base import WORKLOADS, Workload

__all__ = ["WORKLOADS", "Workload"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
