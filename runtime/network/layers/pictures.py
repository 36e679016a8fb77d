"""This layer is ONNX's ImageDecoder, whose input is an image file."""

import numpy as np

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..shapes import Shape, Symbol


@with_parameters
class DecodeImage(Layer):
    """This layer decodes a file's bytes to [height, width, channels], in RGB or grey."""

    takes = "i"
    sizing_inputs = (0,)

    channels: int

    def shape(self, x: Tensor) -> Shape:
        require(x.dtype == np.uint8 and x.rank == 1, "it needs a vector of bytes")
        return Symbol(), Symbol(), self.channels
