"""Describes a model's inputs, outputs and metadata in ONNX Runtime's terms.

They are read from the file's own declarations, which hold more than nncli's ports do. Outputs are
completed with the shapes that nncli has inferred.
"""

from dataclasses import dataclass
from typing import TypeAlias

import onnx

from .._api import Network, Port
from .._interfaces.internals import files_of
from ..parsers.onnx.file import read_outline
from ..parsers.onnx.tensors import as_text, to_info
from ..runtime.network import DType
from ._options import SessionOptions

__all__ = ["ModelMetadata", "NodeArg"]

Sizes: TypeAlias = list[int | str | None]

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _sizes: tuple[int | str | None, ...]

    @property
    def shape(self) -> Sizes:
        """Return the sizes, with a name or None for a free one. An unknown rank gives none."""
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def element_code(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def tensor_type(dtype: DType) -> str:
    return f"tensor({element_name(element_code(dtype))})"


def element_name(code: int) -> str:
    return str(onnx.TensorProto.DataType.Name(code)).lower()


def _type_name(declared: onnx.TypeProto) -> str:
    """Return the type as ONNX Runtime writes it, or an empty string if the file leaves it out."""
    match declared.WhichOneof("value"):
        case "optional_type":
            return f"optional({_type_name(declared.optional_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(declared.sequence_type.elem_type)})"
        case "map_type":
            keys, values = declared.map_type.key_type, declared.map_type.value_type
            return f"map({element_name(keys)},{_type_name(values)})"
    code = declared.tensor_type.elem_type
    return f"tensor({element_name(code)})" if code else ""


class Declarations:
    def __init__(self, network: Network, options: SessionOptions) -> None:
        model, self._options = read_outline(files_of(network)), options
        graph, ports = model.graph, {port.name: port for port in network.inputs}
        fed = [one for one in graph.input if one.name in ports or model.ir_version >= 4]
        self.feedable = {one.name: self._argument(one) for one in fed}
        self.dtypes = {one.name: to_info(one.type).dtype for one in fed}
        self.inputs = [self.feedable[name] for name in ports]
        self.overridable = [one for name, one in self.feedable.items() if name not in ports]
        inferred = {port.name: port for port in network.outputs}
        self.outputs = [self._argument(one, inferred[one.name]) for one in graph.output]
        self.metadata = ModelMetadata(
            producer_name=as_text(model.producer_name),
            graph_name=as_text(graph.name),
            domain=as_text(model.domain),
            description=as_text(model.doc_string),
            graph_description=as_text(graph.doc_string),
            version=model.model_version if model.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={as_text(x.key): as_text(x.value) for x in model.metadata_props},
        )

    def _argument(self, value: onnx.ValueInfoProto, inferred: Port | None = None) -> NodeArg:
        name, declared = _type_name(value.type), value.type
        if declared.HasField("optional_type"):
            declared = declared.optional_type.elem_type
        sizes = list(map(self._size, declared.tensor_type.shape.dim))
        if inferred and inferred.shape and "seq(" not in name:
            if len(sizes) != len(inferred.shape):
                sizes = [None] * len(inferred.shape)
            sizes = list(map(self._merged, sizes, inferred.shape))
        return NodeArg(
            value.name, name or (inferred and tensor_type(inferred.dtype)) or "", (*sizes,)
        )

    def _size(self, dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return int(dimension.dim_value)
        options, name = self._options, as_text(dimension.dim_param)
        by_name = options._sizes_by_name.get(name, name or None)
        return options._sizes_by_denotation.get(as_text(dimension.denotation).lower(), by_name)

    def _merged(self, declared: int | str | None, inferred: int | str) -> int | str | None:
        if isinstance(inferred, int):
            return inferred
        is_named = any(inferred in one.shape for one in self.inputs)
        fallback = self._options._sizes_by_name.get(inferred, inferred if is_named else None)
        return fallback if declared is None else declared
