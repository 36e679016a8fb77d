"""The withdrawn operators, and the rarer ones of com.microsoft, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import nncli
from support.onnx_models import (
    MICROSOFT,
    Fixed,
    assert_agrees,
    codes,
    normal,
    run,
    run_peer,
    save,
    single_node,
)

IMAGE = normal(2, 3, 5, 6)
TEXTS = np.array([["the cat, sat", "", "né\nà 😀 ab"], ["a  b,,c ", "abcabc", ", "]], object)
BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.7, 0.83, 0.2], [-0.4, 0.3, 0.6, 1.4]])
IDS = np.int64([[1, 2, 3, 1, 2, 4, 1, 2], [0, 0, 0, 0, 1, 2, 3, 4]])
every_declaration = pytest.mark.parametrize("shapes", ["static", "unranked"])


def ints(*values):
    return np.int64(values)


def check(folder, operator, inputs, **keywords):
    model, feeds = single_node(operator, *inputs, **keywords)
    if operator not in ("CDist", "Tokenizer", "MurmurHash3", "Unique", "AffineGrid"):
        # ONNX Runtime infers no type for some of these.
        model.graph.output[0].type.tensor_type.elem_type = OUTPUT_TYPES.get(operator, 1)
    assert_agrees(model, feeds, folder)


OUTPUT_TYPES = {"MatMulInteger16": onnx.TensorProto.INT32, "NhwcMaxPool": onnx.TensorProto.UINT8}
WITHDRAWN = [
    ("Affine", [IMAGE], {"alpha": 2.0, "beta": -1.0}),
    ("Scale", [IMAGE], {"scale": 0.3}),
    ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
    ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
    ("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("Crop", [IMAGE], {"border": [1, 2, 0, 1]}),
    ("Crop", [IMAGE], {"border": [2, 1, 0, 0], "scale": [3, 2]}),
    ("DynamicSlice", [IMAGE, ints(1, -4), ints(9, -1), ints(1, 3)], {}),
    ("MeanVarianceNormalization", [IMAGE], {}),
    ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1}),
    ("MeanVarianceNormalization", [IMAGE], {"normalize_variance": 0}),
    ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1, "normalize_variance": 0}),
]
CONTRIBUTED = [
    ("CDist", [normal(4, 3), Fixed(normal(5, 3))], {"metric": "euclidean"}),
    ("CDist", [normal(4, 3).astype(float), normal(1, 3).astype(float)], {}),
    ("Inverse", [normal(2, 3, 3)], {}),
    ("ExpandDims", [IMAGE, Fixed(-2, np.int32)], {}),
    ("Pad", [normal(2, 3), ints(0, 1, 1, 2), np.float32([7])], {}),
    ("Unique", [np.float32([2, 1, 1, 3, 2])], {"outputs": 3}),
    ("UnfoldTensor", [IMAGE], {"dim": 2, "size": 2, "step": 2}),
    ("UnfoldTensor", [IMAGE], {"size": 6}),
    ("MatMulInteger16", [codes(np.int16, 3, 2), codes(np.int16, 2, 4)], {}),
    ("NhwcMaxPool", [codes(np.uint8, 1, 5, 6, 3)], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
    (
        "ConvTransposeWithDynamicPads",
        [IMAGE, Fixed(normal(3, 2, 3, 3)), ints(1, 0, 1, 2)],
        {"strides": [2, 1]},
    ),
    *[("NGramRepeatBlock", [IDS, normal(2, 5)], {"ngram_size": n}) for n in (1, 2, 3, 9, 12)],
    *[
        (
            "CropAndResize",
            [IMAGE, BOXES, np.int32([1, 0, 1]), Fixed(size, np.int32)],
            {"mode": mode, "extrapolation_value": 9.0},
        )
        for mode in ("bilinear", "nearest")
        for size in ([4, 3], [1, 2])
    ],
    ("MurmurHash3", [TEXTS], {"seed": 42}),
    ("MurmurHash3", [codes(np.int32, 2, 3)], {"positive": 0}),
    ("MurmurHash3", [normal(3).astype(float)], {"seed": -1}),
]


@every_declaration
@pytest.mark.parametrize(("operator", "inputs", "attributes"), WITHDRAWN)
def test_withdrawn_operators(tmp_path, operator, inputs, attributes, shapes):
    check(tmp_path, operator, inputs, version=8, shapes=shapes, **attributes)


@every_declaration
@pytest.mark.parametrize(("operator", "inputs", "attributes"), CONTRIBUTED)
def test_contributed_operators(tmp_path, operator, inputs, attributes, shapes):
    check(tmp_path, operator, inputs, domain=MICROSOFT, shapes=shapes, **attributes)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "split",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b|é"},
        {"tokenexp": "a|abc|bca", "mincharnum": 2},
        {"tokenexp": "^.|c*"},
        {"tokenexp": "."},
        {"tokenexp": "absent"},
        {"separators": [""]},
        {"separators": [" ", ",", "b|bc"]},
        {"separators": [r"[\s,]+"], "mincharnum": 2},
    ],
)
def test_tokens(tmp_path, split, mark):
    attributes = {"mark": mark, "mincharnum": 1, "pad_value": "#", "domain": MICROSOFT} | split
    for texts in (TEXTS, TEXTS[0, 1:2]):
        check(tmp_path, "Tokenizer", [texts], **attributes)


def test_a_small_distance_between_large_rows_is_kept(tmp_path):
    rows = normal(4, 50) + 1000
    model, feeds = single_node("CDist", rows, rows, metric="euclidean", domain=MICROSOFT)
    exact = np.linalg.norm(rows[:, None].astype(float) - rows, axis=2)
    assert_allclose(run(model, feeds, tmp_path)[0], exact, rtol=1e-6, atol=1e-3)


def test_only_a_singular_matrix_has_no_inverse(tmp_path):
    matrices = np.float32([[[1, 2], [2, 4]], [[2, 0], [0, 4]]])
    (inverses,) = run(*single_node("Inverse", matrices, domain=MICROSOFT), tmp_path)
    assert_allclose(inverses, [np.full((2, 2), np.nan), np.diag([0.5, 0.25])])


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("ImageScaler", {"bias": [1.0]}), ("Crop", {"border": [0, 3, 0, 0], "scale": [3, 2]})],
)
def test_attributes_that_do_not_fit_the_image_are_refused(tmp_path, operator, attributes):
    with pytest.raises(nncli.Error, match=operator):
        run(*single_node(operator, IMAGE, version=8, **attributes), tmp_path)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(1, 3, 5, 6), (2, 1, 1, 4), (1, 1, 3, 1), (1, 2, 3, 1, 2)])
def test_an_affine_grid_may_have_sizes_of_one(tmp_path, size, corners):
    theta = normal(size[0], len(size) - 2, len(size) - 1)
    for given in (ints(*size), Fixed(size)):
        check(tmp_path, "AffineGrid", [theta, given], align_corners=corners)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_maps_are_made_of_scores_of_unknown_rank(tmp_path, shape):
    keywords = {"classlabels_strings": ["a", "b", "c"], "domain": "ai.onnx.ml"}
    model, feeds = single_node("ZipMap", normal(*shape), shapes="unranked", **keywords)
    network = nncli.load(save(model, tmp_path))
    assert list(network.run(feeds).values()) == run_peer(model, feeds)
    with pytest.raises(nncli.Error, match="ZipMap"):
        network.run({"in0": normal(1, 6)})
