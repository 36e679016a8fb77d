"""Test pictures, as the model receives them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from nncli._card import Flags, ModelCard
from nncli._inputs import InputRequest
from nncli._pipeline import Preparation
from nncli.runtime.network import Graph, Model, Quantization, Symbol, Tensor, TensorInfo
from nncli.runtime.network.model import PortMetadata
from support.commands import DIGITS_ONNX, SEVEN, nncli_json, refusal, write_identity

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = np.asarray(Image.fromarray(PIXELS).convert("L"))
FREE = Symbol()


@pytest.fixture
def fed(tmp_path):
    def feed(dtype, shape, quantization=None, *, image=None, packed=None, form="tflite", **flags):
        image = image or Image.fromarray(PIXELS)
        image.save(tmp_path / "picture.png", exif=image.getexif())
        x = Tensor(TensorInfo(np.dtype(dtype), shape, quantization))
        model = Model(Graph([x], [x], []), form, ["x"], ["x"])
        if packed:
            model.input_metadata["x"] = PortMetadata(normalization=tuple(map(np.float32, packed)))
        request = InputRequest([str(tmp_path / "picture.png")])
        array = Preparation(ModelCard(model, None, Flags(**flags))).first_inputs(request).feeds["x"]
        assert array.dtype == dtype
        return array

    return feed


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 6, 8, 3), PIXELS[None]),
        ((1, 3, 6, 8), PIXELS.transpose(2, 0, 1)[None]),
        ((FREE, 3, FREE, FREE), PIXELS.transpose(2, 0, 1)[None]),
        ((2, 6, 8, 1), np.stack([GREY, GREY])[..., None]),
        ((6, 8, 3), PIXELS),
        ((3, 6, 8), PIXELS.transpose(2, 0, 1)),
        ((1, 6, 8), GREY[None]),
        ((FREE, 6, 8), GREY[None]),
        ((6, 8), GREY),
        (None, PIXELS[None]),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else str(value),
)
def test_layouts(fed, shape, expected):
    np.testing.assert_array_equal(fed("uint8", shape), expected, strict=True)


def test_the_format_settles_an_ambiguous_layout(fed):
    assert fed("uint8", (FREE,) * 4, form="onnx").shape == (1, 3, 6, 8)
    assert fed("uint8", (FREE,) * 4, form="tflite").shape == (1, 6, 8, 3)


def test_resizing_is_bilinear(fed):
    expected = Image.fromarray(PIXELS).resize((5, 7), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(fed("uint8", (1, 7, 5, 3))[0], expected)
    asked = fed("uint8", (1, FREE, FREE, 3), shapes=[("x", (1, 7, 5, 3))])
    np.testing.assert_array_equal(asked[0], expected)


def test_a_row_of_a_square_length_holds_a_grey_picture(fed):
    image = Image.fromarray(GREY[:, :6])
    np.testing.assert_array_equal(fed("uint8", (1, 36), image=image), GREY[:, :6].reshape(1, 36))


def test_a_photo_is_turned_upright(fed):
    image = Image.fromarray(np.rot90(PIXELS))
    image.getexif()[ExifTags.Base.Orientation] = 6
    np.testing.assert_array_equal(fed("uint8", (6, 8, 3), image=image), PIXELS)


def test_sixteen_bits_are_scaled_and_transparency_is_white(fed):
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    np.testing.assert_array_equal(fed("uint8", (6, 8), image=deep), GREY)
    assert fed("uint8", (6, 8, 3), image=Image.new("RGBA", (8, 6))).min() == 255


def test_default_ranges(fed):
    quantization = Quantization.of(0.3, 5)
    np.testing.assert_allclose(fed("float32", (6, 8, 3)), PIXELS / 255, rtol=1e-6)
    np.testing.assert_array_equal(fed("uint8", (6, 8, 3), quantization), PIXELS)
    np.testing.assert_array_equal(fed("int8", (6, 8, 3), quantization), PIXELS.astype(int) - 128)


def test_a_frame_of_signed_bytes_is_taken_so_only_on_request(fed):
    rows, columns = np.mgrid[:32, :96]
    frame = (110 * np.sin((rows + columns) / 8)).astype(np.int8)
    image = Image.fromarray(frame.view(np.uint8))
    as_pixels = fed("int8", (32, 96), image=image)
    np.testing.assert_array_equal(as_pixels, frame.view(np.uint8).astype(int) - 128)
    np.testing.assert_array_equal(fed("int8", (32, 96), image=image, stored_integers=True), frame)
    halved = fed("int8", (16, 48), image=image, stored_integers=True)
    np.testing.assert_allclose(
        halved[1:-1, 1:-1], frame.reshape(16, 2, 48, 2).mean((1, 3))[1:-1, 1:-1], atol=3
    )


def test_a_std_below_one_means_fractions_of_white(fed):
    got = fed("float32", (6, 8, 3), mean=[0.4, 0.5, 0.6], std=[0.25])
    np.testing.assert_allclose(got, (PIXELS / 255 - [0.4, 0.5, 0.6]) / 0.25, atol=1e-5)
    np.testing.assert_array_equal(fed("float32", (6, 8, 3), std=[1]), PIXELS)


def test_options_win_over_metadata_and_follow_the_channels(fed):
    packed = fed("float32", (6, 8, 3), packed=([128], [64]))
    np.testing.assert_array_equal(packed, (PIXELS - 128.0) / 64)
    asked = fed("float32", (3, 6, 8), packed=([128], [64]), mean=[1, 2, 3], std=[2])
    np.testing.assert_array_equal(asked.transpose(1, 2, 0), (PIXELS - [1, 2, 3]) / 2)


def test_normalization_comes_before_quantizing(fed):
    stored = fed("int8", (6, 8, 3), Quantization.of(1 / 32, 3), packed=([128], [64]))
    np.testing.assert_array_equal(stored, np.rint((PIXELS - 128.0) / 2) + 3)
    raw = fed("uint8", (6, 8, 3), Quantization.of(1 / 128, 128), packed=([127.5], [127.5]))
    np.testing.assert_array_equal(raw, PIXELS)


def test_a_picture_fills_a_batch():
    result = nncli_json("run", DIGITS_ONNX, "-i", SEVEN, "--dim", "batch=3", "--top", 1)
    assert [entry["label"] for entry in result["outputs"][0]["top"]] == ["seven"] * 3


@pytest.mark.parametrize(
    ("tensor", "arguments", "cause"),
    [
        ("float[1, 10]", [], "cannot hold one"),
        ("float[1, 5, 8, 8]", [], "cannot hold one"),
        ("string[1, 3, 8, 8]", [], "cannot hold one"),
        ("float[1, 1, 8, 8]", ["--mean", "1,2,3"], "the image has 1 channel"),
        ("float[1, 1, 8, 8]", ["--std", "0"], "must not be 0"),
        ("float[1, 1, 8, 8]", ["--mean", "127", "--std", "0.5"], "give all as fractions"),
        ("float[1, 1, 8, 8]", ["--mean", "0.5"], "give --std too"),
        ("float[1, 1, 8, 8]", ["--std", "nan"], "one number"),
        ("uint8[1, 1, 8, 8]", ["--std", "254"], "does not fit uint8"),
    ],
)
def test_a_picture_that_does_not_fit_is_refused(tmp_path, tensor, arguments, cause):
    assert cause in refusal("run", write_identity(tmp_path, tensor), "-i", SEVEN, *arguments)


@pytest.mark.parametrize("contents", [b"1 2 3", SEVEN.read_bytes()[:20], SEVEN.read_bytes()[:200]])
def test_a_damaged_picture_is_refused(tmp_path, contents):
    (tmp_path / "bad.png").write_bytes(contents)
    assert "bad.png" in refusal("run", DIGITS_ONNX, "-i", tmp_path / "bad.png")
