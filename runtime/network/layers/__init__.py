"""Layers are the operations of a graph, with one module for each family.

This package exports the common ones. Rarer families are imported from their own modules, so that a
model without them does not pay for their import.
"""

from .control import AssignVariable, Control, If, Loop, Once, ReadVariable, Stateful
from .conversion import (
    Bitcast,
    Cast,
    Conversion,
    Dequantize,
    DynamicQuantize,
    Quantize,
    QuantizeConversion,
    Reinterpret,
)
from .convolution import Conv, ConvTranspose, Pool, Pooling, Windowed
from .elementwise import COMPARISONS, Binary, Elementwise, Function, Op, Pointwise, Select, Unary
from .foreign import Custom, Foreign, Unsupported
from .matrix import FullyConnected, MatMul
from .movement import (
    END,
    Broadcast,
    Concat,
    Gather,
    Movement,
    Pad,
    PadMode,
    Slice,
    Split,
    Tile,
    Transpose,
)
from .recurrent import Gru, Lstm, Recurrent, Rnn
from .reduction import ArgExtreme, Normalize, Reduce, Reduction, Softmax
from .reshaping import Flatten, Reshape, Reshaping, ShapeOf, Squeeze, Unsqueeze
from .resize import Coordinates, Interpolation, Nearest, Resize
from .traits import Clamping, Dynamic, Product, Rearranging, RowWise, Transposable, Weighted
from .window import Pads, Same, Window

__all__ = [
    "COMPARISONS",
    "END",
    "ArgExtreme",
    "AssignVariable",
    "Binary",
    "Bitcast",
    "Broadcast",
    "Cast",
    "Clamping",
    "Concat",
    "Control",
    "Conv",
    "ConvTranspose",
    "Conversion",
    "Coordinates",
    "Custom",
    "Dequantize",
    "Dynamic",
    "DynamicQuantize",
    "Elementwise",
    "Flatten",
    "Foreign",
    "FullyConnected",
    "Function",
    "Gather",
    "Gru",
    "If",
    "Interpolation",
    "Loop",
    "Lstm",
    "MatMul",
    "Movement",
    "Nearest",
    "Normalize",
    "Once",
    "Op",
    "Pad",
    "PadMode",
    "Pads",
    "Pointwise",
    "Pool",
    "Pooling",
    "Product",
    "Quantize",
    "QuantizeConversion",
    "ReadVariable",
    "Rearranging",
    "Recurrent",
    "Reduce",
    "Reduction",
    "Reinterpret",
    "Reshape",
    "Reshaping",
    "Resize",
    "Rnn",
    "RowWise",
    "Same",
    "Select",
    "ShapeOf",
    "Slice",
    "Softmax",
    "Split",
    "Squeeze",
    "Stateful",
    "Tile",
    "Transposable",
    "Transpose",
    "Unary",
    "Unsqueeze",
    "Unsupported",
    "Weighted",
    "Window",
    "Windowed",
]
