"""This layer is a counter-based random generator, whose state is a tensor as in StableHLO."""

import numpy as np

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, differ


@with_parameters
class RandomBits(Layer):
    """This layer gives the next state and `count` words, by Philox-4x32-10 or Threefry-2x32-20.

    The state is a 64-bit key and a 64-bit counter. Philox's may add the counter's upper 64 bits.
    """

    takes = "i"

    threefry: bool
    count: int

    def dtype(self, state: Tensor) -> list[DType]:
        require(state.dtype == np.uint64 and not state.quantization, "its state must be uint64")
        return [state.dtype, np.dtype(np.uint32)]

    def shape(self, state: Tensor) -> list[Shape]:
        require(state.rank == 1, "its state must be a vector")
        size = state.shape[0]
        fits = not differ(size, 2) or (size == 3 and not self.threefry)
        require(fits, f"its state cannot have {size} numbers")
        return [state.shape, (self.count,)]
