"""Reads TFLite files.

`schema.py` reads the flatbuffer's tables, `graph.py` walks a subgraph's operators, and `operators/`
converts each into layers.
"""

from .model import parse_tflite
from .operators import operator_names

__all__ = ["operator_names", "parse_tflite"]
