"""Transposed convolution as a GEMM and col2im.

The GEMM multiplies each input pixel by every tap of every filter, and col2im adds the results where
they overlap. That takes a pass more than subpixel.py does, but multiplies no zeros, and the taps
fill a vector where the filters are too few to.
"""

from math import inf, prod

import numpy as np

from ....network import layers
from ...views import Sizes, View
from ..arguments.structs import Epilogue, Geometry, Struct
from ..formats.base import PackedMatrix, as_rows
from ..formats.filters import Filters
from ..planning.planner import Planner
from .direct import PackedGemm
from .packed import PackedWorkload
from .products import Convolution


class Col2imArgs(Struct):
    cells: View  # as [batch, height, width, taps, filters]
    y: View
    geometry: Geometry  # whose channels are the filters
    epilogue: Epilogue


class Col2imWorkload(PackedWorkload):
    def prepare(self) -> None:
        super().prepare()
        self.conv = Convolution(self.format)
        matrix = self.format.shared("col2im", self._pack)
        # The layer's epilogue has to wait for the sums, so the GEMM's does nothing.
        zeros = self.format.by_column(0, matrix.output_channels)
        self.gemm = PackedGemm(
            "gemm", self.format, matrix, Epilogue(bias=zeros, low=-inf, high=inf)
        )
        self.epilogue = self.format.float_epilogue(np.arange(self.conv.filters))

    def _pack(self) -> PackedMatrix:
        by_tap = self.conv.unpacked_filters().weights.transpose(1, 2, 0, 3)
        channels = self.conv.channels
        return self.format.pack(Filters.of(by_tap.reshape(-1, 1, 1, channels)), channels)

    def compute(self, plan: Planner, shape: Sizes, residual: View | None, source: object) -> View:
        conv, layer = self.conv, self.product.layer
        assert isinstance(layer, layers.ConvTranspose)
        x, y = conv.read(plan)[0], plan.new(shape)
        cells = plan.new((prod(x.shape[:-1]), self.gemm.columns))
        self.gemm.add_rows(plan, as_rows(plan, x), cells, None, None)
        pads = conv.planar(layer.pads_before(plan.shape(self.x)[1:-1], conv.taps, shape[1:-1]), 0)
        image, output = (*x.shape[:-1], conv.filters), conv.planar(shape, 1, 1)
        geometry = Geometry.of(image, output, conv.kernel, conv.strides, conv.dilations, pads)
        args = Col2imArgs(cells=cells, y=y, geometry=geometry, epilogue=self.epilogue)
        plan.step("col2im", args, plan.tiles(cells.size + y.size, prod(output[:2])))
        return y
