"""Converts the operators of ai.onnx.ml that prepare features, or that read and make maps.

Nearly all are composed of ordinary layers. A ZipMap's result stays a tensor with a list of keys,
since no backend has maps.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime.network import (
    FLOAT32,
    INT64,
    STRING,
    Array,
    Builder,
    Tensor,
    constant,
    layers,
    require,
)
from ....runtime.network.graph import like
from ....runtime.network.layer import with_parameters
from ....runtime.network.layers import Function, Op, Reduction
from ....runtime.network.layers.tabular import Lookup, MapValues
from ....runtime.network.limits import check_limit
from ..registry import ML, choice, operator
from ..tensors import map_value_type
from .predictors import class_labels


def _each_feature(values: Sequence[float], x: Tensor) -> Tensor:
    require(values, "it needs a value for all features, or one for each")
    return constant(values if len(values) > 1 else values[0], x.dtype)


@operator(ML + "ArrayFeatureExtractor")
def array_feature_extractor(net: Builder, x: Tensor, indices: Tensor) -> Tensor:
    return net.take(net.unsqueeze(x, 0) if x.rank == 1 else x, net.reshape(indices, -1), -1)


@operator(ML + "Binarizer")
def binarizer(net: Builder, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    numbers = x if x.dtype.kind == "f" else net.cast(x, FLOAT32)
    return net.cast(net.binary(Op.GREATER, numbers, threshold), x.dtype)


@operator(ML + "FeatureVectorizer")
def feature_vectorizer(net: Builder, *parts: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    require(len(parts) == len(inputdimensions) > 0, "it needs a size for each input")

    def fitted(x: Tensor, size: int) -> Tensor:
        require(size >= 0, "a size is negative")
        rows = net.reshape(net.cast(x, FLOAT32), 0 if x.rank > 1 else 1, -1)
        zeros = net.expand(like(rows, 0), net.size_of(rows, 0), size)
        return rows if rows.shape[1] == size else net.cut(net.concat([rows, zeros], 1), 1, 0, size)

    return net.concat(list(map(fitted, parts, inputdimensions)), 1)


@operator(ML + "Imputer")
def imputer(
    net: Builder,
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    old = replaced_value_float if x.dtype.kind == "f" else replaced_value_int64
    new = imputed_value_floats if x.dtype.kind == "f" else imputed_value_int64s
    is_missing = net.binary(Op.EQUAL, x, old) if old == old else net.unary(Function.IS_NAN, x)
    return net.where(is_missing, _each_feature(new, x), x)


@operator(ML + "Normalizer")
def normalizer(net: Builder, x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = net.cast(x, FLOAT32)
    function = choice({"MAX": None, "L1": Function.ABS, "L2": Function.SQUARE}, norm)
    terms = net.unary(function, x) if function else x
    size = net.reduce(Reduction.SUM if function else Reduction.MAX, terms, [-1])
    size = net.unary(Function.SQRT, size) if norm == "L2" else size
    return net.divide(x, net.where(net.binary(Op.NOT_EQUAL, size, 0), size, 1))


@operator(ML + "Scaler")
def scaler(
    net: Builder, x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)
) -> Tensor:
    x = x if x.dtype == np.float64 else net.cast(x, FLOAT32)
    scaled = net.times(net.minus(x, _each_feature(offset, x)), _each_feature(scale, x))
    return net.cast(scaled, FLOAT32)


@operator(ML + "OneHotEncoder")
def one_hot_encoder(
    net: Builder,
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Tensor:
    categories = class_labels(cats_int64s, cats_strings)
    require(bool(cats_strings) == (x.dtype == STRING), "its categories are not of its input's type")
    x = net.cast(x, categories.dtype)
    if cats_strings or not zeros:
        x = net.add(Lookup((*cats_int64s, *cats_strings), INT64, not zeros), x)
        categories = net.count_up(categories.static_size(0))
    return net.cast(net.binary(Op.EQUAL, net.unsqueeze(x, -1), categories), FLOAT32)


def _mapped(net: Builder, x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    require(
        keys.ndim == values.ndim == 1 and len(keys) == len(values), "it needs a value for each key"
    )
    require(keys.dtype.hasobject == x.dtype.hasobject, "its keys are not of its input's type")
    table = constant([*values.tolist(), default], values.dtype)
    return net.take(table, net.add(Lookup(tuple(keys.tolist()), INT64), x))


@operator(ML + "CategoryMapper")
def category_mapper(
    net: Builder,
    x: Tensor,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers, names = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
    if x.dtype == STRING:
        return _mapped(net, x, names, numbers, default_int64)
    return _mapped(net, x, numbers, names, default_string)


@operator(ML + "LabelEncoder")
def label_encoder_1(
    net: Builder,
    x: Tensor,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    return category_mapper(
        net,
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


def _one_list(tensor: Array | None, *lists: Sequence[Any]) -> Array:
    found = [
        np.array(one, kind)
        for one, kind in zip(lists, (FLOAT32, INT64, STRING), strict=True)
        if one
    ]
    found += [] if tensor is None else [tensor]
    require(len(found) == 1, "it needs one list of keys, and one of values")
    return found[0]


@operator(ML + "LabelEncoder", since=2)
def label_encoder(
    net: Builder,
    x: Tensor,
    *,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
) -> Tensor:
    keys = _one_list(keys_tensor, keys_floats, keys_int64s, keys_strings)
    values = _one_list(values_tensor, values_floats, values_int64s, values_strings)
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    if default_tensor is not None:
        fits = default_tensor.size == 1 and default_tensor.dtype == values.dtype
        require(fits, "its default must be one value, of the others' type")
        default = default_tensor.item()
    return _mapped(net, x, keys, values, default)


@operator(ML + "DictVectorizer")
def dict_vectorizer(
    net: Builder,
    x: Tensor,
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> Tensor:
    return net.add(MapValues((*int64_vocabulary, *string_vocabulary), map_value_type(x.dtype)), x)


@operator(ML + "CastMap")
def cast_map(
    net: Builder, x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Tensor:
    check_limit("folded_bytes", 64 * max_map, "the keys of a CastMap")
    keys = tuple(range(max_map)) if choice({"DENSE": False, "SPARSE": True}, map_form) else None
    to = choice({"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}, cast_to)
    values = net.add(MapValues(keys, map_value_type(x.dtype) if to == STRING else to), x)
    return net.cast(values, to)


@with_parameters
class Maps(layers.Unsupported):
    """This layer marks rows that stand for maps, which only a model's output can be.

    The rows stay a tensor until the API hands them over.
    """

    keys: tuple[int | str, ...]


@operator(ML + "ZipMap")
def zip_map(
    net: Builder,
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> Tensor:
    class_labels(classlabels_int64s, classlabels_strings)
    keys: tuple[int | str, ...] = (*classlabels_int64s, *classlabels_strings)
    # It cannot wait for a run to tell the rank, since the maps must be known as such at load.
    is_rows = x.info.shape is None or x.rank in (1, 2)
    require(is_rows and x.dtype == FLOAT32, "it needs rows of float32")
    (rows,) = net.split(net.add(layers.Flatten(-1), x), 1, [len(keys)])  # This checks the count.
    reason = "nncli gives maps only as a model's outputs"
    return net.add(Maps("ZipMap", (rows.info,), reason, keys), rows)
