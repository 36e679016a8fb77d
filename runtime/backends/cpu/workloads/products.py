"""What the algorithms for a packed convolution share: the layer as they see it, and their base.

Every kernel works on channels-last images of two spatial axes, so a signal is given a second axis
of size 1 here, once for all of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ....network import is_static, layers
from ...views import Sizes, View
from ..arguments.structs import Geometry
from ..formats import Format, Int16, int16
from ..formats.filters import Filters
from ..planning.planner import Planner

# This much may be counted on to stay in the first and in the second level of the cache.
L1_BYTES, L2_BYTES = 24 * 1024, 448 * 1024


def divide_up(a: int, b: int) -> int:
    return (a + (b - 1)) // b


class Convolution:
    """This is what load knows of a convolution over two axes, once its format is chosen."""

    def __init__(self, format: Format) -> None:
        self.format, self.node, self.machine = format, format.node, format.machine
        layer, shape = self.node.layer, format.weights.static_shape
        assert isinstance(layer, layers.Conv | layers.ConvTranspose)
        self.window, self.groups = layer.window, layer.groups
        # `channels` are the input channels of one group, and `taps` the window in the layer's rank.
        self.filters, self.taps, self.channels = shape[0], shape[1:-1], shape[-1]
        # A signal of few channels becomes one row, so that a run of its window is long.
        is_row = self.channels < 16 and isinstance(layer, layers.Conv)
        self._new_axis = None if len(self.taps) == 2 else 0 if is_row else 1
        self.kernel = self.planar(self.taps, 1)
        self.strides = self.planar(self.window.strides, 1)
        self.dilations = self.planar(self.window.dilations, 1)
        sizes = (self.node.output.info.shape or ())[1:-1]
        # These are the output's height and width, if the model fixes them.
        self.output_sizes = self.planar(sizes, 1) if sizes and is_static(sizes) else None

    @property
    def has_explicit_padding(self) -> bool:
        """Return whether the layer states a padding. One that keeps the size is not counted."""
        return isinstance(self.window.padding, tuple) and any(map(any, self.window.padding))

    @property
    def winograd_speedup(self) -> float:
        """Return what the format gains over float32 in Winograd's GEMMs."""
        is_int16 = isinstance(self.format, Int16)
        return int16.winograd_speedup_of(self.node, self.machine) if is_int16 else 1

    def planar(self, values: Sequence[int], filler: int, first: int = 0) -> Sizes:
        """Insert `filler` for the new axis, if there is one. The spatial axes start at `first`."""
        if self._new_axis is None:
            return tuple(values)
        return (*values[: first + self._new_axis], filler, *values[first + self._new_axis :])

    def unpacked_filters(self) -> Filters:
        return self.format.filters().as_image(self.kernel)

    def read(self, plan: Planner) -> tuple[View, View | None]:
        """Return the input as an image, and its RowQuantization if it has any."""
        x, quantization = self.format.read(plan)
        return plan.reshape(x, self.planar(x.shape, 1, 1)), quantization

    def dense_input(self, plan: Planner) -> View:
        return plan.dense(self.read(plan)[0])

    def geometry(self, plan: Planner, channels: int) -> Geometry:
        """Return this plan's sizes, for a kernel that sees this many input channels."""
        x, y = plan.shape(self.format.x), plan.shape(self.node.output)
        pads = self.planar([before for before, _ in self.window.pads(x[1:-1], self.taps)], 0)
        image, output = self.planar((*x[:-1], channels), 1, 1), self.planar(y, 1, 1)
        return Geometry.of(image, output, self.kernel, self.strides, self.dilations, pads)


class Algorithm(ABC):
    """An algorithm packs a convolution's weights when it is made, and adds its steps to plans."""

    def __init__(self, conv: Convolution) -> None:
        self.conv, self.format = conv, conv.format

    def suits(self, plan: Planner) -> bool:
        """Return whether it should compute this plan's sizes, or else the next cheapest should."""
        return True

    @abstractmethod
    def add(self, plan: Planner, y: View, residual: View | None) -> None:
        """Add the steps that compute the dense image y, each with its tiles and scratch size."""
