"""Fuzz the readers of inputs and labels: `python tests/fuzz/inputs.py FOLDER [libFuzzer flags]`.

A case is a byte that picks the model's input, a byte that picks the file's suffix, and the file.
Anything but a result or an nncli.Error is a finding, and so is a warning.
"""

import io
import sys
import tempfile
import warnings
import wave
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import onnx.numpy_helper
import onnx.parser
from instrumenting import instrument

with atheris.instrument_imports(include=["PIL"]):
    from PIL import Image

    Image.init()

import nncli
from nncli._card import ModelCard, labels
from nncli._inputs import InputRequest
from nncli._pipeline import Preparation
from nncli.runtime.network.limits import Limits, enforcing

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
PORTS = [
    "float[1, 4] x",
    "float[n, m] x",
    "float16[n, 3, h, w] x",
    "uint8[1, 4, 4, 3] x",
    "int16[2, n] x, int16 sr",
    "int64[n] x",
    "bool[n] x",
    "string[n] x",
    "bfloat16[n] x",
    "complex64[n] x",
]
QUANTIZED = Path(__file__).parents[2] / "models" / "digits_int8.tflite"
SUFFIXES = ["", ".txt", ".json", ".pb", ".bin", ".labels"]
# Small, so that a case which stays within them is quick.
LIMITS = Limits(tensor_bytes=2**24, label_bytes=2**16)
IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "ICO", "TGA"]
TEXTS = {
    ".txt": ["1 -2.5 3e2 4", 'a;b\n"1,5";2 # c\n3;4\n', "x: 1,0\t2\n[3 true]", "1,234.5,,#N/A"],
    ".json": ['{"x": [[1, 2.5], ["NaN", true]]}', '["a", "7"]', "[[[[1, 2], [3, 4]]]]"],
    ".labels": [
        "a\nb\n",
        "0 a\n2: b\n",
        'title\nindex,name\n0,"a, b"\n1.0,c',
        '{"id2label": {"0": "a"}}',
        "{0: 'a', 1: 'b'}",
    ],
}


def load_models(folder):
    for ports in PORTS:
        text = f"{HEADER} g ({ports}) => (int64[?] y) {{ y = Shape(x) }}"
        onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
        yield nncli.load(folder / "model.onnx", threads=1)._loaded
    yield nncli.load(QUANTIZED, threads=1)._loaded


def written(write, *arguments, **keywords):
    file = io.BytesIO()
    write(file, *arguments, **keywords)
    return file.getvalue()


def write_sound(file, width, channels):
    with wave.open(file, "wb") as sound:
        sound.setparams((channels, width, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(range(48)))


def seeds():
    """Yield each seed file's suffix and contents."""
    for dtype in ("<f4", ">f8", "u1", "i8", "?", "U2", "S2", "c8"):
        array = np.arange(4).astype(dtype)
        yield "", written(np.save, array)
        yield "", written(np.savez, x=array)
        yield ".bin", array.tobytes()
    yield "", written(np.savez_compressed, np.eye(4), np.eye(2))
    for dtype in (np.float32, np.float16, np.int64, bool):
        yield ".pb", onnx.numpy_helper.from_array(np.eye(2, dtype=dtype), "x").SerializeToString()
    for code, values in {"INT4": [1, 2], "BFLOAT16": [1, 2], "STRING": [b"1", b"a"]}.items():
        tensor = onnx.helper.make_tensor("x", getattr(onnx.TensorProto, code), [2], values)
        yield ".pb", tensor.SerializeToString()
    for width in range(1, 5):
        yield "", written(write_sound, width, 1 + width % 2)
    yield "", written(write_sound, 4, 2).replace(b"\x10\0\0\0\1", b"\x10\0\0\0\3")  # floats
    picture = Image.radial_gradient("L").resize((16, 16))
    for name in IMAGE_FORMATS:
        yield "", written(picture.convert("RGB").save, name)
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation
    for mode in ("1", "P", "LA", "I;16"):
        yield "", written(picture.convert(mode).save, "PNG", exif=exif)
    for suffix, texts in TEXTS.items():
        yield from ((suffix, text.encode()) for text in texts)
        yield suffix, texts[0].encode("utf-16")


def read(case, networks, folder):
    if len(case) < 2:
        return
    network = networks[case[0] % len(networks)]
    path = folder / f"input{SUFFIXES[case[1] % len(SUFFIXES)]}"
    path.unlink(missing_ok=True)  # truncating a file would wait for the disk
    path.write_bytes(case[2:])
    with enforcing(LIMITS), suppress(nncli.Error):
        if path.suffix == ".labels":
            labels.read_labels(path)
        else:
            inputs = Preparation(ModelCard(network.model)).first_inputs(InputRequest([str(path)]))
            inputs.describe()
            if network is not networks[-1]:  # the others take no time, whatever their input
                network.run(inputs.feeds)


def main():
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        networks = list(load_models(Path(name)))
        for number, (suffix, contents) in enumerate(seeds()):
            for port in range(len(networks)):
                header = bytes([port, SUFFIXES.index(suffix)])
                (corpus / f"seed-{number}-{port}").write_bytes(header + contents)
        instrument("nncli._inputs")
        warnings.simplefilter("error")
        atheris.Setup(sys.argv, lambda case: read(case, networks, Path(name)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
