"""An input file that lies about its size, or unpacks to a vast one, is refused at little cost."""

import io
import json
import pickle
import struct
import time
import tracemalloc
import zipfile
import zlib

import numpy as np
import onnx
import pytest

from support.commands import DIGITS_TFLITE, SEVEN, nncli, nncli_json, refusal, write_identity

pytestmark = pytest.mark.filterwarnings("error")


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def npy(shape, descr="<f4", data=b"\0" * 16):
    file = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + data


def npz(contents, name="x.npy", method=zipfile.ZIP_DEFLATED, claimed=None, copies=1):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(name, contents)
        archive.filelist[0].file_size = claimed or len(contents)
        archive.filelist *= copies
    return file.getvalue()


def pb(dims, data_type=onnx.TensorProto.INT4):
    return onnx.TensorProto(dims=dims, data_type=data_type, int32_data=[1]).SerializeToString()


def png(side):
    header = b"IHDR" + struct.pack(">II", side, side) + SEVEN.read_bytes()[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    return SEVEN.read_bytes()[:12] + header + checksum + SEVEN.read_bytes()[33:]


def icon(frame):
    return struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(frame), 22) + frame


def wav(channels, data):
    header = struct.pack("<IHHIIHH", 16, 1, channels, 2**31 - 1, 0, 0, 8)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + header + b"data\xff\xff\xff\xff" + data


FILES = {
    "vast.npy": (npy((10**6, 10**6)), "[1000000, 1000000], which its data does not fill"),
    "large.npy": (npy((2**28,)), "does not fill"),
    "negative.npy": (npy((-1,)), "does not fill"),
    "empty_but_vast.npy": (npy((0, 2**60)), "limit tensor_bytes"),
    "no_width.npy": (npy((10**12,), "<U0"), "not numbers or strings"),
    "records.npy": (npy((1,), [("a", "<f4")]), "not numbers or strings"),
    "axes.npy": (npy((1,) * 40), "limit rank"),
    "characters.npy": (npy((1,), "<U1", b"\xff" * 4), "strings are damaged"),
    "bytes.npy": (npy((1,), "|S2", b"\xff" * 2), "can't decode"),
    "complex.npy": (npy((1,), "<c8"), "complex numbers"),
    "header.npy": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "header is too long"),
    "objects.npz": (npz(npy((1,), "|O", pickle.dumps([1]))), "pickled objects"),
    "vast.npz": (npz(npy((10**12,))), "does not fill"),
    "bomb.npz": (npz(npy((2**33,)), claimed=2**36), "limit tensor_bytes"),
    "overlapping.npz": (npz(npy((4,)), claimed=2**30, copies=5), "limit tensor_bytes"),
    "bzip2.npz": (npz(npy((4,)), method=zipfile.ZIP_BZIP2), "not compressed as"),
    "torch.pt": (npz(pickle.dumps([1]), "archive/data.pkl"), "without .npy files"),
    "list.pkl": (pickle.dumps([1]), "is not text"),
    "vast.pb": (pb([2**31]), "does not fill"),
    "negative.pb": (pb([-1], onnx.TensorProto.INT32), "does not fill"),
    "deep.json": (b"[" * 10**5 + b"]" * 10**5, "nested too deeply"),
    "deep.txt": (b'{"a":' * 10**5, "nested too deeply"),
    "axes.json": (b"[" * 99 + b"]" * 99, "limit rank"),
    "digits.json": (b"[" + b"9" * 5000 + b"]", "not valid JSON"),
    "twice.json": (b'{"x": [1], "x": [2]}', "the key 'x' 2 times"),
    "wide.json": (json.dumps(["a" * 10**4, *[""] * 10**4]).encode(), "other than numbers"),
    "quote.txt": (b'1 "x' + b"1" * 10**5, "not a number"),
    "vast.png": (png(100_000), "limit tensor_bytes"),
    "large.png": (png(12_000), "over 134,217,728 pixels"),
    "frame.ico": (icon(png(100_000)), "limit tensor_bytes"),
    "program.eps": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\nx\n", "EPS is not read"),
    "channels.wav": (wav(65535, b"1"), "Too many channels"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_refused_quickly(tmp_path, name):
    contents, cause = FILES[name]
    (tmp_path / name).write_bytes(contents)
    model = write_identity(tmp_path, "float[n]")
    start = time.process_time()
    tracemalloc.start()
    try:
        assert cause in refusal("run", model, "-i", name)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("option", "limit"), [("--input", "tensor_bytes"), ("--labels", "label_bytes")]
)
def test_a_file_without_end_is_refused(option, limit):
    message = refusal("run", DIGITS_TFLITE, option, "/dev/zero", "--limit", f"{limit}=1M")
    assert f"the limit {limit} is 1,048,576" in message


@pytest.mark.parametrize(
    ("tensor", "contents"),
    [
        ("float[n, 1, h, w]", SEVEN.read_bytes()),
        ("float[n, t, 1]", wav(1, b"1234").replace(b"\xff\xff\xff\x7f", b"\x80\x3e\0\0", 1)),
        ("float[n, t, 1]", None),
    ],
    ids=["image", "sound", "random"],
)
def test_nothing_is_fitted_to_a_vast_input(tmp_path, tensor, contents):
    (tmp_path / "x").write_bytes(contents or b"")
    sizes = ["--shape", "1,1,99999,99999" if "h" in tensor else "1,2000000000,1"]
    given = ["-i", "x"] if contents else []
    assert "limit tensor_bytes" in refusal("run", write_identity(tmp_path, tensor), *sizes, *given)


@pytest.mark.parametrize(
    ("tensor", "contents", "cause"),
    [
        ("complex64[1]", b"1e99", "too large for complex64"),
        ("int64[1]", b"9223372036854775808.0", "does not fit int64"),
        ("uint64[1]", b"18446744073709551616", "does not fit uint64"),
    ],
)
def test_no_value_overflows_unseen(tmp_path, tensor, contents, cause):
    (tmp_path / "x").write_bytes(contents)
    assert cause in refusal("run", write_identity(tmp_path, tensor), "-i", "x")


@pytest.mark.parametrize("tensor", ["bool[2]", "uint64[2]"])
def test_any_byte_but_zero_is_true(tmp_path, tensor):
    (tmp_path / "x.npy").write_bytes(npy((2,), "|b1", b"\0\7"))
    nncli("run", write_identity(tmp_path, tensor), "-i", "x.npy", "-o", "y.bin")
    assert set((tmp_path / "y.bin").read_bytes()) == {0, 1}


def test_numbers_in_quotes_keep_every_digit(tmp_path):
    (tmp_path / "x.json").write_text('["9007199254740993", 1]')
    result = nncli_json("run", write_identity(tmp_path, "int64[2]"), "-i", "x.json")
    assert result["outputs"][0]["first"] == [9007199254740993, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 a\n9999999 b", "limit label_bytes"),
        ('{"9999999": "a"}', "limit label_bytes"),
        ("{1e999: '\\d'}", "there is 1 label"),
        ("[" * 10**5, "there is 1 label"),
    ],
    ids=["lines", "JSON", "Python", "deep"],
)
def test_labels(tmp_path, text, cause):
    (tmp_path / "labels").write_text(text)
    assert cause in refusal("run", DIGITS_TFLITE, "--labels", "labels")
