"""LiteRT's Interpreter and SignatureRunner, with its arguments and its kinds of error.

Both hand their work to a `SubgraphRunner`. A signature is loaded when it is first asked for.
"""

import os
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._api import Network, load
from .._interfaces.internals import files_of, format_of, load_signature
from ..parsers.tflite.schema import File, Signature
from ..runtime.network import Array, Error, UnsupportedError
from ._details import describe
from ._subgraph import SubgraphRunner


class OpResolverType(Enum):
    """These choose among LiteRT's kernels, and have no effect here."""

    AUTO, BUILTIN, BUILTIN_REF, BUILTIN_WITHOUT_DEFAULT_DELEGATES = range(4)


def load_delegate(library: str, options: object = None) -> NoReturn:
    raise ValueError(f"Failed to load delegate from {library}: nncli takes no delegates")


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
        if num_threads is not None and num_threads < 1:
            raise ValueError("num_threads should >= 1")
        if experimental_delegates:
            raise ValueError("nncli takes no delegates")
        self._network = _loaded(partial(load, source, threads=num_threads or 1, strict=False))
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
        if subgraph_index not in self._subgraphs:
            raise ValueError(f"Subgraph {subgraph_index} has not been run by a signature runner")
        return self._subgraphs[subgraph_index].view(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Return a function that gives a view, valid until the next `invoke` or allocation."""
        return lambda: self._main.view(tensor_index)[...]

    def reset_all_variables(self) -> None:
        self._main.reset()

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise ValueError(f"subgraph_index is out of range: {subgraph_index}")
        entries = self._file.subgraph(subgraph_index).tensors
        if loaded := self._subgraphs.get(subgraph_index):
            return list(map(loaded.details, range(len(entries))))
        return [describe(entry, index, None) for index, entry in enumerate(entries)]

    def num_subgraphs(self) -> int:
        return self._file.subgraph_count

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        keys = self._network.signatures
        if signature_key is None and len(keys) != 1:
            raise ValueError(
                f"SignatureDef signature_key is None and model has {len(keys)} Signatures. "
                "None is only allowed when the model has 1 SignatureDef"
            )
        key = keys[0] if signature_key is None else signature_key
        if key not in keys:
            raise ValueError(f'Invalid signature_key provided: "{key}".')
        signature = self._file.signatures[key]
        if (number := signature.subgraph) not in self._subgraphs:
            network = _loaded(partial(load_signature, self._network, key))
            self._subgraphs[number] = SubgraphRunner(network, self._file, number, self._keeps_all)
        return SignatureRunner(self._subgraphs[number], signature)


class SignatureRunner:
    """A runner, from `get_signature_runner`, is called with a signature's inputs as keywords."""

    def __init__(self, subgraph: SubgraphRunner, signature: Signature) -> None:
        self._subgraph = subgraph
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))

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
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


def _loaded(loader: Callable[[], Network]) -> Network:
    try:
        network = loader()
    except Error as error:
        raise (RuntimeError if isinstance(error, UnsupportedError) else ValueError)(
            error
        ) from error
    if format_of(network) != "tflite":
        raise ValueError("The model is an ONNX file, not a TFLite one")
    return network
