"""This workload does dynamic time warping. The cells of an antidiagonal are computed together."""

import numpy as np

from ...network import Array
from ...network.layers.alignment import DynamicTimeWarping
from .registry import workload


@workload(DynamicTimeWarping)
def dynamic_time_warping(layer: DynamicTimeWarping, costs: Array) -> Array:
    rows, columns = costs.shape
    totals = np.full((rows + 1, columns + 1), np.inf, costs.dtype)
    totals[0, 0] = 0
    goes_down, goes_right = np.empty((2, rows, columns), bool)
    for diagonal in range(rows + columns - 1):
        i = np.arange(max(0, diagonal - columns + 1), min(rows, diagonal + 1))
        j = diagonal - i
        corner, above, left = totals[i, j], totals[i, j + 1], totals[i + 1, j]
        from_corner, from_above = (
            (corner < above) & (corner < left),
            (above < corner) & (above < left),
        )
        goes_down[i, j], goes_right[i, j] = from_corner | from_above, ~from_above
        totals[i + 1, j + 1] = costs[i, j] + np.select(
            [from_corner, from_above], [corner, above], left
        )
    # Whatever the costs, even NaN, the path stays within the matrix.
    goes_down[:, 0], goes_right[:, 0] = True, False
    goes_down[0], goes_right[0] = False, True
    path = [(rows - 1, columns - 1)]
    while any(cell := path[-1]):
        path.append((cell[0] - int(goes_down[cell]), cell[1] - int(goes_right[cell])))
    return np.array(path[::-1], np.int32).T
