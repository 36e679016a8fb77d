"""Reads TFLite files."""

from .model import parse_tflite
from .operators import operator_names

__all__ = ["operator_names", "parse_tflite"]
