"""Tests the Flex operators against NumPy, since LiteRT has no kernels for them."""

import math

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import nncli
from support.tflite_models import Graph, Op, assert_same, fed, floats, options, result, run, save

# These are AttrValue messages.
FLOAT, TRUE, MINUS_ONE = b"\x30\x01", b"\x28\x01", b"\x18" + b"\xff" * 9 + b"\x01"
ITEM = [-1, 3]


def flex(name, inputs, outputs=None, **attributes):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    pairs = (field(5, field(1, key.encode()) + field(2, x)) for key, x in attributes.items())
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(name)
        node = field(2, name.encode()) + b"".join(pairs)
        builder._WriteBlob(node, append_zero=True, type_=flexbuffers.Type.STRING)
    return Op(f"Flex{name}", inputs, outputs or variant(), bytes(builder.Finish()))


def variant():
    return result(extra={"type": schema.TensorType.VARIANT})


def chain(first, *steps):
    """Return a graph in which each step takes the list that the one before it gives."""
    ops = [first]
    for name, *inputs in steps:
        gives_list = name not in ("Stack", "Gather", "GetItem")
        settings = {"resize_if_index_out_of_bounds": TRUE} if name == "SetItem" else {}
        outputs = variant() if gives_list else result()
        ops.append(flex(f"TensorList{name}", [*ops[-1].outputs, *inputs], outputs, **settings))
    return Graph(*ops)


def reserved(count):
    return flex("TensorListReserve", [ITEM, count], element_dtype=FLOAT)


def test_erf():
    x = floats(5)
    got = run(Graph(flex("Erf", [fed(x)], result(), T=FLOAT)))
    assert_same(got, [np.float32(list(map(math.erf, x)))])


@pytest.mark.parametrize("optimize", [False, True])
def test_a_loop_reads_one_list_and_fills_another(optimize):
    def carried():
        return [result(np.int32), variant(), variant(), result(shape=(2, 3))]

    x, last = floats(4, 2, 3), carried()
    source, target = flex("TensorListFromTensor", [fed(x), ITEM]), reserved(5)
    first = [0, *source.outputs, *target.outputs, np.zeros((2, 3), np.float32)]
    loop = Op("WHILE", first, last, options("While", cond_subgraph_index=1, body_subgraph_index=2))
    stack = flex("TensorListStack", [last[2], ITEM], result(), num_elements=MINUS_ONE)
    seen, length = carried(), result(np.int32)
    test = Graph(
        flex("TensorListLength", [seen[1]], length),
        Op("LESS", [seen[0], length], result(bool)),
        inputs=seen,
    )
    (step, steps, states, state), later, row = (seen := carried()), carried(), result()
    body = Graph(
        flex("TensorListGetItem", [steps, step, ITEM], row),
        Op("ADD", [row, state], later[3]),
        flex("TensorListSetItem", [states, step, later[3]], later[2]),
        Op("ADD", [step, 1], later[0]),
        inputs=seen,
        outputs=[later[0], steps, *later[2:]],
    )
    got = run(Graph(source, target, loop, stack), test, body, optimize=optimize)
    assert_same(got, [np.concatenate([x.cumsum(0), np.zeros_like(x[:1])])])


def test_items_that_are_unset_read_as_zeros():
    x = floats(2, 2, 3)
    blank = np.zeros_like(x[0])
    empty = flex("EmptyTensorList", [ITEM, -1], element_dtype=FLOAT)
    scattered = flex("TensorListScatterV2", [fed(x), [2, 0], ITEM, -1])
    cases = [
        (chain(reserved(1), ("SetItem", 2, fed(x[0])), ("Stack", -1)), [blank, blank, x[0]]),
        (chain(reserved(2), ("GetItem", fed(1), [2, 3])), blank),
        (chain(empty, ("PushBack", fed(x[1])), ("Resize", 2), ("Stack", ITEM)), [x[1], blank]),
        (chain(scattered, ("Gather", [1, 2], ITEM)), [blank, x[0]]),
    ]
    for graph, expected in cases:
        assert_same(run(graph), [np.array(expected)])


def test_concat():
    x, y = floats(2, 2, 3), floats(1, 3)
    ops = chain(flex("TensorListFromTensor", [fed(x), ITEM]), ("PushBack", fed(y))).ops
    inputs = [*ops[-1].outputs, ITEM, np.int64([])]
    got = run(Graph(*ops, flex("TensorListConcatV2", inputs, [result(), result(np.int64)])))
    assert_same(got, [np.concatenate([*x, y]), np.int64([2, 2, 1])])


def test_pop_back():
    x, rest, item = floats(3, 2, 3), variant(), result()
    source = flex("TensorListFromTensor", [fed(x), ITEM])
    pop = flex("TensorListPopBack", [*source.outputs, ITEM], [rest, item])
    stack = flex("TensorListStack", [rest, ITEM], result())
    assert_same(run(Graph(source, pop, stack, outputs=[*stack.outputs, item])), [x[:2], x[2]])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([("GetItem", fed(2), [2, 3])], "a list of 2 has no item 2"),
        ([("Stack", ITEM)], "no item has a shape yet"),
        ([("SetItem", 0, fed(floats(4))), ("Stack", ITEM)], r"an item is \[4\]"),
        ([("Resize", fed(2**30)), ("Stack", ITEM)], "loop_turns"),
    ],
)
def test_a_misused_list_stops_the_run(steps, cause):
    with pytest.raises(nncli.Error, match=cause):
        run(chain(reserved(2), *steps))


def test_an_unknown_attribute_is_refused():
    with pytest.raises(nncli.UnsupportedError, match="its option 'fancy'"):
        nncli.load(save(Graph(flex("Erf", [fed(floats(2))], result(), fancy=TRUE))))
