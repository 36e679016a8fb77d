"""The formats in which the kernels take the weights of a convolution or fully connected layer.

A format is a dtype for the inputs, a layout of panels for the weights, and the microkernel that
multiplies the two. The table `FORMATS` in workloads/convolution.py chooses among them. To add one,
subclass `Format`, list it there, and give it a microkernel and kernels in kernels/conv.cpp.
"""

from .base import Format
from .floats import Bfloat16, Bfloat16Weights, Float16Weights, Float32, FloatFormat, WeightOnly
from .int4 import Int4
from .int8 import DynamicInt8, Int8, Int8ToInt32
from .int16 import Int16

__all__ = [
    "Bfloat16",
    "Bfloat16Weights",
    "DynamicInt8",
    "Float16Weights",
    "Float32",
    "FloatFormat",
    "Format",
    "Int4",
    "Int8",
    "Int8ToInt32",
    "Int16",
    "WeightOnly",
]
