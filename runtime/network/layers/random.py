"""This layer is the one source of random numbers. Parsers build the other distributions on it."""

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol


@with_parameters
class Random(Layer):
    """This layer draws a tensor of the given shape: standard normal, or uniform in [0, 1).

    Every run draws anew. With a seed, each load gives the same series of runs.
    """

    takes = "i"
    pure = False
    sizing_inputs = (0,)

    normal: bool
    to: DType
    seed: int | None = None

    def dtype(self, shape: Tensor) -> DType:
        require(not self.to.hasobject, "it cannot draw strings")
        return self.to

    def shape(self, shape: Tensor) -> Shape:
        require(all(isinstance(n, Symbol) or n >= 0 for n in shape.dims), "a size is negative")
        return shape.dims
