"""Reads ONNX files.

`scope.py` walks a graph's nodes, and `operators/` converts each into layers.
"""

from .model import parse_onnx
from .table import operator_names

__all__ = ["operator_names", "parse_onnx"]
