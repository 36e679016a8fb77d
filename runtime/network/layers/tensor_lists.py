"""These layers serve TensorFlow's tensor lists, which are sequences whose items may be unset."""

from ..errors import require
from ..graph import Tensor
from ..layer import with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol, Unknown
from ..types import INT64
from .sequence import Container


@with_parameters
class ResizeList(Container):
    """This cuts a list to a length, or extends it with unset items."""

    makes_sequence = True


@with_parameters
class SetItems(Container):
    """This takes a list, an index and an item, or a vector of indices and a row for each."""

    makes_sequence = True

    # With this, an index past the end extends the list.
    grows: bool

    def dtype(self, items: Tensor, indices: Tensor, rows: Tensor) -> DType:
        require(items.dtype == rows.dtype, "the item's type is not the list's")
        return items.dtype


@with_parameters
class ConcatItems(Container):
    """This joins a list's items, which must all be set, along their first axis.

    It also gives the length of each.
    """

    def dtype(self, items: Tensor) -> list[DType]:
        return [items.dtype, INT64]


@with_parameters
class TakeItems(Container):
    """This takes a list and indices, and stacks those items. An unset one reads as zeros.

    The third input is an item's shape. A size of -1 there is unknown, and a lone -1 is any rank.
    """

    def shape(self, items: Tensor, indices: Tensor, item_shape: Tensor) -> Shape:
        if not item_shape.rank:
            raise Unknown
        sizes = item_shape.dims
        return (*indices.shape, *(n if isinstance(n, int) and n >= 0 else Symbol() for n in sizes))
