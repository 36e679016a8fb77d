"""Adds coverage tracing for the fuzzers.

Atheris' import hook misses what an editable install's loader loads, so the functions are
instrumented after they are imported.
"""

import gc
import importlib
import pkgutil
from types import FunctionType

import atheris


def instrument(*packages):
    """Instrument the packages' functions, with those of modules that are imported on demand."""
    for package in map(importlib.import_module, packages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if "opencl" not in module.name:
                importlib.import_module(module.name)
    for function in gc.get_objects():
        if type(function) is FunctionType and str(function.__module__).startswith(packages):
            atheris.instrument_func(function)
