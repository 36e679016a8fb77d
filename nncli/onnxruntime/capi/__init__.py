"""Provides the module path under which ONNX Runtime's users find its exceptions."""

from . import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
