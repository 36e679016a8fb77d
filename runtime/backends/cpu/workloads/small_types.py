"""Runs casts from and to the small dtypes: 8-bit floats, and those of 4 and 2 bits.

There are many such dtypes, each with its own rounding and saturation, and they are rare. So they
have no kernels: a cast is a gather from a table that the reference backend fills in. Any other cast
is an elementwise program.
"""

from functools import cache

import numpy as np

from ....network import FLOAT32, INT32, Node, Tensor, layers
from ....network.layers import Op
from ....network.types import kind_of
from ...reference import evaluate
from ...views import View
from ..arguments.elementwise_program import ElementwiseProgram
from ..arguments.storage import has_kernel_dtype, to_storage
from ..planning.planner import Planner, view_of
from .base import Workload, workload
from .elementwise import ElementwiseWorkload
from .indexing import add_take

_UINT8 = np.dtype(np.uint8)


def _is_small(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize == 1 and not has_kernel_dtype(tensor) and not tensor.quantization


@workload(layers.Cast)
class CastWorkload(Workload[layers.Cast]):
    """A small dtype is looked up by its byte, and an integer result by the input's low byte.

    For a float result, the input is looked up by the top 16 bits of its float32, with a sticky bit:
    the last of them is set if any lower one is. With so few digits to keep, that rounds as the
    whole number would.
    """

    @staticmethod
    def refusal(node: Node) -> str | None:
        uses_table = CastWorkload.variant(node) is CastWorkload
        return None if uses_table else ElementwiseWorkload.refusal(node)

    @classmethod
    def variant(cls, node: Node) -> type[Workload[layers.Cast]]:
        tensors = node.operands[0], node.output
        plain = all(_is_small(t) or (has_kernel_dtype(t) and not t.quantization) for t in tensors)
        return cls if plain and any(map(_is_small, tensors)) else ElementwiseWorkload.variant(node)

    def prepare(self) -> None:
        x, self.by_floats = self.x, False
        if _is_small(x):
            keys = np.arange(256, dtype=_UINT8).view(x.dtype)
        elif kind_of(self.y.dtype) != "f":
            keys = np.arange(256)
        else:
            keys, self.by_floats = (np.arange(2**16, dtype=np.uint32) << 16).view(FLOAT32), True
        source = Tensor(x.info._replace(dtype=keys.dtype, shape=keys.shape))
        (results,) = evaluate(Node(self.layer, [source], [self.y]), [keys])
        self.table = view_of(self.store.hold(to_storage(np.asarray(results))))

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, add_take(plan, self.table, 0, self._keys(plan, plan.view(self.x))))

    def _keys(self, plan: Planner, x: View) -> View:
        if not self.by_floats:
            low = x._replace(dtype=_UINT8) if _is_small(self.x) else plan.cast(x, _UINT8)
            return plan.cast(low, INT32)
        bits = plan.cast(x, FLOAT32)._replace(dtype=INT32)
        mask, shift = plan.number(0xFFFF, INT32), plan.number(16, INT32)
        return plan.compute(_top_bits(), [bits, mask, shift], x.shape)


@cache
def _top_bits() -> ElementwiseProgram:
    """Return the program that takes an int32's top 16 bits, with a sticky bit for the rest."""
    program = ElementwiseProgram(INT32, INT32, INT32)
    bits, mask, shift = program.inputs
    carried = program.binary(Op.ADD, program.binary(Op.AND, bits, mask), mask)
    top = program.binary(Op.SHIFT_RIGHT, program.binary(Op.OR, bits, carried), shift)
    return program.finish(program.binary(Op.AND, top, mask))
