"""These layers serve classical machine learning: tree ensembles, categories and SVMs."""

from collections.abc import Hashable

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol, differ
from ..types import INT32
from .reduction import Reduction


@with_parameters
class Trees(Layer):
    """A tree ensemble takes a row down every tree, and combines the weights of the leaves reached.

    The first `count` nodes are the roots. A branch's link is its feature, whether NaN goes right,
    and its left child, which the right one follows. A number goes left if it is at most the
    threshold. A leaf's link is -1, how many weights it has, and the first of them. Each weight
    belongs to a column, and a column that gets none is 0. No node may lead to itself.
    """

    takes = "if"
    importance = 4

    count: int
    features: int
    columns: int
    reduction: Reduction

    def shape(
        self, x: Tensor, links: Tensor, thresholds: Tensor, targets: Tensor, weights: Tensor
    ) -> Shape:
        require(x.rank == 2, "it needs rows of features")
        require(links.dtype == targets.dtype == INT32, "its links and columns must be int32")
        has_nodes = thresholds.rank == 1 and thresholds.static_size(0) >= self.count
        fits = links.shape == (*thresholds.shape, 3) and targets.shape == weights.shape
        require(has_nodes and fits, "its tables differ in length")
        is_short = isinstance(size := x.shape[1], int) and size < self.features
        require(not is_short, f"its trees read {self.features} features")
        return x.shape[0], self.columns


@with_parameters
class Lookup(Layer):
    """This layer gives each element's index among the keys, or their count if it is no key."""

    takes = ANY_KIND

    keys: tuple[Hashable, ...]
    index_type: DType
    refuses_others: bool = False

    def dtype(self, x: Tensor) -> DType:
        return self.index_type

    def shape(self, x: Tensor) -> Shape:
        return x.shape


@with_parameters
class MapValues(Layer):
    """This layer makes one row of a dict's values: those of `keys`, or else all, sorted by key."""

    takes = ANY_KIND
    sizing_inputs = (0,)

    keys: tuple[Hashable, ...] | None
    to: DType

    def dtype(self, x: Tensor) -> DType:
        return self.to

    def shape(self, x: Tensor) -> Shape:
        require(x.dtype.hasobject and x.rank == 0, "it needs a map")
        return 1, Symbol() if self.keys is None else len(self.keys)


@with_parameters
class CouplePairs(Layer):
    """Pairwise coupling gives each class's probability from that of the first in each pair."""

    takes = "f"

    classes: int

    def shape(self, x: Tensor) -> Shape:
        pairs = self.classes * (self.classes - 1) // 2
        require(x.rank == 2 and not differ(x.shape[1], pairs), "it needs rows of pairs")
        return x.shape[0], self.classes
