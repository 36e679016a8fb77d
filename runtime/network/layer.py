"""A layer is an operation of the intermediate representation, which all file formats share.

Each kind of layer states its own dtype and shape inference, and the properties that rewrites depend
on. Passes and backends ask for those properties and keep no lists of kinds, so a new layer needs no
change in them. What a layer computes is defined by its workload in the reference backend.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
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
    """Make a layer class a frozen dataclass whose fields are its parameters.

    No method is generated. `Layer` has them all, since compiling them for each kind would slow
    every start.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` would generate one.
    kind: Any = dataclass(init=False, eq=False, repr=False)(cls)
    parameters = fields(kind)
    kind._defaults = {one.name: one.default for one in parameters}
    kind._positional = tuple(one.name for one in parameters if not one.kw_only)
    kind._required = tuple(one.name for one in parameters if one.default is MISSING)
    return cls


@with_parameters
class Layer:
    """A layer is an operation with its parameters, free of any file format.

    The inference rules take the node's input tensors as arguments, with None for an omitted one.
    They raise LayerError for invalid inputs. A layer on quantized tensors means dequantize,
    compute, quantize, so the rules speak of real values only.
    """

    # The result is clamped to these bounds. They are a parameter of the `Clamping` layers.
    clamp = UNBOUNDED
    # These inputs are data, and line up as they would broadcast. The rest are parameters.
    data_inputs: ClassVar[slice] = slice(1)
    # The values of these inputs, and not only their shapes, decide the outputs' shapes.
    sizing_inputs: ClassVar[tuple[int, ...]] = ()
    # These inputs hold indices or counts, and so cannot be quantized.
    index_inputs: ClassVar[tuple[int, ...]] = ()
    # An output's size is known only once the layer is computed, so it ends its segment.
    sized_by_data: ClassVar[bool] = False
    # The layer only copies elements of its first input, so the outputs keep that quantization.
    moves_data: ClassVar[bool] = False
    # The layer moves data and is common in shape arithmetic, where it passes on symbolic sizes.
    carries_sizes: ClassVar[bool] = False
    # Backends compute it on quantized tensors, so a Dequantize and a Quantize fold into it.
    takes_quantized: ClassVar[bool] = False
    # Its results are rounded in ways that differ by backend, so nothing can count on a last bit.
    inexact: ClassVar[bool] = False
    # It reads and writes float16 and bfloat16 as they are, since widening copies a large KV cache.
    keeps_16_bit_floats: ClassVar[bool] = False
    # Of several nodes that become one, the most important gives the name.
    importance: ClassVar[int] = 2
    makes_sequence: ClassVar[bool] = False
    # An impure layer is stateful or random, so it is never folded, merged or reordered.
    pure: ClassVar[bool] = True
    # The layer changes state, so it runs even when nothing reads its outputs.
    has_effect: ClassVar[bool] = False
    # The inputs' dtypes must be of these kinds, in the letters of `kind_of`.
    takes: ClassVar[str] = "if"
    # An input may be a sequence, or an optional that is empty.
    takes_containers: ClassVar[bool] = False

    # `with_parameters` sets these for each kind.
    _defaults: ClassVar[dict[str, object]]
    _positional: ClassVar[tuple[str, ...]]
    _required: ClassVar[tuple[str, ...]]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        values = vars(self)
        values.update(self._defaults)
        values.update(zip(self._positional, arguments, strict=False), **keywords)
        if len(arguments) > len(self._positional) or len(values) > len(self._defaults):
            raise TypeError(f"{type(self).__name__} takes only ({', '.join(self._defaults)})")
        for name in self._required:
            if values[name] is MISSING:
                raise TypeError(f"{type(self).__name__} needs its parameter '{name}'")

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
        """Return the kinds of dtype that the layer takes. Override it if parameters decide them."""
        return self.takes

    @property
    def kind(self) -> str:
        return type(self).__name__

    def label(self, inputs: Sequence[Any]) -> str:
        """Return the name that tables show for this layer on these input tensors."""
        return self.kind

    def dtype(self, *inputs: Any, **_: Any) -> DType | list[DType]:
        """Infer the output's dtype, or a list with one for each output."""
        first: DType = inputs[0].real_dtype
        return first

    def shape(self, *inputs: Any, **_: Any) -> Shape | list[Any]:
        """Infer the output's shape, or a list of them. Raise Unknown if only a run can tell."""
        raise Unknown

    def macs(self, inputs: Sequence[Any], output: Shape) -> Dim:
        """Count the multiply-accumulates of one run on these input tensors."""
        return 0

    @property
    def is_discontinuous(self) -> bool:
        """Return whether a change in an input's last bit can become a jump, as in a floor."""
        return False

    @property
    def singular_inputs(self) -> tuple[int, ...]:
        """Return the inputs whose last bit can make the result NaN or infinite, as in a root."""
        return ()

    def is_identity(self, inputs: Sequence[Any], output: Any) -> bool:
        """Return whether the layer changes nothing, if its output has the first input's dtype."""
        return False

    def rank(self, inputs: Sequence[Any]) -> int:
        """Return the rank of the data inputs once they are broadcast."""
        return int(max(tensor.rank for tensor in inputs[self.data_inputs] if tensor))

    def mixed_axes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """Return the axes of the data along which the layer combines or moves elements.

        Along every other axis, each index is treated alone and keeps its position.
        """
        return tuple(range(self.rank(inputs)))

    def follow_axis(
        self, inputs: Sequence[Any], axes: Sequence[int | None], shape: Shape
    ) -> int | None:
        """Return where an axis, such as the batch, lies in an output of this shape.

        `axes` has the axis's number in each input, or None for an input without it. The result is
        None if the layer mixes that axis.
        """
        rank, count = self.rank(inputs), len(inputs[self.data_inputs])
        data = [(t, axis) for t, axis in zip(inputs[:count], axes, strict=False) if t]
        aligned = {axis + rank - t.rank for t, axis in data if axis is not None}
        if len(aligned) != 1 or any(axis is not None for axis in axes[count:]):
            return None
        (followed,), mixed = aligned, self.mixed_axes(inputs)
        shared = [t.shape[::-1][rank - 1 - followed :][:1] for t, axis in data if axis is None]
        if followed in mixed or any(size != 1 for sizes in shared for size in sizes):
            return None
        return int(
            followed if len(shape) == rank else followed - sum(axis < followed for axis in mixed)
        )

    def infer(self, *inputs: Any) -> list[TensorInfo]:
        """Check the inputs, and infer each output's dtype and shape within the limits.

        Loading, planning and the reference backend all call this before they allocate.
        """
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
