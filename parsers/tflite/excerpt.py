"""Writes a TFLite file that has some operators of another, with all that they need.

It edits the source's own tables, so each kept operator, tensor and subgraph keeps every field,
whether or not nncli understands it.
"""

from collections.abc import Mapping, Sequence

from ...runtime.network import ModelError
from .editing import read_model, write_model
from .pruning import prune
from .schema import File, item

# This is a flatbuffer's limit, less room for the tables.
_MOST_WEIGHT_BYTES = 2**31 - 2**24
# These entries hold for any part of a model. Others may describe its ports, or number its tensors.
_KEPT_METADATA = (
    b"CONVERSION_METADATA",
    b"keep_stablehlo_constant",
    b"min_runtime_version",
    b"reduced_precision_support",
)


def write_excerpt(
    file: File,
    subgraph: int,
    operators: Sequence[int],
    ports: tuple[Sequence[int], Sequence[int]],
    names: Mapping[int, str],
    shapes: Mapping[int, tuple[int, ...]],
) -> bytes:
    """Return a model whose main subgraph has these operators of the file's `subgraph`.

    `ports` has its inputs and its outputs. They, `names` and `shapes` go by the tensors' indices
    in the file. Signatures are left out, since they name ports that the excerpt lacks.
    """
    model = read_model(file.files.model)
    main = item(model.subgraphs, subgraph, "subgraph")
    main.operators = [main.operators[index] for index in operators]
    main.inputs, main.outputs = ports
    for index in (*main.inputs, *main.outputs):
        tensor = item(main.tensors, index, "tensor")
        tensor.name = names[index].encode()
        if index in shapes:
            tensor.shape, tensor.shape_signature = shapes[index], None
    model.metadata = [entry for entry in model.metadata or () if entry.name in _KEPT_METADATA]
    model.signature_defs = None
    prune(file, model, [subgraph])
    if sum(len(x.data) for x in model.buffers if x.data is not None) > _MOST_WEIGHT_BYTES:
        raise ModelError("these layers hold over 2 GiB of weights; cut out fewer")
    return write_model(model)
