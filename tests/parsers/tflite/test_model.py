"""Tests names, signatures, shapes, metadata, and files that are wrong."""

import io
import tracemalloc
import zipfile

import flatbuffers
import numpy as np
import pytest

import nncli
from nncli.runtime.network import Error, InputError, ModelError
from support.tflite_models import (
    SAME,
    Graph,
    Op,
    assemble,
    codes,
    const,
    fed,
    floats,
    load,
    options,
    pack,
    result,
    run,
    save,
    write,
)

ONE, TWO = np.float32([1]), np.float32([2])


def two_signatures():
    x, y = fed(ONE, name="arg0"), fed(ONE, name="arg1")
    total, difference = (
        Op("ADD", [x, y], result(name="call:1")),
        Op("SUB", [x, y], result(name="call:0")),
    )
    first = Graph(total, difference, outputs=total.outputs + difference.outputs)
    signatures = {"negate": (1, ["value"], ["negative"]), "both": (0, ["x", "y"], ["sum", "less"])}
    return save(first, Graph(Op("NEG", [fed(ONE)])), signatures=signatures)


@pytest.mark.parametrize("feeds", [{"arg0": ONE, "arg1": TWO}, {"y": TWO, "x": ONE}])
@pytest.mark.parametrize(
    ("signature", "names"), [(None, ["call:1", "call:0"]), ("both", ["sum", "less"])]
)
def test_inputs_go_by_either_name(feeds, signature, names):
    outputs = nncli.load(two_signatures(), signature=signature).run(feeds)
    assert list(outputs.items()) == list(zip(names, [3, -1], strict=True))


def test_a_signature_chooses_the_subgraph():
    network = nncli.load(two_signatures(), signature="negate")
    assert network.run({"value": TWO}) == {"negative": -2}


def test_an_unknown_signature_lists_the_known_ones():
    with pytest.raises(InputError, match="no signature 'other'; it has 'negate', 'both'"):
        nncli.load(two_signatures(), signature="other")


def test_missing_and_repeated_names_are_made_distinct():
    op = Op("SUB", [fed(ONE, name=""), fed(ONE, name="")], result(name="y"))
    network = nncli.load(save(Graph(op, outputs=op.outputs * 2)))
    assert network.run({"input_0": ONE, "input_1": TWO}) == {"y": -1, "y_1": -1}


def test_either_field_may_hold_the_operator_code():
    for field in ("builtinCode", "deprecatedBuiltinCode"):
        model = assemble(Graph(Op("NEG", [fed(ONE)])))
        setattr(model.operatorCodes[0], field, 0)
        assert nncli.load(write(pack(model))).run({"t0": TWO}) == {"t1": -2}


def test_free_sizes():
    x = fed(floats(1, 1, 3), extra={"shapeSignature": [-1, -1, 3]})
    path = save(Graph(Op("NEG", [x], result(shape=(1, 1, 3)))))
    network = nncli.load(path)
    assert network.inputs[0].shape == network.outputs[0].shape == ("?", "?", 3)
    assert network.run({"t0": floats(2, 5, 3)})["t1"].shape == (2, 5, 3)
    assert load(path).model.example_shapes == {"t0": (1, 1, 3)}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("signature", [None, [-1, 2, 3]])
def test_a_batch_that_a_reshape_has_baked_in_is_explained(optimize, signature):
    x = fed(floats(1, 2, 3), extra={"shapeSignature": signature})
    network = load(save(Graph(Op("RESHAPE", [x, [1, 6]], result(name="flatten")))), optimize)
    with pytest.raises(InputError, match=r"'flatten' \(RESHAPE\).*constant shape \[1, 6\]"):
        network.run({"t0": floats(2, 2, 3)})


@pytest.mark.parametrize("optimize", [False, True])
def test_scores_that_share_a_scale_with_boxes_are_lost(optimize):
    joined = result()
    concat = Op(
        "CONCATENATION", [fed([640.0, 100.0]), fed([0.9, 0.2])], joined, options("Concatenation")
    )
    graph = Graph(concat, Op("QUANTIZE", [joined], result(np.uint8, 640 / 255)))
    assert run(graph, optimize=optimize)[0].tolist() == [255, 40, 0, 0]


@pytest.mark.parametrize("optimize", [False, True])
def test_zeros_of_a_pad_count_in_an_average(optimize):
    pad = Op("PAD", [fed(np.ones((1, 4, 4, 1), np.float32)), [[0, 0], [1, 1], [1, 1], [0, 0]]])
    sizes = dict.fromkeys(["stride_h", "stride_w", "filter_height", "filter_width"], 3)
    pool = Op("AVERAGE_POOL_2D", pad.outputs, None, options("Pool2D", **sizes))
    np.testing.assert_allclose(
        run(Graph(pad, pool), optimize=optimize)[0].ravel(), [4 / 9] * 4, 1e-6
    )


def table(builder, *fields):
    """Write a flatbuffer table, and return its offset.

    A field is None, a number, a text, floats, a list of tables, or a tuple that is a table.
    """

    def offset(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, tuple):
            return table(builder, *value)
        items = list(map(offset, value))
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    offsets = [None if isinstance(value, int | None) else offset(value) for value in fields]
    builder.StartObject(len(fields))
    for slot, (value, at) in enumerate(zip(fields, offsets, strict=True)):
        if at:
            builder.PrependUOffsetTRelativeSlot(slot, at, 0)
        elif value:
            builder.PrependUint32Slot(slot, value, 0)  # A field of one byte reads the same.
    return builder.EndObject()


def with_metadata(member, text="cat\r\ndog\r\n", method=zipfile.ZIP_STORED, edit=bytes):
    image = (*[None] * 3, (4, (16000,)), [(1, (np.float32([127.5]), np.float32([64])))])
    scores = (*[None] * 6, [("notes.txt", None, 1), ("labels.txt", None, 2)])
    builder = flatbuffers.Builder()
    builder.Finish(table(builder, "Pets", None, None, [(None, None, [image], [scores])]), b"M001")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as files:
        files.writestr(member, text)
    metadata = {"TFLITE_METADATA": bytes(builder.Output())}
    model = assemble(Graph(Op("NEG", [fed(floats(2))])), metadata=metadata)
    return load(write(pack(model) + edit(archive.getvalue()))).model


def test_metadata_gives_labels_and_normalization():
    model = with_metadata("labels.txt")
    assert model.output_metadata["t1"].labels == ["cat", "dog"]
    assert model.input_metadata["t0"].normalization == (127.5, 64)
    assert model.metadata["name"] == "Pets"
    assert model.metadata["sample_rate"] == "16000"


def test_a_model_loads_without_its_label_file():
    model = with_metadata("other.txt")
    assert not model.output_metadata["t1"].labels
    assert "labels.txt" in model.metadata["damaged metadata"]


def test_a_label_file_that_unpacks_to_too_much_is_refused():
    with pytest.raises(ModelError, match="limit label_bytes"):
        with_metadata("labels.txt", bytes(2**24 + 1), zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_label_file_is_not_unpacked_past_the_size_that_it_claims(method):
    def understate(archive):
        return archive.replace((2**22).to_bytes(4, "little"), (8).to_bytes(4, "little"))

    with_metadata("labels.txt")  # This keeps the imports from counting.
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as files:
        files.writestr("labels.txt", bytes(2**22))
    tracemalloc.start()
    try:
        model = with_metadata("labels.txt", edit=lambda _: understate(packed.getvalue()))
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()
    assert not model.output_metadata["t1"].labels


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (Op("ADD", [fed(floats(2)), floats(3)]), r"'t2' \(ADD\).*do not broadcast"),
        (Op("ADD", [fed(ONE)]), "input 'b' is missing"),
        (Op("NEG", [fed(ONE), ONE]), "it has 2 inputs"),
        (Op("NEG", [fed(ONE)], [result(), result()]), "the file lists 2"),
        (Op("SOFTMAX", [fed(ONE)]), "option 'beta' is missing"),
        (Op("NEG", [result()]), "nothing gives it a value"),
        (Op("NEG", [const(ONE, shape=(5,))]), r"is \[5\], but holds 1 values"),
        (Op("DEQUANTIZE", [const(codes(2, 3), [1, 2], axis=1)]), "scales of 't0' do not fit"),
        (Op("NEG", [fed(ONE, extra={"type": 99})]), "unknown type 99"),
        (Op("NEG", [const(ONE, shape=(0, 2**30, 2**30, 2**30))]), "impossible shape"),
        (Op("SLICE", [fed(floats(3)), [2], [2]]), "past the end"),
    ],
)
def test_a_contradiction_is_named(op, cause):
    with pytest.raises(ModelError, match=cause):
        load(save(Graph(op)))


def small_classifier():
    features, flat = result(np.int8, 0.1), result(np.int8, 0.1)
    weights, bias = const(codes(2, 2, 2, 1), [0.1, 0.2]), const([1, 2], [0.01, 0.02])
    settings = options("Conv2D", padding=SAME, stride_h=1, stride_w=2)
    graph = Graph(
        Op("CONV_2D", [fed(codes(1, 3, 3, 1), 0.1), weights, bias], features, settings),
        Op("RESHAPE", [features, [1, 12]], flat),
        Op("SOFTMAX", [flat], result(np.int8, 1 / 256, -128), options("Softmax", beta=1)),
    )
    return pack(assemble(graph, signatures={"main": (0, ["x"], ["y"])}))


def test_a_file_that_is_cut_short_is_a_model_error():
    data = small_classifier()
    for size in range(8, len(data) - 8, 7):
        with pytest.raises(ModelError, match="cut short"):
            load(write(data[:size]))


def test_a_damaged_byte_never_gives_a_foreign_exception():
    data, refused = small_classifier(), 0
    for at in range(8, len(data)):
        damaged = bytearray(data)
        damaged[at] ^= (0x01, 0x80, 0xFF)[at % 3]
        try:
            load(write(damaged), optimize=False, backends=("reference",))
        except Error:
            refused += 1
    assert refused > len(data) // 4
