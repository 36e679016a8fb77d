"""LiteRT's Interpreter and SignatureRunner, with its arguments and its kinds of error.

Both hand their work to a `SubgraphRunner`. A signature is loaded when it is first asked for.
"""

import os
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._api import Network, load
from .._interfaces.internals import files_of, format_of, load_signature
from .._interfaces.shadowing import dependencies_visible
from ..parsers.files import split_path
from ..parsers.tflite.schema import File, Subgraph
from ..parsers.tflite.tensors import TensorParser
from ..runtime.network import Array, Error, UnsupportedError
from ._details import describe, describe_operator, from_text
from ._subgraph import SubgraphRunner, check_index


class OpResolverType(Enum):
    """These choose among LiteRT's kernels. BUILTIN_REF asks for their fixed-point rounding."""

    AUTO, BUILTIN, BUILTIN_REF, BUILTIN_WITHOUT_DEFAULT_DELEGATES = range(4)


class Delegate:
    def __init__(self, library: str, options: object = None) -> None:
        raise ValueError(f"Failed to load delegate from {library}: nncli takes no delegates")


def load_delegate(library: str, options: object = None) -> Delegate:
    return Delegate(library, options)


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        if model_path and model_content:
            raise ValueError("Can't both provide `model_path` and `model_content`")
        if not (source := model_content or (model_path and os.path.abspath(model_path))):
            raise ValueError("`model_path` or `model_content` must be specified.")
        if not model_content and not os.path.isfile(split_path(Path(str(source)))[0]):
            raise ValueError(f"Could not open '{model_path}'.")
        resolver = getattr(experimental_op_resolver_type, "name", None)
        if resolver not in OpResolverType.__members__:
            raise ValueError(
                f"Unrecognized passed in op resolver type: {experimental_op_resolver_type}"
            )
        if not isinstance(num_threads, int | None):
            raise ValueError("type of num_threads should be int")
        if num_threads is not None and num_threads < 1:
            raise ValueError("num_threads should >= 1")
        if experimental_delegates:
            raise ValueError("nncli takes no delegates")
        rounding = "tflite-micro" if resolver == "BUILTIN_REF" else "float"
        self._network = _loaded(
            partial(load, source, threads=num_threads or 1, rounding=rounding, strict=False)
        )
        self.experimental_compress_quantization_zero_points = (
            experimental_compress_quantization_zero_points
        )
        self._keeps_all = experimental_preserve_all_tensors
        self._file = File(files_of(self._network))
        self._main = SubgraphRunner(self._network, self._file, 0, self._keeps_all)
        self._subgraphs = {0: self._main}

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        if subgraph_index in self._subgraphs:
            return self._subgraphs[subgraph_index].view(tensor_index).copy()
        graph = self._graph(subgraph_index)
        check_index(tensor_index, graph.tensors)
        if stored := TensorParser(self._file, graph).stored(tensor_index):
            return from_text(stored.array).copy()
        raise ValueError(f"Subgraph {subgraph_index} has not been run by a signature runner")

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Return a function that gives a view, valid until the next `invoke` or allocation."""
        return lambda: self._main.view(tensor_index)[...]

    def reset_all_variables(self) -> None:
        self._main.reset()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index, 0) for index in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(index, 0) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        count = len(self._graph(subgraph_index).tensors)
        return [self._get_tensor_details(index, subgraph_index) for index in range(count)]

    def _graph(self, subgraph_index: int) -> Subgraph:
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise ValueError(f"subgraph_index is out of range: {subgraph_index}")
        return self._file.subgraph(subgraph_index)

    # Programs call LiteRT's underscored methods too, since nothing else lists the operators.
    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        index, entries = int(tensor_index), self._graph(subgraph_index).tensors
        check_index(index, entries)
        loaded = self._subgraphs.get(subgraph_index)
        details = describe(entries[index], index, loaded.shape(index) if loaded else None)
        parameters = details["quantization_parameters"]
        if self.experimental_compress_quantization_zero_points:
            zero_points = parameters["zero_points"]
            if (zero_points == zero_points[:1]).all():
                parameters["zero_points"] = zero_points[:1]
        return details

    def _get_op_details(self, op_index: int) -> dict[str, Any]:
        graph = self._file.subgraph(0)
        if not 0 <= op_index < len(graph.operators):
            raise ValueError("Invalid node index")
        return describe_operator(graph, int(op_index))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        return list(map(self._get_op_details, range(len(self._file.subgraph(0).operators))))

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                "inputs": dict(sorted(signature.inputs.items())),
                "outputs": dict(sorted(signature.outputs.items())),
            }
            for key, signature in self._file.signatures.items()
        }

    def num_subgraphs(self) -> int:
        return self._file.subgraph_count

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(indices) for side, indices in ports.items()}
            for key, ports in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        keys = self._network.signatures
        if signature_key is None and len(keys) != 1:
            raise ValueError(
                f"SignatureDef signature_key is None and model has {len(keys)} Signatures. "
                "None is only allowed when the model has 1 SignatureDef"
            )
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    def _runner_for(self, key: str) -> SubgraphRunner:
        if (number := self._file.signatures[key].subgraph) not in self._subgraphs:
            network = _loaded(partial(load_signature, self._network, key))
            self._subgraphs[number] = SubgraphRunner(network, self._file, number, self._keeps_all)
        return self._subgraphs[number]


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **rest: Any) -> None:
        if custom_op_registerers:
            raise ValueError(
                "nncli takes no compiled operators; supply each one with nncli.register_operator"
            )
        super().__init__(**rest)


class SignatureRunner:
    """A runner, from `get_signature_runner`, is called with a signature's inputs as keywords."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        ports = interpreter._get_full_signature_list().get(signature_key)
        if ports is None:
            raise ValueError(f'Invalid signature_key provided: "{signature_key}".')
        self._interpreter, self._subgraph = interpreter, interpreter._runner_for(signature_key)
        self._subgraph_index = interpreter._file.signatures[signature_key].subgraph
        self._inputs, self._outputs = ports["inputs"], ports["outputs"]

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        if len(inputs) != len(self._inputs):
            raise ValueError(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(self._inputs)} vs provided {len(inputs)}"
            )
        subgraph = self._subgraph
        for name, value in inputs.items():
            if name not in self._inputs:
                raise ValueError(f"Invalid Input name ({name}) for SignatureDef")
            subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        subgraph.allocate()
        for name, value in inputs.items():
            subgraph.set(self._inputs[name], value)
        subgraph.invoke()
        return {name: subgraph.view(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._outputs)

    def _details(self, indices: dict[str, int]) -> dict[str, dict[str, Any]]:
        details = self._interpreter._get_tensor_details
        return {name: details(index, self._subgraph_index) for name, index in indices.items()}


def _loaded(loader: Callable[[], Network]) -> Network:
    try:
        with dependencies_visible():
            network = loader()
    except Error as error:
        raise (RuntimeError if isinstance(error, UnsupportedError) else ValueError)(
            error
        ) from error
    if format_of(network) != "tflite":
        raise ValueError("The model is an ONNX file, not a TFLite one")
    return network
