"""The graph that both file formats are parsed into: its layers, tensors, shapes and builder."""

from . import layers
from .builder import Builder, Evaluator
from .errors import (
    Error,
    InputError,
    LayerError,
    LimitError,
    ModelError,
    NodeError,
    UnsupportedError,
    require,
)
from .graph import Graph, Node, Origin, Source, Tensor, constant, ints
from .layer import UNBOUNDED, Bounds, Layer
from .limits import check_limit
from .model import Model
from .quantization import Array, DType, Encoding, Quantization, integer_range
from .shapes import Dim, Shape, Symbol, Unknown, is_static
from .types import BOOL, FLOAT32, INT32, INT64, STRING, TensorInfo, Value

__all__ = [
    "BOOL",
    "FLOAT32",
    "INT32",
    "INT64",
    "STRING",
    "UNBOUNDED",
    "Array",
    "Bounds",
    "Builder",
    "DType",
    "Dim",
    "Encoding",
    "Error",
    "Evaluator",
    "Graph",
    "InputError",
    "Layer",
    "LayerError",
    "LimitError",
    "Model",
    "ModelError",
    "Node",
    "NodeError",
    "Origin",
    "Quantization",
    "Shape",
    "Source",
    "Symbol",
    "Tensor",
    "TensorInfo",
    "Unknown",
    "UnsupportedError",
    "Value",
    "check_limit",
    "constant",
    "integer_range",
    "ints",
    "is_static",
    "layers",
    "require",
]
