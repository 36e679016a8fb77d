"""These layers are convolutions and pools, over any number of spatial axes.

Tensors are channels-last, [batch, *spatial, channels], so that kernels find a pixel's channels side
by side. The ONNX parser wraps these layers in Transposes, which the optimizer cancels.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from ..errors import require
from ..graph import Tensor
from ..layer import UNBOUNDED, Bounds, with_parameters
from ..shapes import Dim, Shape, differ, fits, product, show, unknown_sizes
from .traits import Clamping, Dynamic, Inputs, Weighted
from .window import Same, Window


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Return x, or a stand-in of this rank if x's own rank is unknown.

    Weights are packed at load, so their checks cannot wait for a run to tell the rank.
    """
    return Tensor(x.info._replace(shape=unknown_sizes(rank))) if x.info.shape is None else x


def _check_filter(x: Tensor, weights: Tensor, bias: Tensor | None, groups: int) -> None:
    require(x.rank == weights.rank >= 3, "the input and the weights need one rank, of 3 or more")
    require(groups > 0, "the number of groups must be positive")
    filters, expected = weights.shape[0], weights.shape[-1] * groups
    require(
        not differ(x.shape[-1], expected),
        f"the input has {x.shape[-1]} channels but the weights expect {expected}",
    )
    require(
        not isinstance(filters, int) or filters % groups == 0,
        f"{filters} filters do not divide into {groups} groups",
    )
    check_bias(bias, filters)


def check_bias(bias: Tensor | None, channels: Dim) -> None:
    if bias is not None and not fits((channels,), bias.info.shape):
        require(False, f"the bias is {show(bias.shape)} but there are {channels} output channels")


class Windowed(Clamping):
    """A windowed layer slides a window over the spatial axes."""

    window: Window

    def taps(self, inputs: Sequence[Any]) -> Shape:
        """Return the window's size along each spatial axis, as far as that is known."""
        return (inputs[1].info.shape or ())[1:-1]

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return tuple(range(1, self.rank(inputs)))


@with_parameters
class Conv(Windowed, Weighted):
    """A convolution has weights of [filters, *kernel, channels / groups], and an optional bias.

    A depthwise convolution is one with a group for each channel.
    """

    window: Window
    groups: int = 1
    clamp: Bounds = UNBOUNDED
    dynamic: Dynamic | None = None  # A convolution takes only PER_TENSOR.

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return (0,) * bool(self.dynamic) + super().mixed_axes(inputs)

    def label(self, inputs: Sequence[Tensor]) -> str:
        weights = inputs[1].info.shape
        return "DepthwiseConv" if self.groups > 1 and weights and weights[-1] == 1 else "Conv"

    def shape(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        x = with_rank(x, weights.rank)
        _check_filter(x, weights, bias, self.groups)
        sizes = self.window.output_sizes(x.shape[1:-1], weights.shape[1:-1])
        return (x.shape[0], *sizes, weights.shape[0])

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        return product(output) * product(inputs[1].shape[1:])


@with_parameters
class ConvTranspose(Windowed, Weighted):
    """A transposed convolution scatters each input position over a window of the output.

    Input position i adds tap k to output position i * stride + k * dilation - pad before. Weights
    are laid out as for Conv. A fourth input gives the output's spatial sizes; without it, Same
    padding makes them the input's times the stride.
    """

    sizing_inputs = (3,)

    window: Window
    groups: int = 1
    output_padding: tuple[int, ...] = ()
    clamp: Bounds = UNBOUNDED

    def shape(
        self, x: Tensor, weights: Tensor, bias: Tensor | None = None, sizes: Tensor | None = None
    ) -> Shape:
        x = with_rank(x, weights.rank)
        _check_filter(x, weights, bias, self.groups)
        self.window.check(weights.shape[1:-1])
        require(
            len(self.output_padding) in (0, x.rank - 2)
            and min(self.output_padding, default=0) >= 0,
            "the output padding needs a size for each spatial axis, and none may be negative",
        )
        if sizes is not None:
            spatial = sizes.dims
            require(len(spatial) == x.rank - 2, "the output size has the wrong number of axes")
        elif isinstance(self.window.padding, Same):
            spatial = tuple(n * s for n, s in zip(x.shape[1:-1], self.window.strides, strict=True))
        else:
            spatial = tuple(
                self._uncropped_size(axis, x.shape[axis + 1], weights.shape[axis + 1]) - sum(pads)
                for axis, pads in enumerate(self.window.padding)
            )
        require(all(not isinstance(n, int) or n >= 0 for n in spatial), "the pads leave no output")
        return (x.shape[0], *spatial, weights.shape[0])

    def _uncropped_size(self, axis: int, size: Dim, kernel: Dim) -> Dim:
        extra = self.output_padding[axis] if self.output_padding else 0
        window = self.window
        return (size - 1) * window.strides[axis] + (kernel - 1) * window.dilations[axis] + 1 + extra

    def pads_before(
        self, sizes: Sequence[int], kernel: Sequence[int], output: Sequence[int]
    ) -> list[int]:
        """Return how many positions are cropped from the start of each spatial axis."""
        padding = self.window.padding
        if not isinstance(padding, Same):
            return [before for before, _ in padding]
        uncropped = [
            self._uncropped_size(axis, *pair)
            for axis, pair in enumerate(zip(sizes, kernel, strict=True))
        ]
        return [
            padding.split(max(full - size, 0))[0]
            for full, size in zip(uncropped, output, strict=True)
            if isinstance(full, int)
        ]

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        return product(inputs[0].shape[:-1]) * product(inputs[1].shape)


class Pooling(Enum):
    MAX = "Max"
    AVERAGE = "Average"
    L2 = "L2"  # This is the root of the mean square.


@with_parameters
class Pool(Windowed):
    takes_quantized = True
    importance = 4

    pooling: Pooling
    kernel: tuple[int, ...]
    window: Window
    # With this, padding counts as zeros in an average. A ceiling window's overhang never does.
    count_padding: bool = False
    clamp: Bounds = UNBOUNDED

    @property
    def kind(self) -> str:
        return f"{self.pooling.value}Pool"

    def shape(self, x: Tensor) -> Shape:
        rank = len(self.kernel) + 2
        x = with_rank(x, rank)
        require(x.rank == rank, f"a window of {show(self.kernel)} needs an input of rank {rank}")
        return (x.shape[0], *self.window.output_sizes(x.shape[1:-1], self.kernel), x.shape[-1])

    def taps(self, inputs: Inputs) -> Shape:
        return self.kernel

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        padding = self.window.padding
        unpadded = isinstance(padding, Same) or not any(map(any, padding))
        linear = self.pooling is not Pooling.L2 and self.clamp == UNBOUNDED
        return unpadded and linear and set(self.kernel + self.window.strides) == {1}
