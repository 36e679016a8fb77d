"""These layers sample a channels-last image at computed coordinates, or pool regions of it."""

from enum import Enum

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, differ
from ..types import INT64
from .convolution import Pool, Pooling
from .resize import Interpolation
from .window import Window


@with_parameters
class PoolIndices(Layer):
    """This layer gives the flat index of each window's maximum, as if x were channels-first."""

    kernel: tuple[int, ...]
    window: Window
    # With this, the first spatial axis varies fastest.
    column_major: bool = False

    def dtype(self, x: Tensor) -> DType:
        return INT64

    def shape(self, x: Tensor) -> Shape:
        return Pool(Pooling.MAX, self.kernel, self.window).shape(x)


class Outside(Enum):
    """This says what a sample beyond the image's border reads."""

    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


@with_parameters
class GridSample(Layer):
    """This layer samples an image at a grid of [batch, *positions, axes].

    Coordinates run from -1 to 1, and that of the last spatial axis comes first.
    """

    interpolation: Interpolation
    outside: Outside
    align_corners: bool

    def shape(self, x: Tensor, grid: Tensor) -> Shape:
        require(
            x.rank >= 3
            and grid.rank >= 2
            and not differ(grid.shape[-1], x.rank - 2)
            and not differ(grid.shape[0], x.shape[0]),
            "the grid needs the input's batch, and a coordinate for each spatial axis",
        )
        return (*grid.shape[:-1], x.shape[-1])


@with_parameters
class RegionPool(Layer):
    """A region pool reduces each region of interest to `size`.

    It takes an image, regions [count, 4] as x1, y1, x2, y2, and each region's batch index.
    """

    index_inputs = (2,)

    size: tuple[int, int]
    scale: float

    def shape(self, x: Tensor, regions: Tensor, batches: Tensor) -> Shape:
        require(x.rank == 4 and min(self.size) > 0, "it needs an image of rank 4, and a size")
        require(
            (regions.rank, batches.rank) == (2, 1)
            and not any(map(differ, regions.shape, (batches.shape[0], 4))),
            "it needs four coordinates and a batch index for each region",
        )
        require(batches.dtype.kind in "iu", "the batch indices must be integers")
        return (regions.shape[0], *self.size, x.shape[-1])


@with_parameters
class RoiAlign(RegionPool):
    """RoiAlign pools bilinear samples. A bin's side has `samples`, or with 0 one for each pixel."""

    pooling: Pooling
    samples: int
    half_pixel: bool


@with_parameters
class RoiMaxPool(RegionPool):
    """This layer takes the maximum of the whole pixels in each bin."""
