"""Test text, JSON, raw bytes, ONNX tensors and sounds, as the model receives them."""

import io
import struct
import zlib

import numpy as np
import onnx.numpy_helper
import pytest
import soundfile
from PIL import Image

from support.commands import DIGITS_TFLITE, nncli, nncli_json, refusal, write_identity, write_model

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def arguments(folder, tensor, name, contents, **metadata):
    (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return "run", write_identity(folder, tensor, **metadata), "-i", name


def received(*given, **metadata):
    nncli(*arguments(*given, **metadata), "-o", "out.npy")
    return np.load("out.npy").tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 300 4",
        "1.5\t-2\r\n3e2\t4\r\n",
        "1.5,-2,\n300,4,\n,,\n",
        "1.5\n\n\N{MINUS SIGN}2\n+300\n4.\n",
        "x:0: 1.500000 -2.000000 300.000000 4.000000 \n",
        "Readings 2024\na,b\n1.5,-2\n300,4 # the last row\n",
        '"1.5","-2"\n"300","4"',
        "1,5;-2\n300;4",
        "1,5\t-2\n300\t4",
        '"1,5",-2\n300,4',
        "[[1.5 -2. ]\n [300. 4. ]]",
        "{1.5, -2, 300, 4}",
        "1.5 -2 300 4".encode("utf-16"),
        "1.5 -2 300 4".encode("utf-8-sig"),
        "[1.5, -2, 300, 4]",
        '{"x": [["1.5", -2], [300, 4]]}',
    ],
    ids=repr,
)
def test_numbers_as_people_write_them(tmp_path, text):
    assert received(tmp_path, "float[1, 2, 2]", "x.txt", text) == [[[1.5, -2], [300, 4]]]


@pytest.mark.parametrize(
    ("tensor", "text", "expected"),
    [
        ("float[n, 2]", "1 2 3 4", [[1, 2], [3, 4]]),
        ("float[n, m]", "1 2 3\n4 5 6", [[1, 2, 3], [4, 5, 6]]),
        ("int64[n, m]", "101,9007199254740993", [[101, 9007199254740993]]),
        ("float[2, 2]", "1,5\n2,5", [[1, 5], [2, 5]]),
        ("float", "7", 7),
        ("bool[3]", "1 false TRUE", [True, False, True]),
        ("string[n]", "a b\nc", ["a b", "c"]),
        ("string[n]", '["a", "b"]', ["a", "b"]),
        ("float[1]", '["-Infinity"]', [-np.inf]),
    ],
)
def test_values_take_the_inputs_shape_and_type(tmp_path, tensor, text, expected):
    assert received(tmp_path, tensor, "x", text) == expected


@pytest.mark.parametrize(
    ("tensor", "name", "contents", "cause"),
    [
        ("float[1, 4]", "x.txt", "1 2 3", "has 3 values, but [1, 4] takes 4"),
        ("float[n, 2]", "x.json", "[1, 2, 3]", "takes a multiple of 2"),
        ("float[1, h, w]", "x.txt", "1 2 3\n4", "give --shape"),
        ("float[2]", "x.txt", "1,5\n2,5", "line 1 of 'x.txt': '1,5' may be two numbers"),
        ("float[n]", "x.txt", "1,5 2,5", "decimal comma"),
        ("float[2]", "x.txt", "1,234;5,678", "thousands"),
        ("float[n]", "x.txt", "1,234.5\t2", "thousands"),
        ("float[n]", "x.csv", "1.0,,3.0", "line 1 of 'x.csv' has an empty cell"),
        ("float[n]", "x.txt", "1 2\n3 four", "line 2 of 'x.txt': 'four' is not a number"),
        ("float[n]", "x.csv", "1.0,2.0\n,4.0", "line 2 of 'x.csv' has an empty cell"),
        ("float[n]", "x.tsv", "1\t2\t3\n4\t\t6", "line 2 of 'x.tsv' has an empty cell"),
        ("float[n]", "x.csv", "1.0,#DIV/0!\n3.0,4.0", "'#DIV/0!' is not a number"),
        ("float[n]", "x.csv", "#N/A,2.0\n3.0,4.0", "'#N/A' is not a number"),
        ("float[n]", "x.csv", "1,5;1.234,5", "'1.234,5' may have"),
        ("float[n]", "x.txt", "\n# nothing", "holds no numbers"),
        ("uint8[2]", "x.txt", "1 256", "value 2 of 'x.txt', 256, does not fit uint8"),
        ("int32[2]", "x.json", "[1, 2.5]", "2.5, does not fit int32"),
        ("float[1]", "x.txt", "1e39", "too large for float32"),
        ("float[2]", "x.json", "[1, 2", "not valid JSON"),
        ("float[2]", "x.json", "[1, null]", "value 2 of 'x.json' is null"),
        ("float[2]", "x.json", '[1, "two"]', "two"),
        ("float[3]", "x.json", "[[1, 2], [3]]", "differ in length"),
        ("float[2]", "x.bin", b"12345", "has 5 bytes, but float32[2] takes 8"),
        ("float[2]", "x.dat", b"\xff\x00\x81\x00\x07", "raw bytes named .bin"),
        ("float[2]", "x.pb", b"\xff\xff", "as an ONNX tensor"),
        ("float[9]", "x.wav", b"RIFF\0\0\0\0WAVE", "damaged"),
    ],
)
def test_a_file_that_does_not_fit_names_the_cause(tmp_path, tensor, name, contents, cause):
    assert cause in refusal(*arguments(tmp_path, tensor, name, contents))


@pytest.mark.parametrize("form", ["{}", "[{}]"], ids=["text", "JSON"])
def test_written_numbers_are_real_values_unless_they_are_said_to_be_stored(tmp_path, form):
    def run(pair, *flags, code=0):
        (tmp_path / "x.txt").write_text(form.format(", ".join([pair] * 128)))
        return nncli("run", DIGITS_TFLITE, "-i", "x.txt", *flags, code=code)

    assert (
        run("1, 0").stdout == run("1.0, 0").stdout == run("127, -128", "--stored-integers").stdout
    )
    assert "add --stored-integers" in run("127, -128", code=2).stderr
    assert "does not fit int8" in run("255, 0", "--stored-integers", code=2).stderr


def test_raw_bytes(tmp_path):
    contents = struct.pack("<4h", 1, -2, 3, 4)
    assert received(tmp_path, "int16[n, 2]", "x.raw", contents) == [[1, -2], [3, 4]]


def test_onnx_test_data_is_fed_and_checked(tmp_path):
    for index, difference in enumerate([3, 3, 9]):
        folder = tmp_path / "case" / f"test_data_set_{index}"
        folder.mkdir(parents=True)
        for name, value in {"input_0": 5, "input_1": 2, "output_0": difference}.items():
            onnx.save_tensor(
                onnx.numpy_helper.from_array(np.float32([value])), folder / f"{name}.pb"
            )
    graph = "(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"
    model, first = write_model(tmp_path / "case", graph), "case/test_data_set_0"
    assert "Passed" in nncli("run", model, "-i", first, "--expect", first).stdout
    swapped = "-i", f"{first}/input_1.pb", "-i", f"{first}/input_0.pb"
    assert nncli_json("run", model, *swapped)["outputs"][0]["first"] == [-3]
    rows = nncli_json("run", model, "-i", "case", "--expect", "case", code=1)["rows"]
    assert [row["checks"][0]["passed"] for row in rows] == [True, True, False]


def wav(data, bits=16, coding=1, channels=1, rate=16000):
    width = bits // 8 * channels
    header = struct.pack("<HHIIHH", coding, channels, rate, rate * width, width, bits)
    chunks = b"fmt \x10\0\0\0" + header + b"LIST\1\0\0\0x\0data" + struct.pack("<I", len(data))
    return b"RIFF" + struct.pack("<I", len(chunks + data) + 4) + b"WAVE" + chunks + data


@pytest.mark.parametrize(
    "contents",
    [
        wav(bytes([192, 0]), bits=8),
        wav(struct.pack("<2h", 2**14, -(2**15))),
        wav(b"\0\0\x40\0\0\x80", bits=24),
        wav(struct.pack("<2i", 2**30, -(2**31)), bits=32),
        wav(struct.pack("<2f", 0.5, -1), bits=32, coding=3),
        wav(struct.pack("<4f", 1, 0, -1, -1), bits=32, coding=3, channels=2),
    ],
    ids=["8", "16", "24", "32", "float", "stereo"],
)
def test_a_sound_is_scaled_and_padded(tmp_path, contents):
    assert received(tmp_path, "float[1, 3]", "x.wav", contents) == [[0.5, -1, 0]]


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ("int16[3]", [[2, 6, 10], [14, 0, 0]]),
        ("int16[n, 1, t]", [[[2, 6, 10, 14]]]),
        ("int16[2, 3]", [[[1, 5, 9], [3, 7, 11]], [[13, 0, 0], [15, 0, 0]]]),
        ("int16[3, 2]", [[[1, 3], [5, 7], [9, 11]], [[13, 15], [0, 0], [0, 0]]]),
    ],
)
def test_a_sound_is_cut_into_windows_and_laid_out(tmp_path, tensor, expected):
    stereo = wav(struct.pack("<8h", *range(1, 16, 2)), channels=2)
    assert received(tmp_path, tensor, "x.wav", stereo) == expected


def test_a_sound_must_suit_the_model(tmp_path):
    sound = wav(bytes(8), rate=44100)
    bad_rate = arguments(tmp_path, "float[4]", "x.wav", sound, sample_rate="fast")
    assert "'fast', is not a rate" in refusal(*bad_rate)
    assert "spectrogram" in refusal(*arguments(tmp_path, "float[1, 49, 10]", "x.wav", sound))
    assert "damaged" in refusal(*arguments(tmp_path, "float[4]", "x.wav", wav(b"12", coding=999)))


def test_a_streaming_model_gets_the_rate_and_a_fresh_state(tmp_path):
    graph = """(float[?, ?] x, float[2, ?, 3] state, int64 sr) => (int64 r, float[2, ?, 3] s) {
        r = Identity(sr)
        s = Identity(state)
    }"""
    (tmp_path / "x.wav").write_bytes(wav(bytes(8), rate=8000))
    rate, state = nncli_json("run", write_model(tmp_path, graph), "-i", "x.wav")["outputs"]
    assert (rate["first"], state["shape"], state["max"]) == ([8000], [2, 1, 3], 0)


@pytest.mark.parametrize(
    ("tensor", "expected"), [("int16[t]", [2, 6]), ("int16[2, t]", [[1, 5], [3, 7]])]
)
def test_a_length_of_two_is_not_an_axis_of_channels(tmp_path, tensor, expected):
    stereo = wav(struct.pack("<4h", 1, 3, 5, 7), channels=2)
    assert received(tmp_path, tensor, "x.wav", stereo) == expected


def test_bytes_are_strings_in_utf_8(tmp_path):
    np.save("bytes.npy", np.array(["café".encode()]))
    contents = (tmp_path / "bytes.npy").read_bytes()
    assert received(tmp_path, "string[1]", "x.npy", contents) == ["café"]


ROWS = [[5.5, 3.5, 1.5], [4.5, 3.25, 1.25]]


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\n0,5.5,3.5,1.5\n1,4.5,3.25,1.25\n",
        ",0,1,2\n0,5.5,3.5,1.5\n1,4.5,3.25,1.25\n",
        '"","a","b","c"\n"x, y",5.5,3.5,1.5\n"z",4.5,3.25,1.25\n',
        "Unnamed: 0,a,b,c\r\n7,5.5,3.5,1.5\r\n9,4.5,3.25,1.25\r\n",
        "Title\n\ta\tb\tc\n2024-01-01\t5.5\t3.5\t1.5\n2024-01-02\t4.5\t3.25\t1.25\n",
        "a;b;c\n5,5;3,5;1,5\n4,5;3,25;1,25\n",
        ";a;b;c\n0;5,5;3,5;1,5\n1;4,5;3,25;1,25\n",
        "[[5.5 3.5\n  1.5]\n [4.5 3.25\n  1.25]]",
        "5.5 3.5 1.5 4.5 3.25 1.25",
        "5.5\n3.5\n1.5\n4.5\n3.25\n1.25",
    ],
)
@pytest.mark.parametrize("tensor", ["float[n, 3]", "float[2, 3]"])
def test_a_tables_rows_are_the_items(tmp_path, tensor, text):
    assert received(tmp_path, tensor, "x.csv", text) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n3,4\n5,6\n", "have 2 values, but each item of [2, 3] has 3"),
        ("1 2\n3 4\n5 6\n", "have 2 values"),
        ("id,a,b,c\n0,1,2,3\n1,1,2,3\n2,1,2,3\n", "have 4 values"),
        ("a,b,c,d,e,f\n1,2,3,4,5,6\n", "have 6 values"),
        ("a\n1\n2\n3\n4\n5\n6\n", "have 1 values"),
        ("1 2\n3 4 5 6\n", "have 2 or 4 values"),
        ("0,1,2\n5.5,3.5,1.5\n", "the column numbers that pandas writes"),
    ],
)
def test_rows_are_never_reflowed_into_other_items(tmp_path, text, cause):
    assert cause in refusal(*arguments(tmp_path, "float[n, 3]", "x.csv", text))


def test_a_table_may_be_one_item_or_several_whole_ones(tmp_path):
    assert received(tmp_path, "float[n, 6]", "x.csv", "1 2\n3 4\n5 6") == [[1, 2, 3, 4, 5, 6]]
    assert np.shape(received(tmp_path, "float[n, 2, 2]", "x.csv", "1 2\n" * 4)) == (2, 2, 2)
    assert received(tmp_path, "float[1, 3]", "x.csv", "0,1,2\n5.5,3.5,1.5") == ROWS[:1]


@pytest.mark.parametrize(
    "form", [{"endian": "BIG"}, {"format": "RF64"}, {"subtype": "ULAW"}, {"format": "WAVEX"}]
)
def test_other_forms_of_wav(tmp_path, form):
    sound, file = np.linspace(-0.5, 0.5, 8), io.BytesIO()
    soundfile.write(file, sound, 16000, **{"format": "WAV"} | form)
    got = received(tmp_path, "float[n]", "x.wav", file.getvalue())
    np.testing.assert_allclose(got, sound, atol=0.02 if "subtype" in form else 1e-4)


SHADES = np.linspace(0, 1, 6).reshape(2, 3)
DEEP = np.rint(SHADES * 65535).astype(np.uint16)


def picture(pixels, format, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b"P5 3 2 4095\n" + np.rint(SHADES * 4095).astype(">u2").tobytes(), SHADES),
        (picture(DEEP, "TIFF"), SHADES),
        (picture(DEEP, "PNG", transparency=0), np.where(SHADES, SHADES, 1)),
        (picture(np.float32(SHADES), "TIFF"), SHADES),
        (picture(np.float32(SHADES * 900 - 5), "TIFF"), SHADES * 900 - 5),
        (picture(DEEP.astype(np.int32), "TIFF"), DEEP),
    ],
    ids=["PGM", "TIFF", "transparent", "floats to 1", "other floats", "32-bit integers"],
)
def test_a_deep_grey_image_keeps_its_shades(tmp_path, contents, expected):
    got = received(tmp_path, "float[1, 1, 2, 3]", "x.img", contents)
    np.testing.assert_allclose(got[0][0], expected, atol=2e-4)


def deep_colour_png(pixels):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def test_low_bits_reach_the_model(tmp_path):
    pixels = np.arange(18).reshape(2, 3, 3) * 1001
    got = received(tmp_path, "float[1, 3, 2, 3]", "x.png", deep_colour_png(pixels))
    np.testing.assert_allclose(got[0], pixels.transpose(2, 0, 1) / 65535, atol=1e-7)
    assert received(tmp_path, "uint16[2, 3]", "x.png", picture(DEEP, "PNG")) == DEEP.tolist()
    ppm = b"P6 3 2 65535\n" + pixels.astype(">u2").tobytes()
    assert "low bits" in refusal(*arguments(tmp_path, "float[1, 3, 2, 3]", "x.ppm", ppm))


def test_a_float_image_is_normalized_only_in_its_own_units(tmp_path):
    run = arguments(tmp_path, "float[1, 1, 2, 3]", "x.tif", picture(np.float32(SHADES), "TIFF"))
    nncli(*run, "--mean", 0.5, "--std", 0.25, "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[0, 0], (SHADES - 0.5) / 0.25, atol=1e-6)
    (tmp_path / "preprocessor_config.json").write_text('{"do_resize": false, "image_mean": 0.5}')
    assert "which value is white" in refusal(*run)


def test_real_ids_get_the_segments_and_positions_of_one_sentence(tmp_path):
    graph = """(int64[1, n] ids, int64[1, n] token_type_ids, int64[1, n] position_ids) => (a, b)
        <float[4] table = {1, 2, 3, 4}>
        { a = Gather(table, token_type_ids)\n b = Gather(table, position_ids) }"""
    np.save("ids.npy", np.int64([[7, 8, 9, 7]]))
    outputs = nncli_json("run", write_model(tmp_path, graph), "-i", "ids.npy")["outputs"]
    assert [output["first"] for output in outputs] == [[1, 1, 1, 1], [1, 2, 3, 4]]


@pytest.mark.parametrize(("labels", "best"), [("\ncat\ndog\n", "cat"), ("\r\na\r\nb\r\nc", "b")])
def test_a_blank_first_label_is_a_class_unless_there_is_none_for_it(tmp_path, labels, best):
    (tmp_path / "labels.txt").write_text(labels)
    found = nncli_json(
        *arguments(tmp_path, "float[1, 3]", "x.txt", "0 1 0"), "--labels", "labels.txt"
    )
    assert found["outputs"][0]["top"][0]["label"] == best


@pytest.mark.parametrize(
    ("contents", "named"),
    [
        (b"\x14\0\0\0ORTM" + bytes(40), "the .ort file '{}' is damaged"),
        (b"version https://git-lfs.x/spec", "Git LFS"),
    ],
)
def test_a_model_of_another_format_is_named(tmp_path, contents, named):
    (tmp_path / "model").write_bytes(contents)
    assert named.format(tmp_path / "model") in refusal("run", "model")
