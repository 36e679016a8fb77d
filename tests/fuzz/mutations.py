"""Mutates a model but keeps its structure, so that it gets past a parser's first checks."""

import math

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from google.protobuf.message import Message

SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 17]
LARGE = [127, 128, 255, 256, 1000, 2**15, 2**16, 2**20, 2**30, 2**31 - 1, -(2**31), -(2**20)]
HUGE = [2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-9, 1e-44, 1e4, 1e9, 3e38, -3e38, math.inf, -math.inf]
TYPES = ["f4", "f8", "f2", "i1", "u1", "i2", "i4", "i8", "u8", "?", "c8"]
WORDS = ["", "..", "SAME_UPPER", "SAME_LOWER", "VALID", "reflect", "wrap", "linear", "cubic"]


def integer(rng, old=0, wide=True):
    choices = rng.choice([SMALL, SMALL, [old - 1, old + 1, old * 2, -old], LARGE, HUGE])
    return rng.choice(choices if wide or choices is not HUGE else LARGE)


def real(rng):
    return rng.choice([*FLOATS, math.nan])


def overwrite(data, rng, offsets=None):
    """Replace one aligned number with a boundary value, or flip one of its bits."""
    if not data:
        return data
    width = rng.choice([1, 1, 2, 4, 4, 4, 4, 8])
    at = rng.choice(offsets or range(len(data))) // width * width
    old = int.from_bytes(data[at : at + width], "little")
    new = old ^ 1 << rng.randrange(8 * width) if rng.random() < 0.3 else integer(rng, old)
    word = (new % 256**width).to_bytes(width, "little")
    return (data[:at] + word + data[at + width :])[: len(data)]


def _edit_list(items, rng, new):
    """Drop, repeat, swap or replace an item."""
    choice = rng.randrange(6) if items else None
    at = rng.randrange(len(items) or 1)
    if choice == 0:
        del items[at]
    elif choice == 1:
        items.insert(at, items[at])
    elif choice == 2:
        other = rng.randrange(len(items))
        items[at], items[other] = items[other], items[at]
    elif new is not None:
        items[at : at + 1] = [new(items[at] if items else 0)]
    return items


def _edit_array(array, rng):
    """Return the array with another element, shape or dtype."""
    choice = rng.randrange(4)
    if choice == 0:
        shape = _edit_list(list(array.shape), rng, lambda _: rng.randrange(5))
        return np.resize(array, shape) if math.prod(shape) < 4096 else array
    if choice == 1:
        return array.astype(rng.choice(TYPES))
    array = array.copy()
    new = real(rng) if array.dtype.kind == "f" else integer(rng)
    array.flat[rng.randrange(array.size)] = np.array(new).astype(array.dtype)
    return array


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from messages_in(item)


def _edit_field(message, rng, words):
    used = [field for field, _ in message.ListFields()]
    field = rng.choice(used if used and rng.random() < 0.85 else message.DESCRIPTOR.fields)

    def new(old):
        if field.type == field.TYPE_STRING:
            return rng.choice(words)
        if field.type == field.TYPE_BYTES:
            return overwrite(old, rng) if old and rng.random() < 0.5 else rng.choice(WORDS).encode()
        if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            return real(rng)
        return rng.randrange(27) if field.name.endswith("type") else integer(rng, old)

    value = getattr(message, field.name)
    if hasattr(value, "extend"):
        items = _edit_list(list(value), rng, None if field.message_type else new)
        del value[:]
        value.extend(items)
    elif field.message_type or rng.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, new(value))


def _add_attribute(node, rng):
    """Set an attribute that the standard gives this operator."""
    name, kind = rng.choice(sorted(onnx.defs.get_schema(node.op_type).attributes.items()))
    value = {
        "INT": integer(rng),
        "INTS": [integer(rng) for _ in range(rng.choice([1, 2, 2, 3, 4]))],
        "FLOAT": real(rng),
        "STRING": rng.choice(WORDS),
    }[kind.type.name]
    others = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, onnx.helper.make_attribute(name, value)])


def _append_node(graph, rng, operators):
    """Append a node, so that the optimizer and the planner meet pairs of operators."""
    output = rng.choice(graph.output)
    known = [entry.name for entry in (*graph.input, *graph.initializer, *graph.output)]
    operator = rng.choice(operators)
    others = rng.choices(known, k=max(onnx.defs.get_schema(operator).min_input - 1, 0))
    graph.node.append(onnx.helper.make_node(operator, [output.name, *others], [output.name + "+"]))
    output.name += "+"


def _loosen(declared, rng):
    """Free a size or a rank, so that a check that needs it is put off until the run."""
    if rng.random() < 0.5:
        declared.ClearField("shape")
    else:
        rng.choice(declared.shape.dim).dim_param = "n"


_OPERATORS = sorted({entry.name for entry in onnx.defs.get_all_schemas() if not entry.domain})


def _edit_onnx(model, rng):
    messages = list(messages_in(model))
    nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
    choice = rng.randrange(13)
    if choice < 3:
        tensor = rng.choice([one for one in messages if isinstance(one, onnx.TensorProto)])
        if tensor.data_location == tensor.DEFAULT:
            array = _edit_array(onnx.numpy_helper.to_array(tensor), rng)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    elif choice < 5:
        _add_attribute(rng.choice(nodes), rng)
    elif choice == 5:
        rng.choice(nodes).op_type = rng.choice(_OPERATORS)
    elif choice == 6:
        _append_node(model.graph, rng, _OPERATORS)
    elif choice == 7:
        _loosen(rng.choice(model.graph.input).type.tensor_type, rng)
    else:
        kind = rng.choice(sorted({message.DESCRIPTOR.name for message in messages}))
        names = [name for node in nodes for name in (*node.input, *node.output, node.op_type)]
        chosen = rng.choice([one for one in messages if one.DESCRIPTOR.name == kind])
        _edit_field(chosen, rng, [*names, "", ".."])


def _tables(table):
    yield table
    for value in vars(table).values():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _tables(item)


def _edit_tensor(model, tensor, rng):
    """Edit a tensor, so that a constant's data changes with its shape and dtype."""
    buffer = model.buffers[tensor.buffer]
    names = {number: name for name, number in vars(schema.TensorType).items()}
    shape = [] if tensor.shape is None else list(tensor.shape)
    dtype = np.dtype(names[tensor.type].lower())
    if buffer.data is None:
        array = _edit_array(np.broadcast_to(np.zeros((), dtype), np.minimum(shape, 64)), rng)
    else:
        array = _edit_array(np.frombuffer(bytes(buffer.data), dtype).reshape(shape), rng)
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
    tensor.shape, tensor.type = array.shape, getattr(schema.TensorType, array.dtype.name.upper())


def _edit_tflite(model, rng):
    tables = list(_tables(model))
    kinds = sorted({type(table).__name__ for table in tables} - {"BufferT", "ModelT"})
    choice = rng.randrange(11)
    if choice == 10:
        tensor = model.subgraphs[0].tensors[rng.choice(model.subgraphs[0].inputs)]
        tensor.shapeSignature = [rng.choice([size, -1]) for size in tensor.shape]
        return
    if choice < 3:
        _edit_tensor(model, rng.choice(rng.choice(model.subgraphs).tensors), rng)
        return
    if choice == 3:
        code = rng.choice(model.operatorCodes)
        code.deprecatedBuiltinCode, code.builtinCode = 0, rng.randrange(210)
        return
    kind = rng.choice(kinds + [kind for kind in kinds if "Options" in kind] * 2)
    table = rng.choice([table for table in tables if type(table).__name__ == kind])
    name, old = rng.choice([item for item in vars(table).items() if item[1] is not None])

    def new(old):
        if isinstance(old, bool):
            return not old
        return real(rng) if isinstance(old, float) else integer(rng, old, wide=False)

    if name == "customOptions":
        value = list(overwrite(bytes(old), rng))
    elif isinstance(old, np.ndarray):
        value = _edit_list(old.tolist(), rng, new)
    elif isinstance(old, list):
        value = _edit_list(old, rng, None)
    else:
        value = new(old) if isinstance(old, int | float) else None
    setattr(table, name, value)


def unpack_tflite(data):
    """Unpack a model, but refuse a count that is too large, which the schema's reader believes."""

    def length(table, offset):
        count = original(table, offset)
        if count > len(data):
            raise ValueError("a vector is longer than the file")
        budget[0] -= count
        if budget[0] < 0:
            raise ValueError("the vectors are longer than the file")
        return count

    original, budget = flatbuffers.Table.VectorLen, [8 * len(data)]
    flatbuffers.Table.VectorLen = length
    try:
        return schema.ModelT.InitFromPackedBuf(data)
    finally:
        flatbuffers.Table.VectorLen = original


def pack_tflite(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


_FORMATS = {
    "onnx": (onnx.ModelProto.FromString, _edit_onnx, onnx.ModelProto.SerializeToString),
    "tflite": (unpack_tflite, _edit_tflite, pack_tflite),
}


def mutate(format, data, rng):
    unpack, edit, pack = _FORMATS[format]
    if rng.random() < 0.15:
        return overwrite(data, rng)
    try:
        model, wanted = unpack(data), rng.choice([1, 1, 2, 3])
        for _ in range(12):
            try:
                with np.errstate(all="ignore"):
                    edit(model, rng)
            except Exception:  # The edit does not suit this model, so another is drawn.
                continue
            if not (wanted := wanted - 1):
                break
        return pack(model)
    except Exception:  # It is too damaged to take apart, or to put together.
        return overwrite(data, rng)
