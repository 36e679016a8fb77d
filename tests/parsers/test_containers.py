"""Tests models that come in bundles and archives, through the API and the commands."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
import zlib

import flatbuffers
import numpy as np
import onnx
import pytest

import nncli
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, SEVEN, nncli_json, refusal
from support.commands import nncli as command
from support.tflite_models import Graph, Op, assemble, fed, floats, options, pack

DIGITS = DIGITS_TFLITE.read_bytes()
X, WEIGHTS = floats(1, 600), floats(512, 600)
NEGATING = pack(assemble(Graph(Op("NEG", [fed(X, name="x")]))))
# Its weights are large enough to be mapped by `inspect`, and to be read again after packing.
DENSE = pack(
    assemble(
        Graph(Op("FULLY_CONNECTED", [fed(X, name="x"), WEIGHTS], None, options("FullyConnected")))
    )
)


def zipped(members, method=zipfile.ZIP_STORED, start=b""):
    file = io.BytesIO()
    file.write(start)
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def litertlm(*sections):
    """Return a file of sections, each of which is a type, a role and its bytes."""
    builder, body, tables = flatbuffers.Builder(), b"", []

    def table(*fields):
        builder.StartObject(4)
        for slot, kind, value in fields:
            getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
        return builder.EndObject()

    def vector(items):
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    offset = "UOffsetTRelative"
    for kind, role, data in sections:
        key, value = builder.CreateString("model_type"), builder.CreateString(f"tf_lite_{role}")
        items = vector([table((0, offset, key), (2, offset, table((0, offset, value))))])
        start, body = 1024 + len(body), body + data
        span = (1, "Uint64", start), (2, "Uint64", start + len(data))
        tables.append(table((0, offset, items), *span, (3, "Uint8", kind)))
    builder.Finish(table((1, offset, table((0, offset, vector(tables))))))
    return (b"LITERTLM\1".ljust(32, b"\0") + builder.Output()).ljust(1024, b"\0") + body


@pytest.fixture
def saved(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


def output(network):
    return next(iter(network.run({"x": X}).values()))


PACKINGS = {
    "a.task": lambda: zipped({"a.tflite": DENSE, "METADATA": b"no model"}, start=bytes(2)),
    "language.task": lambda: zipped({"TF_LITE_PREFILL_DECODE": DENSE}),
    "nested.task": lambda: zipped({"inner.task": zipped({"a.tflite": DENSE})}),
    "a.zip": lambda: zipped({"m/a.tflite": DENSE, "__MACOSX/m/._a.tflite": b"0"}, 8),
    "a.tflite.gz": lambda: gzip.compress(DENSE, 0),
    "a.tar.gz": lambda: gzip.compress(tarred({"./a.tflite": DENSE}), 0),
    "a.litertlm": lambda: litertlm((5, "", b"settings"), (3, "prefill_decode", DENSE)),
}


@pytest.mark.parametrize("name", PACKINGS)
def test_a_container_of_one_model_stands_for_it(name, saved, tmp_path):
    data = PACKINGS[name]()
    path, cache = saved(name, data), tmp_path / "cache"
    networks = [nncli.load(path, cache=cache) for _ in range(2)]
    for network in (*networks, pickle.loads(pickle.dumps(networks[1])), nncli.load(data)):
        np.testing.assert_allclose(output(network), X @ WEIGHTS.T, atol=1e-3)
    report = nncli_json("inspect", path)
    assert (report["file_bytes"], report["parameters"]) == (len(DENSE), WEIGHTS.size)


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (
            zipped({"a.tflite": DIGITS, "b.task": zipped({"c.tflite": NEGATING})}),
            ["a.tflite", "b.task/c.tflite"],
        ),
        (
            litertlm((3, "embedder", DIGITS), (3, "prefill_decode", NEGATING)),
            ["embedder.tflite", "prefill_decode.tflite"],
        ),
    ],
    ids=["task", "litertlm"],
)
def test_one_of_several_models_is_chosen_by_its_path(data, names, saved):
    path = saved("bundle", data)
    assert f"holds 2 models: '{names[0]}', '{names[1]}'" in refusal("run", path)
    assert f"has no model 'other'. It has '{names[0]}'" in refusal("run", path / "other")
    assert nncli_json("inspect", path)["models"] == names
    checked = nncli_json("validate-support", path)["models"]
    assert [(one["model"], one["supported"]) for one in checked] == [
        (f"{path}/{name}", True) for name in names
    ]
    np.testing.assert_array_equal(output(nncli.load(path / names[1])), -X)
    assert "seven" in command("run", path / names[0], "--input", SEVEN).stdout


def test_the_commands_take_a_packed_model(saved, tmp_path):
    model = saved("b.zip", zipped({"a.tflite": DIGITS, "b.tflite": NEGATING})) / "a.tflite"
    command("compare", model, "--against", "litert", "--input", SEVEN)
    command("profile", model, "--runs", 1)
    command("extract", model, "--to", "conv1", "--input", SEVEN, "-o", tmp_path / "cut.tflite")
    command("validate-support", model, "--target", "tflite-micro")
    assert nncli.load(tmp_path / "cut.tflite").outputs[0].name == "conv1"


def test_a_container_is_not_overwritten(saved):
    path = saved("bundle.json", zipped({"a.tflite": DIGITS}))
    refusal("run", path / "a.tflite", "--input", SEVEN, "--output", path)
    assert zipfile.is_zipfile(path)


def test_a_zipped_folder_brings_its_weights_and_its_labels(saved, tmp_path):
    (folder := tmp_path / "plain").mkdir()
    onnx.save(onnx.load(DIGITS_ONNX), folder / "m.onnx", save_as_external_data=True, location="w")
    members = {f"digits/onnx/{file.name}": file.read_bytes() for file in folder.iterdir()}
    labels = {"id2label": {str(n): f"digit {n}" for n in range(10)}}
    path = saved("a.zip", zipped(members | {"digits/config.json": json.dumps(labels)}, 8))
    assert "digit 7" in command("run", path, "--input", SEVEN).stdout
    command("compare", path, "--against", "onnxruntime", "--input", SEVEN)


def test_a_litertlm_file_brings_its_tokenizer(saved):
    from nncli._model_folder import ModelFolder

    text = json.dumps(list(range(300_000))).encode()
    section = len(text).to_bytes(8, "little") + zlib.compress(text, 1)
    path = saved("a.litertlm", litertlm((6, "", section), (3, "prefill_decode", NEGATING)))
    assert ModelFolder(path).read("tokenizer.json") == text


@pytest.mark.parametrize("name", ["a.zip", "a.tflite.gz", "a.tar.gz", "nested.task"])
def test_unpacking_is_limited(name):
    with pytest.raises(nncli.ModelError, match="the limit unpacked_bytes is 100,000"):
        nncli.load(PACKINGS[name](), limits={"unpacked_bytes": 100_000})


def nested(depth):
    return zipped({"a.task": nested(depth - 1)} if depth else {"a.tflite": NEGATING})


BAD = {
    "cut short": (zipped({"a.tflite": NEGATING})[:-30], "damaged archive"),
    "wrong CRC": (zipped({"a.tflite": NEGATING}).replace(b"TFL3", b"TFL4"), "damaged archive"),
    "gzip cut short": (gzip.compress(DIGITS)[:-99], "damaged archive"),
    "section cut short": (litertlm((3, "a", NEGATING))[:-1], "damaged archive"),
    "bzip2": (zipped({"a.tflite": NEGATING}, zipfile.ZIP_BZIP2), "unpack it first"),
    "checkpoint": (zipped({"archive/data.pkl": b"", "archive/data/0": b"1"}), "export it to ONNX"),
    "zeros": (gzip.compress(bytes(10**6)), "no TFLite or ONNX model"),
    "deep": (nested(6), "more than 4 deep"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_container_is_refused(name, saved):
    data, cause = BAD[name]
    with pytest.raises(nncli.ModelError, match=cause):
        nncli.load(saved("bad", data))


def test_a_plain_model_has_no_members():
    assert "is no archive" in refusal("run", DIGITS_TFLITE / "a.tflite")


@pytest.mark.parametrize("module", [bz2, lzma])
def test_other_compressions_are_read_and_their_damage_is_named(module):
    packed = module.compress(tarred({"x/model.tflite": NEGATING}))
    for data in (packed, module.compress(NEGATING)):
        np.testing.assert_array_equal(output(nncli.load(data)), -X)
    with pytest.raises(nncli.ModelError, match="damaged archive"):
        nncli.load(packed[:20] + bytes(40) + packed[60:])


@pytest.mark.parametrize("archive", [zipped, tarred])
@pytest.mark.parametrize("name", ["a\\b.tflite", "../a/b.tflite", "/a/b.bin", "a/b_0.25"])
def test_a_member_is_where_it_would_be_unpacked(tmp_path, archive, name):
    (tmp_path / "packed").write_bytes(archive({name: NEGATING, "c.tflite": DIGITS, "d.bin": b"1"}))
    np.testing.assert_array_equal(output(nncli.load(tmp_path / "packed" / "a")), -X)


def test_an_archive_in_an_archive_is_pointed_out():
    with pytest.raises(nncli.ModelError, match=r"Unpack it to get at 'm\.gz'"):
        nncli.load(zipped({"m.gz": gzip.compress(NEGATING)}))
