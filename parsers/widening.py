"""Makes an operator on float16 or bfloat16 compute in float32, and round only its result.

An operator may become several layers. If each rounded to 16 bits, an inner result could overflow or
lose most of its digits, although the operator's own result fits.
"""

from collections.abc import Callable

from ..runtime.network import FLOAT32, Builder, DType, Tensor, constant, layers
from ..runtime.network.limits import spend
from ..runtime.network.types import is_16_bit_float
from .deferral import Inputs


class Widener:
    """A widener converts operators, and keeps one float32 copy of each constant that they read."""

    def __init__(self) -> None:
        self._constants: dict[Tensor, Tensor] = {}  # Many operators may read one table.

    def convert(self, net: Builder, convert: Callable[[Inputs], Inputs], inputs: Inputs) -> Inputs:
        """Convert an operator, and do so again on float32 inputs if several of its layers round."""
        mark, before = len(net.nodes), net.narrow_float_roundings
        results = convert(inputs)
        if net.narrow_float_roundings - before < 2 or not (
            _has_16_bit_floats(inputs) and _has_16_bit_floats(results)
        ):
            return results
        ports = filter(None, (*inputs, *results))
        if any(t.info.sequence for t in ports) or not all(n.layer.pure for n in net.nodes[mark:]):
            return results
        del net.nodes[mark:]
        wide = convert([tensor and self._widened(net, tensor) for tensor in inputs])
        pairs = zip(wide, results, strict=True)
        return [_converted(net, new, old.dtype) if new and old else None for new, old in pairs]

    def _widened(self, net: Builder, x: Tensor) -> Tensor:
        if not is_16_bit_float(x.dtype):
            return x
        if x.value is None:
            return _converted(net, x, FLOAT32)
        if x not in self._constants:
            if not x.name:  # The file's size already bounds the copies of its own weights.
                spend("folded_bytes", 2 * x.value.nbytes, "widening a constant")
            self._constants[x] = constant(x.array, FLOAT32, name=x.name)
        return self._constants[x]


def _converted(net: Builder, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else net.add(layers.Cast(dtype, implicit=True), x)


def _has_16_bit_floats(tensors: Inputs) -> bool:
    return any(tensor and is_16_bit_float(tensor.dtype) for tensor in tensors)
