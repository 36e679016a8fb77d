"""Asks the standard's operator schemas, in the `onnx` package, about a node.

They give the types of its attributes, the function body of an operator that has no converter, and
the outputs' types of one that cannot be converted.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx

from ...runtime.network import LayerError, Tensor, TensorInfo, Unknown, is_static
from ..unsupported import UnsupportedFormError
from .tensors import to_info, to_type


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def qualified(domain: str, name: str) -> str:
    return f"{domain}::{name}" if domain_of(domain) else name


def find_schema(node: onnx.NodeProto, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, opset, domain_of(node.domain))
    except onnx.defs.SchemaError:
        return None


def check_attributes(node: onnx.NodeProto, opset: int, all_known: bool) -> None:
    """Check the types of a node's attributes against its schema.

    With `all_known`, also refuse one that the schema lacks, since no converter will.
    """
    for attribute in node.attribute[:]:
        expected = _attribute_types(node.op_type, opset, node.domain).get(attribute.name)
        if expected is None and all_known and find_schema(node, opset):
            raise UnsupportedFormError(f"nncli does not cover its attribute '{attribute.name}'")
        if expected not in (None, attribute.type):
            kind = onnx.AttributeProto.AttributeType.Name(expected)
            raise LayerError(f"its attribute '{attribute.name}' should be of type {kind}")


@cache
def _attribute_types(operator: str, opset: int, domain: str) -> dict[str, Any]:
    schema = find_schema(onnx.NodeProto(op_type=operator, domain=domain), opset)
    return {name: int(a.type) for name, a in schema.attributes.items()} if schema else {}


def standard_function(
    node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int
) -> onnx.FunctionProto | None:
    """Return the function that defines this node in terms of other operators, if there is one."""
    schema = find_schema(node, opset)
    if schema is None:
        return None
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [to_type(t.info).SerializeToString() if t else b"" for t in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except Exception:  # The C++ side raises exception types of its own.
            body = b""
    elif schema.has_function:
        version = _nearest(schema.function_opset_versions, opset)
        body = schema.get_function_with_opset_version(version)
    else:
        return None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.node:
        if not all(is_static(t.info.shape) or t.info.sequence for t in inputs if t):
            raise Unknown  # The body may depend on a rank or a size.
        raise LayerError("its attributes do not fit its inputs")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def inferred_outputs(
    node: onnx.NodeProto, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]
) -> dict[str, TensorInfo]:
    """Return the types, by name, of the outputs that the standard's shape inference can tell."""
    schema = find_schema(node, opsets.get(domain_of(node.domain), 1))
    if schema is None:
        return {}
    types = {name: to_type(t.info) for name, t in zip(node.input, inputs, strict=True) if t}
    imports = [onnx.helper.make_opsetid(*pair) for pair in opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, opset_imports=imports)
        return {name: to_info(declared) for name, declared in found.items()}
    except Exception:  # It is only a hint, and the C++ side raises exception types of its own.
        return {}
