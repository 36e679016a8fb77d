"""This layer aligns two sequences, as Whisper's word times need of its tokens and frames."""

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol
from ..types import INT32


@with_parameters
class DynamicTimeWarping(Layer):
    """This layer finds the cheapest path from a matrix's first cost to its last.

    Each move goes down, right or both. The output has the path's rows, and below them its columns.
    As in Whisper, a cell is reached from the left unless one other way is cheaper than both others.
    """

    sized_by_data = True
    takes = "f"

    def dtype(self, costs: Tensor) -> DType:
        return INT32

    def shape(self, costs: Tensor) -> Shape:
        require(costs.rank == 2 and 0 not in costs.shape, "it needs a matrix that is not empty")
        return 2, Symbol()

    @property
    def is_discontinuous(self) -> bool:
        return True
