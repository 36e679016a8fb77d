"""What every layer kind states about itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .errors import LayerError
from .quantization import DType
from .shapes import Dim, Shape, Unknown
from .types import TensorInfo, kind_of

ANY_KIND = "bifcs"
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (float("-inf"), float("inf"))


@dataclass(frozen=True)
class Layer:
    """An operation with its parameters, free of any file format.

    The rules take the node's input tensors as arguments, with None for an omitted one. They
    raise LayerError for inputs that make no sense. A layer on quantized tensors means decode,
    compute, encode, so the rules speak of real values only.
    """

    # The inputs whose values, not only shapes, decide the outputs' shapes.
    sizing_inputs: ClassVar[tuple[int, ...]] = ()
    # Only copies elements of its first input, so the outputs keep that input's quantization.
    moves_data: ClassVar[bool] = False
    makes_sequence: ClassVar[bool] = False
    # An impure layer has state or chance in it: it is never folded, merged or reordered.
    pure: ClassVar[bool] = True
    # Changes state, so it runs even when nothing reads its outputs.
    has_effect: ClassVar[bool] = False
    # What the inputs' elements may be, in the letters of `kind_of`.
    takes: ClassVar[str] = "if"
    # Whether an input may be a sequence, or an optional that is empty.
    takes_containers: ClassVar[bool] = False

    def element_kinds(self) -> str:
        """`takes`, for a layer whose parameters bear on that."""
        return self.takes

    @property
    def kind(self) -> str:
        return type(self).__name__

    def label(self, inputs: Sequence[Any]) -> str:
        """The type that tables show for this layer on these input tensors."""
        return self.kind

    def dtype(self, *inputs: Any, **_: Any) -> DType | list[DType]:
        """The output's type, or a list with one for each output."""
        first: DType = inputs[0].real_dtype
        return first

    def shape(self, *inputs: Any, **_: Any) -> Shape | list[Any]:
        """The output's shape, or a list of them. Raises Unknown when only a run can tell."""
        raise Unknown

    def macs(self, inputs: Sequence[Any], output: Shape) -> Dim:
        """Multiply-accumulates in one run, given the input tensors."""
        return 0

    def infer(self, *inputs: Any) -> list[TensorInfo]:
        """Loading, planning and the reference backend all ask before they allocate."""
        dtypes, kinds = self.dtype(*inputs), self.element_kinds()
        for tensor in inputs:
            if tensor and kind_of(tensor.real_dtype) not in kinds:
                name = "strings" if tensor.dtype.hasobject else tensor.real_dtype
                raise LayerError(f"it does not take {name}")
        dtypes = dtypes if isinstance(dtypes, list) else [dtypes]
        shapes: Sequence[Shape | None]
        try:
            found = self.shape(*inputs)
            shapes = found if isinstance(found, list) else [found]
        except Unknown:
            shapes = [None] * len(dtypes)
        infos = [
            TensorInfo(dtype, shape, None, self.makes_sequence)
            for dtype, shape in zip(dtypes, shapes, strict=True)
        ]
        for info in infos:
            info.check_size(f"the output of a {self.kind} layer")
        return infos
