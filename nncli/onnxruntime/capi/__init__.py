"""Provides the path of ONNX Runtime's compiled module, where its users find the exceptions."""

from . import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
