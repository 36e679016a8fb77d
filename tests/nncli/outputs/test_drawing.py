"""Test detectors and segmenters, played by models whose outputs are constants."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from support.commands import DIGITS_ONNX, SEVEN, nncli, nncli_json, refusal

GREY = (90, 90, 90)
BOX = {"left": 0.25, "top": 0.5, "right": 0.75, "bottom": 1.0}


def giving(folder, **outputs):
    """Return the arguments that run such a model, with a 16x8 input, on a 400x200 picture."""
    constants = [numpy_helper.from_array(value, name) for name, value in outputs.items()]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 8, 16])
    ports = [helper.make_tensor_value_info(one.name, one.data_type, one.dims) for one in constants]
    onnx.save(
        helper.make_model(helper.make_graph([], "g", [image], ports, constants)), folder / "m"
    )
    Image.new("RGB", (400, 200), GREY).save(folder / "in.png")
    (folder / "labels.txt").write_text("background\ncat\ndog")
    files = "-i", folder / "in.png", "--labels", folder / "labels.txt", "--draw", folder / "out.png"
    return "run", folder / "m", *files


def floats(*rows):
    return np.float32([rows])


def grid():
    anchors = np.full((1, 7, 64), 0.01, np.float32)
    anchors[0, :, 5] = 8, 6, 8, 4, 0, 0.1, 0.75
    anchors[0, :, 6] = 8, 6, 8.2, 4, 0, 0.1, 0.7
    return anchors


DETECTORS = {
    "tensorflow": {
        "a": floats(0.75, 0.25, 0.9),
        "b": floats([0.5, 0.25, 1, 0.75], [0, 0, 1, 1], [0, 0, 1, 1]),
        "c": np.float32([2]),
        "d": floats(2, 1, 1),
    },
    "torchvision": {
        "boxes": np.float32([[4, 4, 12, 8], [0, 0, 16, 8]]),
        "labels": np.int64([2, 1]),
        "scores": np.float32([0.75, 0.25]),
    },
    "table": {
        "scores": floats([0.25, 0, 0.75], [0.3, 0, 0.7], [1, 0, 0]),
        "boxes": floats([0.25, 0.5, 0.75, 1], [0.26, 0.5, 0.75, 1], [0, 0, 0.1, 0.1]),
    },
    "yolo": {"output0": grid()},
}


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_box_is_listed_and_drawn(tmp_path, kind):
    run = giving(tmp_path, **DETECTORS[kind])
    assert nncli_json(*run)["detections"] == [{"index": 2, "label": "dog", "score": 0.75, **BOX}]
    with Image.open(tmp_path / "out.png") as drawn:
        assert drawn.getpixel((100, 170)) != GREY
        assert drawn.getpixel((200, 170)) == drawn.getpixel((50, 170)) == GREY
    assert "dog    0.750" in nncli(*run).stdout
    assert "No box" in nncli(*run, "--min-score", 0.8).stdout


RIGHT_QUARTER = np.tile(np.arange(16) >= 12, (8, 1))
ONE_HOT = np.eye(3, dtype=np.float32)[RIGHT_QUARTER * 1]
MASKS = {
    "channels last": ONE_HOT[None],
    "channels first": ONE_HOT.transpose(2, 0, 1)[None],
    "classes": RIGHT_QUARTER[None].astype(np.int64),
    "one score": RIGHT_QUARTER[None, ..., None].astype(np.float32),
    "one logit": (RIGHT_QUARTER[None, None] * 3.2 - 3).astype(np.float32),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_is_listed_and_drawn(tmp_path, kind):
    segments = nncli_json(*giving(tmp_path, mask=MASKS[kind]))["segments"]
    assert [(one["label"], one["share"]) for one in segments] == [
        ("background", 0.75),
        ("cat", 0.25),
    ]
    with Image.open(tmp_path / "out.png") as drawn:
        assert drawn.getpixel((200, 100)) == GREY != drawn.getpixel((380, 100))


def test_other_runs_have_nothing_to_draw(tmp_path):
    draw = "--draw", tmp_path / "out.png"
    assert "nothing to draw" in refusal("run", DIGITS_ONNX, "-i", SEVEN, *draw)
    assert "image" in refusal("run", DIGITS_ONNX, *draw)
