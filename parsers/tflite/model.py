"""Parses a TFLite model: it chooses the entry point, and names the inputs and outputs.

A tensor may have one name in its subgraph and another in a signature. An input answers to both.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...runtime.network import Builder, InputError, Model, ModelError
from ..files import ModelFiles
from ..flatbuffer import DamageError
from ..request import Request
from .calls import check_expansion
from .graph import SubgraphParser
from .metadata import add_metadata
from .schema import File, Signature, Subgraph


@contextmanager
def reading(files: ModelFiles) -> Iterator[File]:
    """Open a model's tables, and report any damage that is found in them with the file's name."""
    try:
        yield File(files)
    except DamageError as error:
        raise ModelError(f"'{files.path}' is a damaged TFLite file: {error}") from None


def parse_tflite(request: Request, net: Builder) -> Model:
    with reading(request.files) as file:
        model = _parse(file, request, net)
    if net.will_run and len(file.signatures) > 1:
        # The others may be loaded much later, and are then checked against what is read now.
        for stored in request.files.opened.values():
            stored.digest()
    return model


def tflite_operator_counts(files: ModelFiles) -> Counter[str]:
    with reading(files) as file:
        return Counter(entry.name for subgraph in file.subgraphs for entry in subgraph.operators)


def tflite_weight_files(files: ModelFiles) -> list[str]:
    try:
        return File(files).weight_files
    except DamageError:  # Parsing it will say so.
        return []


def tflite_signature_names(files: ModelFiles) -> list[str]:
    try:
        return list(File(files).signatures)
    except DamageError:  # Parsing it will say so.
        return []


def _parse(file: File, request: Request, net: Builder) -> Model:
    signature = _signature(file, request.signature)
    check_expansion(file, signature.subgraph)
    graph = SubgraphParser(file, signature.subgraph, request.operators)
    subgraph, chosen = graph.subgraph, request.signature is not None
    inputs = _names(subgraph, subgraph.inputs, signature.inputs if chosen else {}, "input")
    outputs = _names(subgraph, subgraph.outputs, signature.outputs if chosen else {}, "output")
    by_index = dict(zip(subgraph.inputs, inputs, strict=True))
    arguments = [
        net.input(name, graph.tensors.declared(index))
        for index, name in zip(subgraph.inputs, inputs, strict=True)
    ]
    model = Model(net.finish(graph.build(net, arguments)), "tflite", inputs, outputs)
    aliases = {subgraph.tensor(index).name: index for index in by_index} | signature.inputs
    taken = set(inputs)
    model.input_aliases = {
        alias: by_index[index]
        for alias, index in aliases.items()
        if alias and alias not in taken and index in by_index
    }
    model.example_shapes = {
        name: tuple(1 if size < 0 else size for size in subgraph.tensor(index).shape)
        for index, name in by_index.items()
    }
    model.indices = (*subgraph.inputs, *subgraph.outputs)
    model.signatures = list(file.signatures)
    add_metadata(model, file, describes_ports=signature.subgraph == 0)
    return model


def _signature(file: File, name: str | None) -> Signature:
    """Return the signature of this name, or without a name that of the first subgraph."""
    if name is None:
        first = (signature for signature in file.signatures.values() if signature.subgraph == 0)
        return next(first, Signature(0, {}, {}))
    if name not in file.signatures:
        known = ", ".join(f"'{key}'" for key in file.signatures) or "none"
        raise InputError(f"the model has no signature '{name}'; it has {known}")
    return file.signatures[name]


def _names(
    subgraph: Subgraph, indices: Sequence[int], preferred: dict[str, int], role: str
) -> list[str]:
    """Return a distinct name for each tensor, since files may leave names out or repeat them."""
    unused: dict[int, list[str]] = {}
    for name, index in reversed(preferred.items()):
        unused.setdefault(index, []).append(name)
    names: dict[str, None] = {}
    for position, index in enumerate(indices):
        name = unused[index].pop() if unused.get(index) else subgraph.tensor(index).name
        name = name or f"{role}_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)
