"""Makes a peer's package names lead to nncli's interfaces.

`nncli exec` puts `path/` first on Python's path, so that a program's imports, and those of its
subprocesses, find the small modules there. Each of those calls `stand_in_for`.

If the peer is installed, its other modules stay visible, since libraries import its tools for
quantizing and editing models. They are pure Python, and run any model through the stand-in. The
peer's compiled modules are kept out, so its own engine never computes a result.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType

from .shadowing import dependencies_visible

# This maps each name that a program may import to the module of nncli that it gets.
_MODULES = {
    "onnxruntime": "onnxruntime",
    "onnxruntime.backend": "onnxruntime.backend",
    "onnxruntime.backend.backend": "onnxruntime.backend",
    "onnxruntime.backend.backend_rep": "onnxruntime.backend",
    "onnxruntime.capi": "onnxruntime.capi",
    "onnxruntime.capi.onnxruntime_pybind11_state": "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi._pybind_state": "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection": "onnxruntime",
    "ai_edge_litert.interpreter": "litert",
    "tflite_runtime.interpreter": "litert",
}


def stand_in_for(package: str) -> None:
    """Register nncli's modules under a package's names, while its stand-in is being imported."""
    for name, target in _MODULES.items():
        if name.partition(".")[0] == package:
            sys.modules[name] = module = interface(target)
            parent, _, last = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], last, module)
    installed = _installed_folders(package)
    _show_installed(package, installed)
    if f"{package}.capi" in _MODULES:
        _show_installed(f"{package}.capi", [os.path.join(folder, "capi") for folder in installed])
    sys.meta_path.insert(0, _CompiledModuleGuard(package))


def _show_installed(package: str, folders: Sequence[str]) -> None:
    """Let a stand-in's submodules be found in the real package's folders too."""
    stand_in = sys.modules[package]

    # `from package import module` would import a second copy, under the stand-in's own name.
    def submodule(name: str) -> ModuleType:
        if name.startswith("__") or not PathFinder.find_spec(name, folders):
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return import_module(f"{package}.{name}")

    vars(stand_in).update(__path__=[*getattr(stand_in, "__path__", ()), *folders])
    if stand_in.__name__ != package:
        vars(stand_in).update(__getattr__=submodule)


def interface(name: str) -> ModuleType:
    """Import one of nncli's interfaces, whatever modules the program has of its own."""
    with dependencies_visible():
        return import_module(f"nncli.{name}")


def _installed_folders(package: str) -> Sequence[str]:
    """Return the folders of the real package. A stand-in is a plain module, and has none."""
    for entry in sys.path:
        spec = PathFinder.find_spec(package, [entry])
        if spec and spec.loader and spec.submodule_search_locations:
            return spec.submodule_search_locations
    return ()


class _CompiledModuleGuard:
    """This finder refuses the extension modules of one package, and finds nothing itself."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(self._prefix) else None
        if spec and isinstance(spec.loader, ExtensionFileLoader):
            raise ImportError(
                f"'{name}' is compiled code of the engine that nncli stands in for; run this "
                "program without `nncli exec` to use it",
                name=name,
            )
        return None
