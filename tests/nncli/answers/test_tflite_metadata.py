"""A TFLite file's metadata decides how scores are calibrated and how boxes are read."""

import io
import zipfile
from math import exp, log
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from PIL import Image

from nncli import pipeline
from support import tflite_models as tflite
from support.commands import nncli_json, refusal

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PHOTO = Image.new("RGB", (200, 100))
# These values, and the field numbers below, are those of TensorFlow Lite's metadata_schema.fbs.
BOUNDING_BOX, SCORE_CALIBRATION, CALIBRATION_FILE = 3, 2, 4
IDENTITY, LOG, INVERSE_LOGISTIC = 0, 1, 2
BOUNDARIES, UPPER_LEFT, CENTER = 1, 2, 3
RATIO, PIXEL = 0, 1


def build(builder, value):
    """Write a dict of fields by number as a table, and a list as a vector of tables."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [build(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {at: build(builder, x) for at, x in value.items() if not isinstance(x, int | float)}
    builder.StartObject(max(value, default=0) + 1)
    for slot, field in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif isinstance(field, float):
            builder.PrependFloat32Slot(slot, field, 0)
        else:
            builder.PrependInt8Slot(slot, field, 0)
    return builder.EndObject()


def write_model(outputs, sigmoids=None):
    """Write a model of an 8x8 image. Each output is a constant with its tensor's metadata."""
    ops = [tflite.Op("NEG", [tflite.const(-np.float32([values]))]) for values, _ in outputs]
    image = tflite.Op("NEG", [tflite.fed(tflite.floats(1, 8, 8, 3))])
    graph = tflite.Graph(image, *ops, outputs=[op.outputs[0] for op in ops])
    builder = flatbuffers.Builder()
    subgraph = {2: [{}], 3: [described for _, described in outputs]}
    builder.Finish(build(builder, {3: [subgraph]}), b"M001")
    model = tflite.assemble(graph, metadata={"TFLITE_METADATA": bytes(builder.Output())})
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        if sigmoids is not None:
            files.writestr("sigmoids.csv", sigmoids)
    Path("model.tflite").write_bytes(tflite.pack(model) + archive.getvalue())
    return "model.tflite"


def calibrated(transformation, default=0.0):
    step = {0: SCORE_CALIBRATION, 1: {0: transformation, 1: default}}
    return {4: [step], 6: [{0: "sigmoids.csv", 2: CALIBRATION_FILE}]}


def boxed(kind, order, coordinates=RATIO):
    return {3: {0: BOUNDING_BOX, 1: {0: np.uint32(order), 1: kind, 2: coordinates}}}


def sigmoid(logit):
    return 1 / (1 + exp(-logit))


@pytest.mark.parametrize(
    ("transformation", "transform"),
    [(IDENTITY, lambda x: x), (LOG, log), (INVERSE_LOGISTIC, lambda x: log(x / (1 - x)))],
)
def test_each_class_is_calibrated_by_its_own_sigmoid(transformation, transform):
    """Class 2 has no sigmoid and class 3 is below its least score, so both get the default."""
    outputs = [([0.75, 0.25, 0.5, 0.125], calibrated(transformation, default=0.0625))]
    model = write_model(outputs, "0.5,2,-1\n0.9,1,3,0.2\n\n1,1,0,0.2\n")
    expected = [0.5 * sigmoid(2 * transform(0.75) - 1), 0.9 * sigmoid(transform(0.25) + 3)]
    answer = pipeline(model)(PHOTO)
    assert answer.scores.tolist() == pytest.approx([*expected, 0.0625, 0.0625])
    assert [one.id for one in answer.top] == [1, 0, 2, 3]
    PHOTO.save("photo.png")
    best = nncli_json("run", model, "-i", "photo.png")["outputs"][0]["top"][0]
    assert (best["index"], best["score"]) == (1, pytest.approx(expected[1]))


@pytest.mark.parametrize(
    ("transformation", "sigmoids", "cause"),
    [(LOG, None, "its file is missing"), (7, "1,1,0", "is damaged"), (LOG, "1,1", "line '1,1'")],
)
def test_a_calibration_that_cannot_be_applied_is_refused(transformation, sigmoids, cause):
    PHOTO.save("photo.png")
    model = write_model([([0.75, 0.25], calibrated(transformation))], sigmoids)
    assert cause in refusal("run", model, "-i", "photo.png")


@pytest.mark.parametrize(
    ("row", "described"),
    [
        ([0.125, 0.25, 0.625, 1], boxed(BOUNDARIES, [0, 1, 2, 3])),
        ([0.25, 0.125, 1, 0.625], boxed(BOUNDARIES, [1, 0, 3, 2])),
        ([1, 0.125, 0.25, 0.625], boxed(BOUNDARIES, [1, 2, 3, 0])),
        ([0.125, 0.25, 0.5, 0.75], boxed(UPPER_LEFT, [0, 1, 2, 3])),
        ([0.625, 0.375, 0.75, 0.5], boxed(CENTER, [1, 0, 3, 2])),
        ([1, 2, 5, 8], boxed(BOUNDARIES, [0, 1, 2, 3], PIXEL)),
        ([0.25, 0.125, 1, 0.625], {}),  # Without metadata, TFLite's detectors put y first.
    ],
)
def test_every_form_of_a_box_gives_the_same_sides(row, described):
    (found,) = pipeline(write_model([([row], described), ([3], {}), ([0.75], {})]))(PHOTO).to_json()
    assert found["box"] == {"xmin": 25, "ymin": 25, "xmax": 125, "ymax": 100}
    assert (found["label"], found["score"]) == ("LABEL_3", 0.75)


def test_a_box_order_that_repeats_a_side_is_refused():
    PHOTO.save("photo.png")
    outputs = [([[0, 0, 1, 1]], boxed(BOUNDARIES, [0, 0, 2, 3])), ([3], {}), ([0.75], {})]
    assert "the box order (0, 0, 2, 3)" in refusal("run", write_model(outputs), "-i", "photo.png")


def test_a_box_is_calibrated_by_the_sigmoid_of_its_class():
    boxes = [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]
    outputs = [(boxes, {}), ([1, 0], {}), ([0.25, 0.75], calibrated(IDENTITY))]
    (box,) = pipeline(write_model(outputs, "1,1,-5\n1,4,1\n"))(PHOTO).boxes
    assert (box.id, box.score, box.left) == (1, pytest.approx(sigmoid(2)), 0)
