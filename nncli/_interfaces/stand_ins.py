"""Makes a peer's package names lead to nncli's interfaces.

`nncli exec` puts `path/` first on Python's path, so that a program's imports, and those of its
subprocesses, find the small modules there. Each of those calls `stand_in_for`.
"""

import sys
from importlib import import_module

# This maps each name that a program may import to the module of nncli that it gets.
_MODULES = {
    "onnxruntime": "onnxruntime",
    "onnxruntime.capi": "onnxruntime.capi",
    "onnxruntime.capi.onnxruntime_pybind11_state": "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi._pybind_state": "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection": "onnxruntime",
    "ai_edge_litert.interpreter": "litert",
    "tflite_runtime.interpreter": "litert",
}


def stand_in_for(package: str) -> None:
    """Register nncli's modules under a package's names, while its stand-in is being imported."""
    sys.modules[package].__path__ = []
    for name, target in _MODULES.items():
        if name.partition(".")[0] == package:
            sys.modules[name] = module = import_module(f"nncli.{target}")
            parent, _, last = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], last, module)
