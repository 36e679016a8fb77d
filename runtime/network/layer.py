"""What every layer kind states about itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, ClassVar, TypeVar, dataclass_transform

from .errors import LayerError
from .quantization import DType
from .shapes import Dim, Shape, Unknown
from .types import TensorInfo, kind_of

ANY_KIND = "bifcs"
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (float("-inf"), float("inf"))


T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def with_parameters(cls: type[T]) -> type[T]:
    """Makes a layer a frozen dataclass.

    `Layer` has all the methods but `__init__`. To generate them for each kind slows every start.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # or that would be generated too
    return dataclass(eq=False, repr=False)(cls)


@with_parameters
class Layer:
    """An operation with its parameters, free of any file format.

    The rules take the node's input tensors as arguments, with None for an omitted one. They
    raise LayerError for inputs that make no sense. A layer on quantized tensors means decode,
    compute, encode, so the rules speak of real values only.
    """

    # Bounds on the result. It is a parameter of the layers that are `Clamping`.
    clamp = UNBOUNDED
    # The inputs that are data, and line up as they would broadcast. The rest are parameters.
    data_inputs: ClassVar[slice] = slice(1)
    # The inputs whose values, not only shapes, decide the outputs' shapes.
    sizing_inputs: ClassVar[tuple[int, ...]] = ()
    # The inputs that hold positions or counts, and so cannot be quantized.
    index_inputs: ClassVar[tuple[int, ...]] = ()
    # Only computing it tells one of its output's sizes. It then ends its segment.
    sized_by_data: ClassVar[bool] = False
    # Only copies elements of its first input, so the outputs keep that input's quantization.
    moves_data: ClassVar[bool] = False
    # Does so, and is common in shape arithmetic, where it may hand on unknown sizes.
    carries_sizes: ClassVar[bool] = False
    # Backends compute it on quantized tensors, so a Dequantize and a Quantize fold into it.
    takes_quantized: ClassVar[bool] = False
    # Its results are rounded in ways that differ by backend, so nothing can count on a last bit.
    inexact: ClassVar[bool] = False
    # It reads and writes 16-bit floats as they are, since widening them would copy a large cache.
    keeps_halves: ClassVar[bool] = False
    # Of several nodes that become one, the most important gives the name.
    importance: ClassVar[int] = 2
    makes_sequence: ClassVar[bool] = False
    # An impure layer has state or chance in it: it is never folded, merged or reordered.
    pure: ClassVar[bool] = True
    # Changes state, so it runs even when nothing reads its outputs.
    has_effect: ClassVar[bool] = False
    # What the inputs' elements may be, in the letters of `kind_of`.
    takes: ClassVar[str] = "if"
    # Whether an input may be a sequence, or an optional that is empty.
    takes_containers: ClassVar[bool] = False

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        parameters = (f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__qualname__}({', '.join(parameters)})"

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

    @property
    def is_discontinuous(self) -> bool:
        """Whether it can turn a change in an input's last bit into a jump, as a floor does."""
        return False

    @property
    def singular_inputs(self) -> tuple[int, ...]:
        """Those whose last bit can decide between a number and a NaN or infinity, as in a root."""
        return ()

    def is_identity(self, inputs: Sequence[Any], output: Any) -> bool:
        """Whether it changes nothing, given that the output has the first input's type."""
        return False

    def rank(self, inputs: Sequence[Any]) -> int:
        """That of its data inputs, once they are broadcast."""
        return int(max(tensor.rank for tensor in inputs[self.data_inputs] if tensor))

    def mixed_axes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """Along every other axis of the data, each position is treated alone and stays put."""
        return tuple(range(self.rank(inputs)))

    def follow_axis(
        self, inputs: Sequence[Any], axes: Sequence[int | None], shape: Shape
    ) -> int | None:
        """Where an axis, such as a batch, lies in an output of this shape. None if it is mixed.

        `axes` has its place in each input, or None for an input without it.
        """
        rank, count = self.rank(inputs), len(inputs[self.data_inputs])
        data = [(t, axis) for t, axis in zip(inputs[:count], axes, strict=False) if t]
        places = {axis + rank - t.rank for t, axis in data if axis is not None}
        if len(places) != 1 or any(axis is not None for axis in axes[count:]):
            return None
        (place,), mixed = places, self.mixed_axes(inputs)
        shared = [t.shape[::-1][rank - 1 - place :][:1] for t, axis in data if axis is None]
        if place in mixed or any(size != 1 for sizes in shared for size in sizes):
            return None
        return int(place if len(shape) == rank else place - sum(axis < place for axis in mixed))

    def infer(self, *inputs: Any) -> list[TensorInfo]:
        """Loading, planning and the reference backend all ask before they allocate."""
        dtypes, kinds = self.dtype(*inputs), self.element_kinds()
        for tensor in inputs:
            if tensor and tensor.info.sequence and not self.takes_containers:
                raise LayerError("it needs tensors, but an input is a sequence")
            if tensor and kind_of(tensor.real_dtype) not in kinds:
                name = "strings" if tensor.dtype.hasobject else tensor.real_dtype
                raise LayerError(f"it does not take {name}")
        for at in self.index_inputs:
            if at < len(inputs) and inputs[at] and inputs[at].quantization:
                raise LayerError(f"its input {at} must be plain integers, but is quantized")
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
