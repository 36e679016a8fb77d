"""Lists of tensors, and values that may be absent."""

from dataclasses import dataclass

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, Layer
from ..quantization import DType
from ..shapes import Shape
from ..types import BOOL, INT64, TensorInfo


@dataclass(frozen=True)
class Container(Layer):
    """The base of these layers. What they take or give is no array, so none is ever folded."""

    takes_containers = True
    takes = ANY_KIND
    pure = False


@dataclass(frozen=True)
class MakeSequence(Container):
    makes_sequence = True

    element: DType

    def dtype(self, *items: Tensor) -> DType:
        require(all(item.dtype == self.element for item in items), "the items' types differ")
        return self.element


@dataclass(frozen=True)
class SequenceInsert(Container):
    """Takes a sequence, an item, and a position that is by default the end."""

    makes_sequence = True

    def dtype(self, items: Tensor, item: Tensor, position: Tensor | None = None) -> DType:
        require(items.dtype == item.dtype, "the item's type is not the sequence's")
        return items.dtype


@dataclass(frozen=True)
class SequenceErase(Container):
    """Takes a sequence, and a position that is by default the last."""

    makes_sequence = True


@dataclass(frozen=True)
class SequenceAt(Container):
    pass


@dataclass(frozen=True)
class SequenceLength(Container):
    def dtype(self, items: Tensor) -> DType:
        return INT64

    def shape(self, items: Tensor) -> Shape:
        return ()


@dataclass(frozen=True)
class SplitToSequence(Container):
    """The second input is each part's size, or one size for all. Without it, each is one slice."""

    makes_sequence = True

    axis: int
    keep_dims: bool


@dataclass(frozen=True)
class JoinSequence(Container):
    """Concatenates the items, or with `new_axis` stacks them."""

    axis: int
    new_axis: bool


@dataclass(frozen=True)
class Absent(Container):
    """An empty optional. One that is not empty is just its value."""

    info: TensorInfo

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [self.info]


@dataclass(frozen=True)
class IsPresent(Container):
    def dtype(self, optional: Tensor) -> DType:
        return BOOL

    def shape(self, optional: Tensor) -> Shape:
        return ()


@dataclass(frozen=True)
class Unwrap(Container):
    """An optional's value. It must not be empty."""

    def infer(self, *inputs: Tensor | None) -> list[TensorInfo]:
        return [tensor.info for tensor in inputs if tensor]
