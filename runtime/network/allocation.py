"""A layer's outputs are checked against the limits by shape inference, but temporaries are not.

Code that allocates a temporary whose size the model decides checks it here first.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from .types import TensorInfo


def check_array(shape: Iterable[int], dtype: DTypeLike, what: str) -> None:
    """Raise LimitError if such an array would exceed a limit. `what` names it in the message."""
    TensorInfo(np.dtype(dtype), tuple(map(int, shape))).check_size(what)
