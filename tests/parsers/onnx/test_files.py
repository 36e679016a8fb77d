"""Tests how files are read, and what is said about bad ones."""

from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import nncli
from nncli.parsers import Request, parse
from nncli.parsers.onnx import operator_names
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.options import Options
from support.onnx_models import Fixed, declare, make_model, normal, run, save, single_node

X, WEIGHTS = normal(2, 3), normal(3, 4)


def product_model():
    return single_node("MatMul", X, Fixed(WEIGHTS))[0]


def assert_multiplies(path):
    result = nncli.load(path).run({"in0": X})["out0"]
    np.testing.assert_allclose(result, X @ WEIGHTS, rtol=1e-5)


def with_external_data(location, offset=0):
    model = product_model()
    (tensor,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, str(location), offset, WEIGHTS.nbytes)
    tensor.ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize("offset", [0, 3, 2**31 + 64])
def test_external_data_is_found_at_its_offset(offset, tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.seek(offset)
        file.write(WEIGHTS.tobytes())
    (tmp_path / "model.onnx").write_bytes(with_external_data("weights", offset))
    assert_multiplies(tmp_path / "model.onnx")


def test_both_files_may_be_links_as_in_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "1").write_bytes(with_external_data("weights"))
    (blobs / "2").write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "weights").symlink_to("../../blobs/2")
    assert_multiplies(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../weights", "outside the model's folder"),
        ("{root}/weights", "outside the model's folder"),
        ("link", "outside the model's folder"),
        ("absent", "'absent' is missing"),
        ("short", "past the end"),
    ],
)
def test_bad_external_data_is_refused(location, cause, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    (folder / "link").symlink_to("../weights")
    (folder / "short").write_bytes(WEIGHTS.tobytes()[:-1])
    (folder / "model.onnx").write_bytes(with_external_data(location.format(root=tmp_path)))
    with pytest.raises(nncli.ModelError, match=cause):
        nncli.load(folder / "model.onnx")


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn, bool]
)
def test_stored_weights_of_narrow_types_are_unpacked(dtype, tmp_path):
    model = single_node("Cast", Fixed(np.int8([1, 0, 0, 1, 1]).astype(dtype)), to=1, version=25)
    assert run(*model, tmp_path)[0].tolist() == [1, 0, 0, 1, 1]


def test_sparse_weights_are_filled_in(tmp_path):
    model = make_model([make_node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"])
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([1, 5]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    assert run(model, {"x": X * 0}, tmp_path)[0].tolist() == [[0, 5, 0], [0, 0, 7]]


def test_weights_listed_as_inputs_and_stale_declarations_do_no_harm(tmp_path):
    model = product_model()
    model.ir_version = 99
    model.graph.input.append(declare("in1", WEIGHTS))
    model.graph.output[0].CopyFrom(declare("out0", normal(7)))
    assert [port.name for port in nncli.load(save(model, tmp_path)).inputs] == ["in0"]
    assert_multiplies(tmp_path / "model.onnx")


def test_sizes_of_one_name_may_differ(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 18]>
    g (float[n, n] x) => (int64[2] y) { t = Transpose(x) y = Shape(t) }"""
    assert run(text, {"x": X}, tmp_path)[0].tolist() == [3, 2]


def test_nodes_may_come_in_any_order(tmp_path):
    nodes = [make_node("Neg", ["a"], ["y"]), make_node("Abs", ["x"], ["a"])]
    result = run(make_model(nodes, {"x": X}, ["y"]), {"x": X}, tmp_path)[0]
    np.testing.assert_array_equal(result, -np.abs(X))


@pytest.mark.parametrize(
    "contents", [b"some text\n", b"\x89PNG\r\n\x1a\n" * 9, b"\x08\x07", b"\0" * 64, b"\xff" * 64]
)
def test_another_kind_of_file_is_named_as_such(contents, tmp_path):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(nncli.ModelError, match="neither a TFLite nor an ONNX model"):
        nncli.load(tmp_path / "file")


def test_a_damaged_file_loads_or_gets_a_message(tmp_path):
    inputs = normal(1, 2, 4, 4), Fixed(normal(2, 2, 1, 1))
    whole = single_node("Conv", *inputs, pads=[1] * 4, auto_pad="NOTSET")[0].SerializeToString()
    path, refused = tmp_path / "model.onnx", 0
    for at, byte in enumerate(whole):
        changed = (whole[:at] + bytes([byte ^ mask]) + whole[at + 1 :] for mask in (1, 8, 0x80))
        for contents in (whole[:at], *changed):
            path.write_bytes(contents)
            try:
                nncli.load(path, threads=1)
            except nncli.Error:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (make_node("Add", ["x", "lost"], ["y"]), "reads 'lost', which nothing computes"),
        (make_node("Neg", ["x"], ["z"]), "nothing in the model computes the output 'y'"),
        (make_node("Add", ["", "x"], ["y"]), "its input 0 is missing"),
        (make_node("Cast", ["x"], ["y"]), "its attribute 'to' is missing"),
        (make_node("Cast", ["x"], ["y"], to=999), "999 is not the number of a tensor type"),
        (make_node("Gelu", ["x"], ["y"], approximate="fast"), "fast"),
        (make_node("LeakyRelu", ["x"], ["y"], alpha="steep"), "'alpha' should be of type FLOAT"),
        (make_node("MatMul", ["x", "x"], ["y"], name="mix"), r"'mix' \(MatMul\).*3 columns"),
    ],
)
def test_a_malformed_node_is_explained(node, cause, tmp_path):
    with pytest.raises(nncli.ModelError, match=cause):
        nncli.load(save(make_model([node], {"x": X}, ["y"]), tmp_path))


def test_all_unknown_operators_are_reported_at_once(tmp_path):
    nodes = [
        make_node("First", ["x"], ["a"], domain="own"),
        make_node("Gather", ["x", "a"], ["b"]),
        make_node("Where", ["a", "b", "b"], ["c"]),  # The guess that 'a' is float is wrong.
        make_node("Relu", ["c"], ["d"], sharpness=2),
        make_node("Second", ["d"], ["y"]),
    ]
    with pytest.raises(nncli.UnsupportedError) as error:
        nncli.load(save(make_model(nodes, {"x": X}, ["y"]), tmp_path))
    _, first, second, third = str(error.value).splitlines()
    assert "own::First" in first and "'sharpness'" in second and "Second" in third


@pytest.mark.parametrize("name", ["own::Stretch", "Stretch"])
def test_a_supplied_operator_gets_attributes_as_keywords(name, tmp_path):
    def stretch(x, *, mode, axes):
        return np.repeat(x, len(mode), axes[0])

    nodes = [
        make_node("Stretch", ["x"], ["a"], domain="own", mode="ab", axes=[1]),
        make_node("Transpose", ["a"], ["y"]),
    ]
    path = save(make_model(nodes, {"x": X}, ["y"]), tmp_path)
    network = LoadedNetwork(partial(parse, Request(path, operators={name: stretch})), Options())
    np.testing.assert_array_equal(network.run({"x": X})["y"], np.repeat(X, 2, 1).T)


def test_the_table_has_every_standard_operator():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    tabular = (one for one in onnx.defs.get_all_schemas() if one.domain == "ai.onnx.ml")
    standard |= {f"ai.onnx.ml::{schema.name}" for schema in tabular}
    assert standard - set(operator_names()) == set()
