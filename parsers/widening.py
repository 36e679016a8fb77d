"""An operator on 16-bit floats computes its inner steps in float32, and rounds once."""

from collections.abc import Callable

from ..runtime.network import FLOAT32, Builder, DType, Tensor, constant, layers
from ..runtime.network.limits import spend
from ..runtime.network.types import is_half
from .deferral import Inputs


class Widener:
    def __init__(self) -> None:
        self._constants: dict[Tensor, Tensor] = {}  # many operators may read one table

    def convert(self, net: Builder, convert: Callable[[Inputs], Inputs], inputs: Inputs) -> Inputs:
        """Converts again, on wider inputs, if the operator took several steps that round."""
        mark, before = len(net.nodes), net.half_roundings
        results = convert(inputs)
        if net.half_roundings - before < 2 or not (_has_halves(inputs) and _has_halves(results)):
            return results
        ports = filter(None, (*inputs, *results))
        if any(t.info.sequence for t in ports) or not all(n.layer.pure for n in net.nodes[mark:]):
            return results
        del net.nodes[mark:]
        wide = convert([tensor and self._widened(net, tensor) for tensor in inputs])
        pairs = zip(wide, results, strict=True)
        return [_converted(net, new, old.dtype) if new and old else None for new, old in pairs]

    def _widened(self, net: Builder, x: Tensor) -> Tensor:
        if not is_half(x.dtype):
            return x
        if x.value is None:
            return _converted(net, x, FLOAT32)
        if x not in self._constants:
            if not x.name:  # a file's own weights account for their wider copies
                spend("folded_bytes", 2 * x.value.nbytes, "widening a constant")
            self._constants[x] = constant(x.value, FLOAT32, name=x.name)
        return self._constants[x]


def _converted(net: Builder, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else net.add(layers.Cast(dtype, implicit=True), x)


def _has_halves(tensors: Inputs) -> bool:
    return any(tensor and is_half(tensor.dtype) for tensor in tensors)
