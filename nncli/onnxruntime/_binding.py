"""ONNX Runtime's IOBinding, which names a session's inputs and outputs before a run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..runtime.network import Array
from ._devices import check_device
from ._environment import ignore
from ._errors import Fail, InvalidArgument
from ._values import OrtValue, OrtValueVector, array_at

__all__ = ["IOBinding", "SessionIOBinding"]


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._names = {one.name for one in session.get_inputs()}
        self._names |= {one.name for one in session.get_overridable_initializers()}
        self._inputs: dict[str, Any] = {}
        # This is where the caller wants each output. With None, each run makes a new array.
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._names:
            raise RuntimeError(f"Failed to find NodeArg with name: {name} in the def list")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._targets[name], self._outputs[name] = None, OrtValue(None)
        elif element_type is None or shape is None:
            raise ValueError("with `buffer_ptr`, both `element_type` and `shape` must be given")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = (output._value for output in self._outputs.values())
        return [value.copy() if isinstance(value, np.ndarray) else value for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs.clear()

    synchronize_inputs = synchronize_outputs = ignore

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        """Run, and then copy the results to their targets, which are often inputs too."""
        try:
            if not self._targets:
                raise InvalidArgument.of("At least one output should be requested.")
            results = dict(zip(self._targets, run(list(self._targets), self._inputs), strict=True))
            bound = {name: value.numpy() for name, value in self._targets.items() if value}
            for name, target in bound.items():
                _check_target(name, target, results[name])
        except (Fail, InvalidArgument, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        for name, result in results.items():
            if name in bound:
                np.copyto(bound[name], result)
            else:
                self._outputs[name] = OrtValue(result)


SessionIOBinding = IOBinding


def _check_target(name: str, target: Array, result: Any) -> None:
    kind = getattr(result, "dtype", None), getattr(result, "shape", None)
    if kind != (target.dtype, target.shape):
        raise InvalidArgument.of(
            f"the output '{name}' is {kind[0]} {kind[1]}, "
            f"but is bound to {target.dtype} {target.shape}"
        )
