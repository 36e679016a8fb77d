"""Makes a peer's package names lead to nncli's interfaces."""

import sys
from importlib import import_module

# For each name that a program may import: the module of nncli that it gets.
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
    """Called by the module of that name in `path/`, while it is being imported."""
    own = sys.modules[package]
    own.__path__ = []
    for name, target in _MODULES.items():
        if name.partition(".")[0] == package:
            sys.modules[name] = module = import_module(f"nncli.{target}")
            parent, _, last = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], last, module)
