"""These layers serve TFLite's text models: hash tables, skip-grams and hashing."""

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol
from ..types import FLOAT32, INT32, INT64, STRING, kind_of
from .recurrent import expect


@with_parameters
class FindKeys(Layer):
    """This layer gives each element's first index in a vector of keys, or else the keys' count."""

    takes = "is"

    def dtype(self, x: Tensor, keys: Tensor) -> DType:
        require(kind_of(x.dtype) == kind_of(keys.dtype), "the table's keys are of another type")
        return INT64

    def shape(self, x: Tensor, keys: Tensor) -> Shape:
        return x.shape


@with_parameters
class SkipGrams(Layer):
    """This layer gives the n-grams of a sentence, which may skip some words between any two.

    With `includes_shorter`, each n-gram's beginning follows it.
    """

    takes = "s"
    sizing_inputs = (0,)

    size: int
    most_skips: int
    includes_shorter: bool

    def shape(self, x: Tensor) -> Shape:
        require(self.size > 0, "an n-gram needs at least one word")
        return (Symbol(),)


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
