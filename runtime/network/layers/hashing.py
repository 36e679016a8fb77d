"""This layer is TFLite's locality-sensitive hashing."""

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape
from ..types import FLOAT32, INT32, STRING
from .recurrent import expect


@with_parameters
class LshProjection(Layer):
    """This layer gives a bit for each seed of [functions, bits].

    The bit says whether the weighted sum of the rows' fingerprints under that seed is above 0.
    `sparse` packs each function's bits into one number, with the function's index above them.
    """

    takes = "bifc"

    sparse: bool

    def dtype(self, seeds: Tensor, x: Tensor, weights: Tensor | None = None) -> DType:
        require(seeds.dtype == FLOAT32 and x.dtype != STRING, "it hashes numbers with float seeds")
        return INT32

    def shape(self, seeds: Tensor, x: Tensor, weights: Tensor | None = None) -> Shape:
        require(seeds.rank == 2 and x.rank, "it needs a matrix of seeds, and rows to hash")
        expect(weights, x.shape[:1], "weights")
        functions, bits = seeds.shape
        require(not isinstance(bits, int) or bits <= 32, "a hash has at most 32 bits")
        return (functions if self.sparse else functions * bits,)
