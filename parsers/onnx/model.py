"""Parses an ONNX model's main graph, with its inputs, outputs and metadata.

An initializer that is also listed as an input stays a constant, so that it can be folded and
packed. It becomes an input only in a parse for a caller who feeds it.
"""

from ...runtime.network import Array, Builder, LayerError, Model, ModelError, TensorInfo, constant
from ..request import Request
from .blocked_layout import NCHWC_DOMAIN, resolve_layout
from .calls import check_expansion
from .file import read_model
from .operators.features import Maps
from .scope import ModelContext, Scope, opsets_of
from .tensors import as_text, check_names, to_info


def parse_onnx(request: Request, net: Builder) -> Model:
    proto, weights = read_model(request.files)
    if request.signature is not None:
        raise ModelError(f"there is no signature '{request.signature}': ONNX models have none")
    graph = proto.graph
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    check_expansion(graph, functions)
    context = ModelContext(request.files, request.operators, functions)
    scope = Scope(context, opsets_of(proto))
    check_names(*weights)
    if NCHWC_DOMAIN in scope.opsets:
        resolve_layout(graph, weights, request.files)
    scope.tensors.update((name, constant(value, name=name)) for name, value in weights.items())
    scope.declare(graph)
    check_names(*(entry.name for entry in (*graph.input, *graph.output)))
    input_names = []
    defaults: dict[str, Array | None] = {}
    overridable: dict[str, TensorInfo] = {}
    for declared in graph.input:
        name = declared.name
        if name in scope.tensors:
            # Before version 4, files had to list their weights as inputs too.
            if proto.ir_version >= 4 and (known := scope.tensors[name]) and known.value is not None:
                overridable[name] = known.info
            continue
        try:
            scope.tensors[name] = net.input(name, to_info(declared.type))
        except LayerError as error:
            raise ModelError(f"the input '{name}' cannot be read: {error}") from None
        input_names.append(name)
        if declared.type.HasField("optional_type"):
            defaults[name] = None
    for name in [name for name in overridable if name in net.shapes]:
        scope.tensors[name] = net.input(name, overridable.pop(name))
        input_names.append(name)
    output_names = [output.name for output in graph.output]
    outputs = scope.run(net, graph.node, output_names)
    metadata = {as_text(entry.key): as_text(entry.value) for entry in proto.metadata_props}
    if proto.producer_name:
        producer = f"{as_text(proto.producer_name)} {as_text(proto.producer_version)}"
        metadata.setdefault("producer", producer.strip())
    map_keys = {}
    for at, name in enumerate(output_names):
        if (node := outputs[at].producer) and isinstance(node.layer, Maps):
            map_keys[name], outputs[at] = node.layer.keys, node.operands[0]
    read = {tensor for node in net.nodes for tensor in node.inputs}
    net.nodes[:] = [n for n in net.nodes if not isinstance(n.layer, Maps) or n.output in read]
    parsed = net.finish(outputs)
    return Model(
        parsed,
        "onnx",
        input_names,
        output_names,
        defaults=defaults,
        overridable=overridable,
        map_keys=map_keys,
        metadata=metadata,
    )
