"""Coverage for the fuzzers. Atheris' import hook misses what an editable install's loader loads."""

import gc
import importlib
import pkgutil
from types import FunctionType

import atheris


def instrument(*packages):
    """Their functions, with those of the modules that would be imported on demand."""
    for package in map(importlib.import_module, packages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if "opencl" not in module.name:
                importlib.import_module(module.name)
    for function in gc.get_objects():
        if type(function) is FunctionType and str(function.__module__).startswith(packages):
            atheris.instrument_func(function)
