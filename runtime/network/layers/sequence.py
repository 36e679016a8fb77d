"""The layers of ONNX's sequences, which are lists of tensors, and of its optional values."""

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape
from ..types import BOOL, INT64, TensorInfo


@with_parameters
class Container(Layer):
    """These layers take or give what is not an array, so none of them is ever folded."""

    takes_containers = True
    takes = ANY_KIND
    pure = False


@with_parameters
class MakeSequence(Container):
    makes_sequence = True

    element: DType

    def dtype(self, *items: Tensor) -> DType:
        require(all(item.dtype == self.element for item in items), "the items' types differ")
        return self.element


@with_parameters
class SequenceInsert(Container):
    """This takes a sequence, an item, and a position that is by default the end."""

    makes_sequence = True

    def dtype(self, items: Tensor, item: Tensor, position: Tensor | None = None) -> DType:
        require(items.dtype == item.dtype, "the item's type is not the sequence's")
        return items.dtype


@with_parameters
class SequenceErase(Container):
    """This takes a sequence, and a position that is by default the last."""

    makes_sequence = True


@with_parameters
class SequenceAt(Container):
    pass


@with_parameters
class SequenceLength(Container):
    def dtype(self, items: Tensor) -> DType:
        return INT64

    def shape(self, items: Tensor) -> Shape:
        return ()


@with_parameters
class SplitToSequence(Container):
    """The second input is each part's size, or one size for all. Without it, each is one slice."""

    makes_sequence = True

    axis: int
    keep_dims: bool


@with_parameters
class JoinSequence(Container):
    """This concatenates the items, or with `new_axis` stacks them."""

    axis: int
    new_axis: bool


@with_parameters
class Absent(Container):
    """This gives an empty optional. One that is not empty is just its value."""

    info: TensorInfo

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [self.info]


@with_parameters
class IsPresent(Container):
    def dtype(self, optional: Tensor) -> DType:
        return BOOL

    def shape(self, optional: Tensor) -> Shape:
        return ()


@with_parameters
class Unwrap(Container):
    """This gives the value of an optional, which must not be empty."""

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [tensor.info for tensor in inputs if tensor]
