"""Transposed convolution as sub-pixel convolution.

An ordinary convolution of stride 1 computes every position within the layer's stride as a further
copy of the channels, and a view (a pixel shuffle) puts them in their places. So no zeros are
inserted into the input, and no outputs are scattered and added.
"""

from math import prod

from ....network import layers
from ...views import Sizes, View
from ..arguments.structs import Geometry
from ..formats import FloatFormat
from ..formats.base import PackedMatrix
from ..formats.filters import as_subpixel
from ..planning.planner import Planner
from .candidates import name_steps
from .direct import PackedGemm, Stage
from .packed import PackedWorkload
from .plain_conv import PlainConv, add_recompute
from .products import Convolution, divide_up


class SubpixelWorkload(PackedWorkload):
    def prepare(self) -> None:
        super().prepare()
        conv = self.conv = Convolution(self.format)
        layout = "subpixel", conv.strides, conv.dilations
        matrix, self.kernel = self.format.shared(layout, self._pack)
        self.gemm = PackedGemm("implicit_gemm", self.format, matrix)
        has_zeros = prod(self.kernel) * prod(conv.strides) > prod(conv.kernel)
        self.plain = None
        if has_zeros and isinstance(self.format, FloatFormat):
            self.plain = PlainConv.of(self.format, conv.kernel, transposed=True)

    def _pack(self) -> tuple[PackedMatrix, Sizes]:
        """Return the ordinary convolution's weights, and the height and width of its window."""
        filters = as_subpixel(self.conv.unpacked_filters(), self.conv.strides, self.conv.dilations)
        shape = filters.weights.shape
        return self.format.pack(filters, prod(shape[2:])), shape[1:3]

    def compute(self, plan: Planner, shape: Sizes, residual: View | None, source: object) -> View:
        conv, layer, start = self.conv, self.product.layer, plan.position
        assert isinstance(layer, layers.ConvTranspose)
        x = conv.dense_input(plan)
        before = layer.pads_before(plan.shape(self.x)[1:-1], conv.taps, shape[1:-1])
        top, left = conv.planar(before, 0)
        batch, height, width, channels = conv.planar(shape, 1, 1)
        stride_y, stride_x = conv.strides
        rows, columns = divide_up(top + height, stride_y), divide_up(left + width, stride_x)
        cells = plan.new((batch, rows, columns, self.gemm.columns), self.format.output_type)
        pads = self.kernel[0] - 1, self.kernel[1] - 1
        geometry = Geometry.of(x.shape, cells.shape, self.kernel, pads=pads)
        self.gemm.add(plan, Stage(self.gemm, geometry, x), cells, None)
        name_steps(plan, start, "subpixel")
        if self.plain:
            original = Geometry.of(x.shape, cells.shape, conv.kernel, conv.strides, conv.dilations)
            add_recompute(plan, self.plain, original, x, cells, self.gemm.epilogue)
        split = plan.reshape(cells, (batch, rows, columns, stride_y, stride_x, channels))
        split = split.transposed((0, 1, 3, 2, 4, 5))
        whole = plan.reshape(split, (batch, rows * stride_y, columns * stride_x, channels))
        kept = whole.sliced(1, top, height).sliced(2, left, width)
        return plan.reshape(kept, shape)
