"""Tests the operators of ai.onnx.ml against ONNX Runtime."""

import io
from itertools import product

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import nncli
from support.commands import nncli as command
from support.onnx_models import assert_agrees, normal, run_peer, save, single_node

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
LEVELS = np.float32([-np.inf, -1, -0.0, 0, 0.1, 1, 2, np.inf, np.nan])
X = normal(40, 4)


def ml_node(operator, *inputs, outputs=1, opset=3, **attributes):
    model, feeds = single_node(operator, *inputs, outputs=outputs, **attributes)
    model.graph.node[0].domain = "ai.onnx.ml"
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", opset))
    return model, feeds


def numbers(*shape):
    return normal(*shape).ravel().tolist()


def forest(prefix, columns, seed=0, trees=11, low=-1.0):
    """Return trees of uneven depth, with every test, on values that the rows hit exactly."""
    rng, nodes, weights = np.random.default_rng(seed), [], []
    for tree in range(trees):
        pending, count = [(0, 0)], 1
        while pending:
            node, depth = pending.pop(0)
            if depth > rng.integers(-1, 6):
                nodes.append((tree, node, 0, "LEAF", 0.0, 0, 0, 0))
                weights += [(tree, node, c, rng.uniform(low, 1) / trees) for c in columns]
                continue
            test = int(rng.integers(4)), str(rng.choice(MODES)), float(rng.choice(LEVELS[:-1]))
            nodes.append((tree, node, *test, count, count + 1, int(rng.integers(2))))
            pending += [(count, depth + 1), (count + 1, depth + 1)]
            count += 2
    fields = "treeids nodeids featureids modes values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*fields.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return dict(zip(names, lists, strict=True))


def rows(count, dtype=np.float32):
    return np.random.default_rng(count).choice(LEVELS, (count, 4)).astype(dtype)


@pytest.mark.parametrize("how", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("count", "dtype"), [(1, "f"), (7, "d"), (203, "f"), (1100, "d")])
def test_tree_regressors(tmp_path, how, count, dtype):
    trees = forest("target", [0, 1, 2], count) | {
        "aggregate_function": how,
        "base_values": [1.0, 2, 3],
    }
    node = ml_node("TreeEnsembleRegressor", rows(count, dtype), n_targets=3, **trees)
    assert_agrees(*node, tmp_path)
    on_reference = nncli.load(node[0].SerializeToString(), backends=["reference"]).run(node[1])
    np.testing.assert_allclose(on_reference["out0"], run_peer(*node)[0], atol=1e-5)


def classifier(classes, columns, low, transform, bases=None, **labels):
    attributes = forest("class", columns, low=low) | (
        labels or {"classlabels_int64s": range(classes)}
    )
    attributes |= {"post_transform": transform, "base_values": bases}
    return ml_node("TreeEnsembleClassifier", rows(60), outputs=2, **attributes)


@pytest.mark.parametrize(
    "form",
    [
        *[(3, [0, 1, 2], -1, transform, [0.1, 0.3, -0.1]) for transform in TRANSFORMS],
        (3, [0, 1, 2], 0, "NONE"),
        (2, [0], 0, "NONE"),  # A random forest has this form.
        (2, [0], -1, "LOGISTIC"),  # LightGBM writes this form.
        (2, [0], -1, "LOGISTIC", [0.05]),  # XGBoost writes this form.
        (2, [0], -1, "NONE", [0.05]),
    ],
)
def test_tree_classifiers(tmp_path, form):
    assert_agrees(*classifier(*form), tmp_path)
    assert_agrees(*classifier(*form, classlabels_strings=list("abc"[: form[0]])), tmp_path)


@pytest.mark.parametrize(("columns", "low"), [([0, 1], -1), ([0, 1], 0), ([0], 0)])
def test_the_label_is_that_of_the_best_score_where_onnx_runtime_picks_another(columns, low):
    model, feeds = classifier(2, columns, low, "LOGISTIC")
    labels, scores = nncli.load(model.SerializeToString()).run(feeds).values()
    np.testing.assert_allclose(scores, run_peer(model, feeds)[1], atol=1e-6)
    assert labels.tolist() == scores.argmax(1).tolist()


@pytest.mark.parametrize("form", [("SOFTMAX",), ("PROBIT",), ("NONE", [0.1, 0.2])])
def test_a_form_without_an_agreed_meaning_is_refused(form):
    with pytest.raises(nncli.UnsupportedError, match="two classes"):
        nncli.load(classifier(2, [0], -1, *form)[0].SerializeToString())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads to itself"),
        ({"nodes_truenodeids": [7, 0, 0]}, "missing"),
        ({"nodes_featureids": [4, 0, 0]}, "read 5 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "out of range"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [0, 1]}, "has no column"),
    ],
)
def test_a_damaged_tree_is_refused(change, cause):
    stump = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.0, 0, 0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2],
        "n_targets": 1,
    }
    model, _ = ml_node("TreeEnsembleRegressor", X, **stump | change)
    with pytest.raises(nncli.ModelError, match=cause):
        nncli.load(model.SerializeToString())


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("lines", [2, 3])
def test_linear_models(tmp_path, transform, lines):
    line = {
        "coefficients": numbers(lines, 4),
        "intercepts": numbers(lines),
        "post_transform": transform,
    }
    labels = [5, 7, 9][:lines]
    assert_agrees(
        *ml_node("LinearClassifier", X, outputs=2, classlabels_ints=labels, **line), tmp_path
    )
    assert_agrees(*ml_node("LinearRegressor", X, targets=lines, **line), tmp_path)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize(("classes", "odds"), list(product([2, 4], [False, True])))
def test_support_vector_machines(tmp_path, kernel, classes, odds):
    pairs, count = classes * (classes - 1) // 2, 2 * classes
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3]}
    shared["support_vectors"] = numbers(count, 4)
    specific = {"coefficients": numbers(classes - 1, count), "rho": numbers(pairs)}
    specific |= {
        "vectors_per_class": [2] * classes,
        "classlabels_ints": list(range(3, 3 + classes)),
    }
    specific |= {"prob_a": [-1.5] * pairs, "prob_b": numbers(1, pairs)} if odds else {}
    assert_agrees(
        *ml_node("SVMClassifier", X, outputs=2, **shared, **specific), tmp_path, atol=1e-4
    )
    specific = {
        "coefficients": numbers(count),
        "rho": [0.2],
        "n_supports": count,
        "one_class": int(odds),
    }
    assert_agrees(*ml_node("SVMRegressor", X, **shared, **specific), tmp_path, atol=1e-4)


WORDS, WHOLE = np.array([["b", "z"], ["a", "é"]], object), np.array([[3, 0], [-1, 5]])


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", [X, np.array([[3], [0]])], {}),
        ("ArrayFeatureExtractor", [WORDS[0], np.array([1, 1, 0])], {}),
        ("Binarizer", [X], {"threshold": 0.3}),
        ("FeatureVectorizer", [X, X[:, :2]], {"inputdimensions": [3, 4]}),
        ("Imputer", [rows(9)], {"imputed_value_floats": [7.0], "replaced_value_float": np.nan}),
        ("Imputer", [WHOLE], {"imputed_value_int64s": [8, 9], "replaced_value_int64": -1}),
        *[("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Scaler", [WHOLE], {"offset": [1.0, 2], "scale": [0.5, 3]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["é", "a", "b"]}),
        ("OneHotEncoder", [WHOLE], {"cats_int64s": [5, 3]}),
        ("OneHotEncoder", [WHOLE.astype("f")], {"cats_int64s": [5, 3, 0, -1], "zeros": 0}),
        ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [4, 6]}),
        ("CategoryMapper", [WHOLE], {"cats_strings": ["a", "b"], "cats_int64s": [3, 5]}),
        ("LabelEncoder", [WORDS], {"keys_strings": ["é", "b"], "values_floats": [1.5, 2]}),
        ("LabelEncoder", [WHOLE], {"keys_int64s": [5, 0], "values_int64s": [1, 2]}),
        ("LabelEncoder", [rows(9)], {"keys_floats": [np.nan, 0.1], "values_strings": ["n", "t"]}),
    ],
)
def test_features(tmp_path, operator, inputs, attributes):
    assert_agrees(*ml_node(operator, *inputs, opset=4, **attributes), tmp_path)


def test_an_unknown_category_is_named():
    model, feeds = ml_node("OneHotEncoder", WORDS, cats_strings=["a", "b"], zeros=0)
    with pytest.raises(nncli.InputError, match="no category 'z'"):
        nncli.load(model.SerializeToString()).run(feeds)


def test_maps_are_dicts_from_every_kind_of_run():
    model, feeds = ml_node("ZipMap", X[:2, :2], classlabels_strings=["no", "yes"])
    network = nncli.load(model.SerializeToString())
    wanted = {"out0": run_peer(model, feeds)[0]}
    assert network.run(feeds) == network.run(feeds) == network.run_async(feeds).result() == wanted
    assert network.trace(feeds) == wanted


def test_a_huge_image_is_refused_before_it_is_decoded():
    file = io.BytesIO()
    Image.new("1", (3000, 3000)).save(file, "PNG")
    model, feeds = single_node("ImageDecoder", np.frombuffer(file.getvalue(), np.uint8), version=20)
    network = nncli.load(model.SerializeToString(), limits={"tensor_bytes": 2**20})
    with pytest.raises(nncli.ModelError, match="3000x3000"):
        network.run(feeds)
    with pytest.raises(nncli.InputError, match="no image"):
        network.run({name: np.zeros_like(value) for name, value in feeds.items()})


def test_the_commands_take_maps_as_rows_of_scores(tmp_path):
    path = save(
        ml_node("ZipMap", X[:1, :2], classlabels_strings=["1 star", "0 stars"])[0], tmp_path
    )
    assert "1 star" in command("run", path).stdout
    assert "equal" in command("compare", path, "--against", "onnxruntime").stdout
