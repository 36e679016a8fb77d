"""This layer is the hash that scikit-learn's FeatureHasher and HashingVectorizer use."""

import numpy as np

from ..graph import Tensor
from ..layer import with_parameters
from ..quantization import DType
from .elementwise import Pointwise


@with_parameters
class MurmurHash(Pointwise):
    """This layer gives MurmurHash3_x86_32 of each string's UTF-8, or of each number's bytes."""

    takes = "ifs"

    seed: int
    signed: bool

    @property
    def is_discontinuous(self) -> bool:
        return True

    def dtype(self, x: Tensor) -> DType:
        return np.dtype(np.int32 if self.signed else np.uint32)
