"""Converts an operator during a run, when its layers depend on a rank or value unknown at load.

The operator's ordinary converter is called again with the run's inputs as constants. So converters
may ask for any size or value, and need no second form for the rare dynamic case.
"""

from collections.abc import Callable, Sequence

from ..runtime.network import Builder, LayerError, NodeError, Tensor, TensorInfo, Unknown, Value
from ..runtime.network.errors import require
from ..runtime.network.graph import array_if_constant, constant, with_value
from ..runtime.network.layers.deferred import Deferred
from .unsupported import UnsupportedFormError

Inputs = Sequence[Tensor | None]


def defer(
    net: Builder,
    operator: str,
    convert: Callable[[Builder, Inputs], Inputs],
    inputs: Inputs,
    outputs: Sequence[TensorInfo],
) -> list[Tensor]:
    """Add a layer that converts with a run's inputs as constants, and evaluates the result."""
    evaluate, sources = net.evaluate, net.sources
    quantizations = [tensor.quantization if tensor else None for tensor in inputs]

    def run(*arrays: Value) -> list[Value]:
        if any(isinstance(array, list) for array in arrays):
            raise LayerError("it takes no sequence")
        late, pairs = Builder(evaluate), zip(arrays, quantizations, strict=True)
        late.sources = sources
        try:
            results = convert(late, [x if x is None else constant(x, None, q) for x, q in pairs])
        except NodeError as error:
            raise LayerError(error.cause) from None
        except UnsupportedFormError as error:
            raise LayerError(str(error)) from None
        except Unknown:
            raise LayerError("its outputs' ranks cannot be worked out") from None
        require(len(results) == len(outputs), f"it has {len(results)} outputs, not {len(outputs)}")
        values: dict[Tensor | None, Value] = {}

        def value_of(tensor: Tensor | None) -> Value:
            return values[tensor] if tensor in values else array_if_constant(tensor)

        for node in late.nodes:
            given = list(map(value_of, node.inputs))
            node.layer.infer(*map(with_value, node.inputs, given))
            values.update(zip(node.outputs, evaluate(node, given), strict=True))
        return list(map(value_of, results))

    return net.add_many(Deferred(operator, tuple(outputs), run), *inputs)
