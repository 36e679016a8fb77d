"""Export pipelines of scikit-learn, XGBoost and LightGBM, and race them against ONNX Runtime.

Both run through the same interface, on one thread. It needs those three packages, pandas, skl2onnx
and onnxmltools. NAMES keeps the pipelines whose name has one of them.
"""

import sys
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import click
import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, ensemble, impute, linear_model, naive_bayes, neural_network, svm
from sklearn import preprocessing as prepare
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline

import nncli.onnxruntime

ROWS, TRAINING_ROWS, FEATURES = 10_000, 3000, 30
X, CLASSES = make_classification(
    ROWS + TRAINING_ROWS, FEATURES, n_informative=12, n_classes=3, random_state=0
)
X = X.astype(np.float32)
WITH_GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
BINARY, AMOUNTS = (CLASSES > 0).astype(int), X[:, 0] * X[:, 1] + CLASSES
NAMES = np.array(["low", "middle", "high"])[CLASSES]


def pipelines() -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield each pipeline's name, estimator, features and targets."""
    yield "500 trees, XGBoost regressor", xgboost.XGBRegressor(n_estimators=500), X, AMOUNTS
    yield "500 trees, XGBoost", xgboost.XGBClassifier(n_estimators=500), WITH_GAPS, BINARY
    boosted = partial(lightgbm.LGBMClassifier, verbose=-1)
    yield "500 trees, LightGBM", boosted(n_estimators=500), WITH_GAPS, BINARY
    yield "500 trees, random forest", ensemble.RandomForestClassifier(500), X, NAMES
    yield "LightGBM, 3 classes", boosted(), X, CLASSES
    yield "XGBoost, 3 classes", xgboost.XGBClassifier(), X, CLASSES
    yield "gradient boosting", ensemble.GradientBoostingClassifier(), X, BINARY
    yield "extra trees", ensemble.ExtraTreesRegressor(20), X, AMOUNTS
    yield "AdaBoost", ensemble.AdaBoostClassifier(n_estimators=10), X, CLASSES
    yield "isolation forest", ensemble.IsolationForest(n_estimators=10), X, None
    scaled = partial(make_pipeline, impute.SimpleImputer(), prepare.StandardScaler())
    yield "logistic regression", scaled(linear_model.LogisticRegression()), WITH_GAPS, NAMES
    yield "ridge", scaled(linear_model.Ridge()), X, AMOUNTS
    yield "SVC", scaled(svm.SVC(probability=True)), X, CLASSES
    yield "SVC, 2 classes", scaled(svm.SVC(kernel="poly")), X, BINARY
    yield "SVR", scaled(svm.SVR()), X, AMOUNTS
    yield "naive Bayes", naive_bayes.GaussianNB(), X, CLASSES
    yield "perceptron", scaled(neural_network.MLPClassifier(max_iter=20)), X, NAMES
    table = pandas.DataFrame({"age": WITH_GAPS[:, 0], "size": X[:, 1], "grade": np.roll(NAMES, 1)})
    columns = compose.make_column_transformer(
        (scaled(), ["age", "size"]), (prepare.OneHotEncoder(handle_unknown="ignore"), ["grade"])
    )
    yield "columns", make_pipeline(columns, ensemble.RandomForestClassifier(50)), table, BINARY


def exported(estimator: Any, x: Any, y: Any) -> bytes:
    estimator.fit(x[ROWS:], None if y is None else y[ROWS:])
    types = [("X", FloatTensorType([None, FEATURES]))]
    if isinstance(estimator, xgboost.XGBModel):
        model = onnxmltools.convert_xgboost(estimator, initial_types=types)
    elif isinstance(estimator, lightgbm.LGBMModel):
        model = onnxmltools.convert_lightgbm(estimator, initial_types=types)
    else:
        model = skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    return bytes(model.SerializeToString())


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, list):
        ours, theirs = (
            pandas.DataFrame(rows).sort_index(axis=1).to_numpy() for rows in (ours, theirs)
        )
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if theirs.dtype.kind == "f":
        return np.allclose(ours, theirs, 1e-4, 1e-4)
    return bool(np.mean(ours != theirs) <= 1e-3)  # Rounding breaks ties.


def run_each(run: Callable[[Any], Any], feeds: list[Any]) -> list[Any]:
    return list(map(run, feeds))


def race(model: bytes, x: Any, count: int) -> tuple[float, bool]:
    """Return the speed-up, on other rows in each call, and whether the results agree."""
    parts = [x[at : at + count] for at in range(0, min(ROWS, 1000 * count), count)]
    if isinstance(x, pandas.DataFrame):
        feeds = [{name: part[[name]].to_numpy() for name in x} for part in parts]
    else:
        feeds = [{"X": part} for part in parts]
    calls: list[Callable[[], list[Any]]] = []
    for engine in (nncli.onnxruntime, onnxruntime):
        options = engine.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        run = partial(engine.InferenceSession(model, options).run, None)
        calls.append(partial(run_each, run, feeds))
    ours, theirs = calls
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(7)]
    same = all(map(agree, ours()[0], theirs()[0]))
    return median(peer / own for own, peer in times), same


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
def main(names: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore")
    click.echo(f"{'':30} {'1 row':>8} {'10,000':>8}")
    passed = True
    for name, estimator, x, y in pipelines():
        if any(part in name for part in names or [""]):
            model = exported(estimator, x, y)
            (one, first), (many, second) = race(model, x, 1), race(model, x, ROWS)
            click.echo(
                f"{name:30} {one:7.2f}x {many:7.2f}x {'' if first and second else 'DIFFERS'}"
            )
            passed &= first and second
    sys.exit(not passed)


if __name__ == "__main__":
    main()
